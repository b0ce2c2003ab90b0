"""`Pack.gemm`, with the same arguments."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from emll_tvm.api.requantize import Requantize
from emll_tvm.reference import rounding
from emll_tvm.reference.activations import activated
from emll_tvm.spec.types import Array, Clamp


class Expected(NamedTuple):
    values: Array  # float64 or int64
    tolerance: Array | float  # of each value; 0 for integers

    def mismatches(self, found: Array) -> Array:
        with np.errstate(invalid="ignore"):
            close = np.abs(found - self.values) <= self.tolerance
        both_nan = np.isnan(found) & np.isnan(self.values)
        return np.asarray(~(close | both_nan | (found == self.values)))


def gemm(
    a: Array,
    b: Array,
    *,
    out: Array | None = None,
    alpha: float = 1,
    beta: float = 0,
    bias: ArrayLike | None = None,
    a_zero_point: ArrayLike = 0,
    b_zero_point: ArrayLike = 0,
    requantize: Requantize | None = None,
    activation: str | None = None,
    clamp: Clamp | None = None,
    dtype: DTypeLike | None = None,
    sums: DTypeLike | None = None,
    wrap_around: bool = False,
) -> Expected:
    """`out` is only read."""
    low, high = clamp or (None, None)
    low, high = -np.inf if low is None else low, np.inf if high is None else high
    dtype = out.dtype if out is not None else dtype
    wide = np.float64 if a.dtype.kind == "f" else np.int64
    rows = np.reshape(a_zero_point, (-1, 1)) if np.size(a_zero_point) > 1 else a_zero_point
    left, right = a.astype(wide) - np.asarray(rows), b.astype(wide) - np.asarray(b_zero_point)
    old = out.astype(wide) * wide(beta) if out is not None and beta else 0
    added = np.asarray(0 if bias is None else bias, wide)

    if wide is np.float64:
        left, right = (left, right) if alpha else (np.zeros_like(left), np.zeros_like(right))
        magnitude = abs(alpha) * (np.abs(left) @ np.abs(right)) + np.abs(old) + np.abs(added)
        result_type = dtype or getattr(bias, "dtype", a.dtype)
        bound = error_bound(magnitude, a.shape[-1], sums or np.float32, alpha)
        values, reach = activated(activation, alpha * (left @ right) + old + added, bound)
        values = np.clip(values, low, high)
        return Expected(values, reach + error_bound(np.abs(values) + reach, 0, result_type))

    if requantize is not None and not wrap_around:
        values = left @ right + added
    else:
        values = rounding.wrap32(np.int64(alpha) * rounding.wrap32(left @ right) + old + added)
    if requantize is not None:
        limits = np.iinfo(np.dtype(dtype or requantize.dtype or a.dtype).name)
        values = np.clip(scaled(values, requantize) + requantize.zero_point, limits.min, limits.max)
    return Expected(np.clip(values, low, high).astype(np.int64), 0)


def scaled(sums: Array, requantize: Requantize) -> Array:
    name, offset = requantize.rounding, requantize.offset
    how: Callable[..., Array] = getattr(rounding, "through_float" if name == "float" else name)
    extra = {"offset": offset} if name in ("floor", "float_away") else {}
    return how(sums, **requantize._factors, **extra)


def output_stage(
    sums: Array,
    how: Requantize,
    *,
    bias: ArrayLike | None = None,
    clamp: Clamp | None = None,
) -> Array:
    """`Pack.requantize`."""
    limits, (low, high) = np.iinfo(np.dtype(how.dtype or "int8").name), clamp or (None, None)
    total = sums.astype(np.int64) + np.asarray(0 if bias is None else bias)
    values = np.clip(scaled(total, how) + how.zero_point, limits.min, limits.max)
    return np.asarray(np.clip(values, low, high), limits.dtype)


def error_bound(magnitude: Array, terms: int, dtype: DTypeLike, alpha: float = 1) -> Array:
    """Of a sum in `dtype`, in any order, whose terms' absolute values add up to `magnitude`."""
    limits, roundings = np.finfo(np.dtype(dtype).name), terms + 4 if terms else 1
    growth = np.expm1(roundings * float(limits.eps) / 2)
    underflow = roundings * float(limits.smallest_subnormal) * max(1, abs(alpha))
    return np.asarray(np.nan_to_num(magnitude, nan=0, posinf=0) * growth + underflow)
