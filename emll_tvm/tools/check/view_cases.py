"""Calls that between them reach every kernel behind the other libraries' interfaces."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from emll_tvm.api.views.acl_stage import OutputStage
from emll_tvm.api.views.emll import NARROWER
from emll_tvm.reference import acl, emll, meta, onnx
from emll_tvm.tools.check.case import COLUMNS, Case, random_array

_REFERENCES = {"emll": emll, "meta": meta, "onnx": onnx}
_SCALES = {"x1": 0.02, "x2": 0.03, "mul": 0.01, "add": 0.02, "sum": 0.05, "out": 0.04}


def _case(view: str, operator: str, name: str, detail: str, *given: Any, **options: Any) -> Case:
    """Compares a method of a view with the reference's function of the same name."""
    return Case(
        operator,
        f"{view}.{name}{detail and ', '}{detail}".removeprefix("emll."),
        lambda pack: getattr(getattr(pack, view), name)(*given, **options),
        getattr(_REFERENCES[view], name)(*given, **options),
    )


def emll_cases() -> Iterator[Case]:
    rng, case = np.random.default_rng(0), partial(_case, "emll")
    for source, dtypes in NARROWER.items():
        x = random_array(rng, source, COLUMNS)
        name, scale = ("quantize", ()) if source.kind == "f" else ("requantize", (0.5,))
        if source.kind == "f":
            x.put([1, 2, -1, -2], [np.nan, -np.inf], mode="wrap")
        for dtype in dtypes:
            for limits in (None, (-0.25, 0.5) if source.kind == "f" else (-900, 5000)):
                label = f"{source} to {dtype}, range {limits}"
                yield case(name, name, label, x, *scale, dtype, range=limits)
    yield case("dequantize", "dequantize", "int32", random_array(rng, np.int32, COLUMNS), 0.3)
    for bias_type in ("int32", "float32", "float16"):
        x = random_array(rng, bias_type, 3, COLUMNS)
        rows = {"per_row": random_array(rng, bias_type, 3), "row_scale": -3}
        columns = {"per_column": random_array(rng, bias_type, COLUMNS), "column_scale": 5}
        yield case("bias", "bias", f"{bias_type} rows", x, 7, **rows)
        yield case("bias", "bias", f"{bias_type} rows and columns", x, 7, **rows, **columns)
    matrix = random_array(rng, np.uint8, 35, COLUMNS)  # two groups of rows, and some more
    for axis in (0, 1):
        yield case("sum", "sum", f"axis {axis}", matrix, axis)
    yield case("sum", "sum_squares", "", random_array(rng, np.int16, COLUMNS))


def meta_cases() -> Iterator[Case]:
    rng, case = np.random.default_rng(0), partial(_case, "meta")
    real, sums, x = (random_array(rng, t, 3, COLUMNS) for t in ("float32", "int32", "uint8"))
    real.put([0, 1, 2, -3, -2, -1], [np.nan, np.inf, -np.inf])
    sums.put([0, 1, -2, -1], [-(2**31), 2**31 - 1])
    narrow, wide = (-0.7, 0.9), (-60000.0, 60000.0)
    yield case("gemm_u8", "gemm", "", x, x.T, a_added_offset=-300, b_added_offset=7)
    yield case("quantize", "quantize", "", real, narrow)
    yield case("dequantize", "dequantize", "", x, narrow)
    yield case("requantize", "requantize", "", sums, wide, narrow)
    yield case("bias", "bias_add", "", x, x[1], narrow, (-0.1, 0.3), (-0.6, 1.0))
    yield case("clamp", "clamp", "", x, 30, 200)


def onnx_cases() -> Iterator[Case]:
    rng, case = np.random.default_rng(0), partial(_case, "onnx")
    real = random_array(rng, "float32", 3, COLUMNS)
    yield case("quantize", "dynamic_quantize_linear", "finite", real.copy())
    real.put([0, 1, 2, -3, -2, -1], [np.nan, np.inf, -np.inf])
    yield case("quantize", "dynamic_quantize_linear", "not finite", real)
    for dtype in ("int8", "uint8", "int16", "uint16", "int32"):
        whole = random_array(rng, dtype, 3, COLUMNS)
        for axis, count in enumerate(real.shape):
            scale = (rng.uniform(0.5, 2, count) / np.iinfo(dtype).max).astype(np.float32)
            zero_points = {"symmetric": None} | (
                {} if dtype == "int32" else {"asymmetric": random_array(rng, dtype, count)}
            )
            for symmetry, zero_point in zero_points.items():
                label, given = f"{dtype}, {symmetry}, axis {axis}", (scale, zero_point)
                yield case("dequantize", "dequantize_linear", label, whole, *given, axis=axis)
                if dtype != "int32":
                    options = {"axis": axis, "output_dtype": dtype}
                    yield case("quantize", "quantize_linear", label, real, *given, **options)


def acl_cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    for dtype in ("float32", "float16", "uint8", "int8"):
        for return_sum in (False, True):
            yield _add_mul_add(rng, dtype, return_sum)
    yield _gemmlowp(rng, "gemm_u8", "uint8")
    yield _gemmlowp(rng, "gemm_s8", "int8")


def _add_mul_add(rng: np.random.Generator, dtype: str, return_sum: bool) -> Case:
    inputs = [*random_array(rng, dtype, 2, 3, COLUMNS), *random_array(rng, dtype, 2, COLUMNS)]
    options: dict[str, Any] = {"activation": "lu_bounded_relu", "lower_bound": -1, "upper_bound": 2}
    if "int" in dtype:
        middle = 125 + np.iinfo(dtype).min
        options["quantization"] = {x: (_SCALES[x], middle + n) for n, x in enumerate(_SCALES)}
    total, out = acl.add_mul_add(*inputs, **options)
    return Case(
        "add_mul_add",
        f"add_mul_add of {dtype}{', with the sum' if return_sum else ''}",
        lambda pack: pack.acl.add_mul_add(*inputs, **options, return_sum=return_sum),
        (total, out) if return_sum else out,
    )


def _gemmlowp(rng: np.random.Generator, operator: str, dtype: str) -> Case:
    a, b = random_array(rng, dtype, 3, 21), random_array(rng, dtype, 21, COLUMNS)
    shifts, offset = rng.integers(7, 10, COLUMNS), -125 - np.iinfo(dtype).min
    stage = OutputStage(
        "quantize_down_fixedpoint", multiplier=3 << 29, right_shift=shifts, result_offset=-offset
    )
    options: dict[str, Any] = {"a_added_offset": offset, "b_added_offset": offset, "stage": stage}
    return Case(
        operator,
        f"gemmlowp of {dtype}",
        lambda pack: pack.acl.gemmlowp(**options).run(a, b),
        acl.gemmlowp(a, b, **options),
    )
