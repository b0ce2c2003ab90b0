"""`pack.acl`, with the same arguments."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from emll_tvm.api.views.acl import Quantizations
from emll_tvm.api.views.acl_stage import OutputStage
from emll_tvm.reference import rounding
from emll_tvm.spec.types import Array


def gemmlowp(
    a: Array,
    b: Array,
    *,
    a_added_offset: int = 0,
    b_added_offset: int = 0,
    bias: ArrayLike | None = None,
    stage: OutputStage | None = None,
) -> Array:
    sums = (a.astype(np.int64) + a_added_offset) @ (b.astype(np.int64) + b_added_offset)
    sums = (sums + np.asarray(0 if bias is None else bias)).astype(np.int32)
    return _staged(sums, stage, stage.dtype or a.dtype) if stage else np.asarray(sums)


def quantize_down(sums: Array, stage: OutputStage, *, bias: ArrayLike | None = None) -> Array:
    added = np.asarray(0 if bias is None else bias, np.int64)
    return _staged(sums + added, stage, stage.dtype)


def _staged(sums: Array, stage: OutputStage, dtype: Any) -> Array:
    x, offset, factors = rounding.wrap32(sums), stage.result_offset, stage._factors
    if stage.kind == "quantize_down_float":
        x = rounding.float_away(x, factors["real_multiplier"], offset)
    elif stage.kind == "quantize_down":
        x = rounding.floor(x, factors["multiplier"], -factors["right_shift"], offset)
    else:
        x = rounding.double(x, factors["multiplier"], -factors["right_shift"]) + offset
    x = rounding.saturated(x, dtype)
    return np.asarray(np.clip(x, stage.min_bound, stage.max_bound), dtype)


@np.errstate(all="ignore")
def add_mul_add(
    x1: Array,
    x2: Array,
    mul: Array,
    add: Array,
    *,
    activation: str = "identity",
    upper_bound: float | None = None,
    lower_bound: float | None = None,
    quantization: Quantizations | None = None,
) -> tuple[Array, Array]:
    """Returns (x1 + x2, the result)."""
    dtype = x1.dtype
    largest = np.inf if quantization else np.finfo(dtype).max
    low = -largest if activation == "identity" else lower_bound or 0
    bounds = np.array([low, largest if upper_bound is None else upper_bound], np.float32)
    if quantization is None:
        bounds = np.where(np.isinf(bounds), bounds, np.clip(bounds, -largest, largest))
        total = x1 + x2
        return total, np.clip(fma(total, mul, add), *bounds.astype(dtype))
    scales = {name: np.float32(scale) for name, (scale, _) in quantization.items()}

    def steps(name: str, stored: Array) -> Array:
        return np.asarray(stored.astype(np.float32) - np.float32(quantization[name][1]))

    def stored(name: str, steps: Array) -> Array:
        whole = rounding.round_away(np.nan_to_num(steps))
        return rounding.saturated(whole + quantization[name][1], dtype)

    total = fma(steps("x2", x2), np.asarray(scales["x2"]), steps("x1", x1) * scales["x1"])
    real = fma(total, steps("mul", mul) * scales["mul"], steps("add", add) * scales["add"])
    out = np.clip(stored("out", real * (1 / scales["out"])), *stored("out", bounds / scales["out"]))
    return stored("sum", total * (1 / scales["sum"])).astype(dtype), out.astype(dtype)


@np.errstate(all="ignore")
def fma(x: Array, y: Array, addend: Array) -> Array:
    """x * y + addend, rounded once.

    The float64 product is exact. An inexact sum is rounded to odd, so that it cannot look like a
    tie when it is narrowed.
    """
    product, wide = x.astype(np.float64) * y, addend.astype(np.float64)
    total = product + wide
    part = total - product
    error = (product - (total - part)) + (wide - part)
    looks_exact = (np.abs(error) > 0) & (total.view(np.int64) % 2 == 0)
    odd = np.nextafter(total, np.copysign(np.inf, error))
    return np.where(looks_exact, odd, total).astype(x.dtype)
