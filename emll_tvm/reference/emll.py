"""EMLL's element-wise functions in numpy, without its defects."""

from typing import Any

import numpy as np

from emll_tvm.spec.types import Array

F32 = np.float32
Range = tuple[float, float] | None


@np.errstate(all="ignore")
def quantize(x: Array, dtype: Any, range: Range = None) -> tuple[Array, float, int]:
    low, high = map(F32, _range(x, range))
    info = np.iinfo(dtype)
    step = F32(1 / info.max)
    if info.min:
        scale = max(high * step, low * F32(1 / info.min))
    else:
        scale = (high - low) * step if np.isfinite(high - low) else high * step - low * step
    if low == high or (info.min and scale == 0):
        return np.zeros(x.shape, dtype), 1.0, 0
    scale = scale if np.isfinite(F32(1) / scale) else np.finfo(F32).tiny
    scaled = x * (F32(1) / scale)
    codes: Array
    if info.min:
        zero_point, codes = 0, scaled.astype(np.float64) + np.copysign(0.5, scaled)
    else:
        zero_point = min(info.max, int(-low / scale + F32(0.5)))
        codes = scaled + F32(zero_point + 0.5)
    return np.clip(np.nan_to_num(codes), info.min, info.max).astype(dtype), float(scale), zero_point


def dequantize(x: Array, scale: float) -> Array:
    return x.astype(F32) * F32(scale)


def requantize(x: Array, scale: float, dtype: Any, range: Range = None) -> tuple[Array, float, int]:
    low, high = map(int, _range(x, range))
    if scale == 0 or low == high:
        return np.zeros(x.shape, dtype), float(F32(scale)), 0
    source, target = np.iinfo(x.dtype), np.iinfo(dtype)
    asymmetric, reach = target.min == 0, max(high, -low)
    width = high - low if asymmetric else reach
    shift = max(source.bits - 1 - reach.bit_length(), 0)
    exponent = 2 * source.bits - target.bits - 2 - asymmetric
    multiplier, rest = divmod(target.max << exponent, width << shift)
    multiplier += 2 * rest > width << shift
    zero_point = min(_shift((-low << shift) * multiplier, exponent), target.max) * asymmetric

    shifted = np.clip(x.astype(np.int64) << shift, source.min, source.max)
    product = _shift(shifted * multiplier, source.bits - 1)
    if source.bits == 4 * target.bits:
        product = _shift(product, 16)
    codes = _shift(product, target.bits - 1 - asymmetric) + zero_point
    new_scale = F32(scale) * F32(width) * (F32(1) / F32(target.max))
    return np.clip(codes, target.min, target.max).astype(dtype), float(new_scale), zero_point


@np.errstate(all="ignore")
def bias(
    x: Array,
    constant: float = 0,
    per_column: Array | None = None,
    column_scale: float = 1,
    per_row: Array | None = None,
    row_scale: float = 1,
) -> Array:
    """For floats, float64 stands in for the fused multiply-add. In rare cases it rounds twice."""
    step: Any = np.int64 if x.dtype.kind == "i" else F32
    fused: Any = np.int64 if x.dtype.kind == "i" else np.float64
    start = step(constant)
    if per_row is not None and row_scale:
        start = start + per_row.astype(step)[:, None] * step(row_scale)
    total = x.astype(step) + start
    if per_column is not None and column_scale:
        total = total.astype(fused) + per_column.astype(fused) * fused(step(column_scale))
    return np.asarray(total.astype(step).astype(x.dtype))


def sum(x: Array, axis: int) -> Array:
    return np.asarray(x.sum(axis, np.uint32))


def sum_squares(x: Array) -> tuple[int, int]:
    wide = x.astype(np.int64)
    return int(wide.sum().astype(np.int32)), int((wide * wide).sum())


def _range(x: Array, limits: Range) -> tuple[Any, Any]:
    values = x[np.isfinite(x)] if limits is None else np.array(limits)
    return values.min(initial=0), values.max(initial=0)


def _shift(x: Any, places: int) -> Any:
    return (x + (1 << places - 1)) >> places
