"""Calls that reach every kernel behind EMLL's functions."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from emll_tvm.api.views.emll import NARROWER
from emll_tvm.reference import emll as reference
from emll_tvm.tools.check.case import COLUMNS, Case, random_array

ROWS = 35  # two groups of the column sums, and some over


def cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    yield from _conversions(rng)
    yield from _biases(rng)
    matrix = random_array(rng, np.uint8, ROWS, COLUMNS)
    for axis in (0, 1):
        yield _case("sum", f"axis {axis}", matrix.sum(axis), matrix, axis)
    x = random_array(rng, np.int16, COLUMNS)
    yield Case("sum", "sum_squares", lambda p: p.emll.sum_squares(x), reference.sum_squares(x))


def _case(name: str, label: str, expected: Any, *arguments: Any, **options: Any) -> Case:
    return Case(
        name,
        f"{name}, {label}",
        lambda pack: getattr(pack.emll, name)(*arguments, **options),
        expected,
    )


def _conversions(rng: np.random.Generator) -> Iterator[Case]:
    for source, dtypes in NARROWER.items():
        x = random_array(rng, source, COLUMNS)
        name, scale = ("quantize", ()) if source.kind == "f" else ("requantize", (0.5,))
        if source.kind == "f":
            x.put([1, 2, -1, -2], [np.nan, -np.inf], mode="wrap")
        for dtype in dtypes:
            for limits in (None, (-0.25, 0.5) if source.kind == "f" else (-900, 5000)):
                expected = getattr(reference, name)(x, *scale, dtype, limits)
                label = f"{source} to {dtype}, range {limits}"
                yield _case(name, label, expected, x, *scale, dtype, range=limits)
    x = random_array(rng, np.int32, COLUMNS)
    yield _case("dequantize", "int32", reference.dequantize(x, 0.3), x, 0.3)


def _biases(rng: np.random.Generator) -> Iterator[Case]:
    for dtype in ("int32", "float32", "float16"):
        x = random_array(rng, dtype, 3, COLUMNS)
        rows: dict[str, Any] = {"per_row": random_array(rng, dtype, 3), "row_scale": -3}
        columns: dict[str, Any] = {
            "per_column": random_array(rng, dtype, COLUMNS),
            "column_scale": 5,
        }
        for label, terms in (("rows", rows), ("rows and columns", rows | columns)):
            yield _case("bias", f"{dtype} {label}", reference.bias(x, 7, **terms), x, 7, **terms)
