"""`Pack.tflite.gemm`, with the same arguments."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from emll_tvm.api import checks
from emll_tvm.api.views.tflite_matrix import Matrix
from emll_tvm.reference import rounding as roundings
from emll_tvm.reference.gemm import Expected, error_bound
from emll_tvm.spec.types import Array, Clamp


def gemm(
    lhs: Matrix,
    rhs: Matrix,
    *,
    dtype: DTypeLike,
    bias: ArrayLike | None = None,
    multiplier_fixedpoint: ArrayLike = 0,
    multiplier_exponent: ArrayLike = 0,
    scale: ArrayLike = 0,
    rounding: str = "single",
    dst_zero_point: int = 0,
    clamp: Clamp | None = None,
) -> Expected:
    low, high = checks.bounds(clamp)
    wide = np.float64 if np.dtype(dtype).kind == "f" else np.int64
    left, right = (matrix.data.astype(wide) - matrix.zero_point for matrix in (lhs, rhs))
    added = _column(0 if bias is None else bias)
    sums = left @ right + added
    if wide is np.float64:
        magnitude = np.abs(left) @ np.abs(right) + np.abs(added)
        return Expected(np.clip(sums, low, high), error_bound(magnitude, len(right), dtype))

    sums = roundings.wrap32(sums)
    if np.dtype(dtype) == np.int32:
        return Expected(sums, 0)
    if rounding == "float":
        scaled = roundings.through_float(sums, _column(scale))
    else:
        how = roundings.single if rounding == "single" else roundings.double
        scaled = how(sums, _column(multiplier_fixedpoint), _column(multiplier_exponent))
    values = roundings.saturated(scaled + dst_zero_point, dtype)
    return Expected(np.clip(values, low, high).astype(np.int64), 0)


def _column(values: ArrayLike) -> Array:
    return np.reshape(values, (-1, 1))
