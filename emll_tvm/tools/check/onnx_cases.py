"""Calls that reach every kernel behind ONNX's quantization operators."""

from collections.abc import Iterator

import numpy as np

from emll_tvm.reference import onnx
from emll_tvm.tools.check.case import COLUMNS, Case, random_array


def cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    real = random_array(rng, "float32", 3, COLUMNS)
    yield _case("quantize", "dynamic_quantize_linear", "finite", real.copy())
    real.put([0, 1, 2, -3, -2, -1], [np.nan, np.inf, -np.inf])
    yield _case("quantize", "dynamic_quantize_linear", "not finite", real)
    for dtype in ("int8", "uint8", "int16", "uint16", "int32"):
        whole = random_array(rng, dtype, 3, COLUMNS)
        for axis, count in enumerate(real.shape):
            scale = (rng.uniform(0.5, 2, count) / np.iinfo(dtype).max).astype(np.float32)
            zero_points = {"symmetric": None} | (
                {} if dtype == "int32" else {"asymmetric": random_array(rng, dtype, count)}
            )
            for kind, zero_point in zero_points.items():
                label, given = f"{dtype}, {kind}, axis {axis}", (scale, zero_point)
                yield _case("dequantize", "dequantize_linear", label, whole, *given, axis=axis)
                if dtype != "int32":
                    options = {"axis": axis, "output_dtype": dtype}
                    yield _case("quantize", "quantize_linear", label, real, *given, **options)


def _case(operator: str, name: str, label: str, *arguments: object, **options: object) -> Case:
    return Case(
        operator,
        f"onnx.{name}, {label}",
        lambda pack: getattr(pack.onnx, name)(*arguments, **options),
        getattr(onnx, name)(*arguments, **options),
    )
