"""TensorFlow's meta kernels. numpy rounds each float32 operation on its own, as they do."""

from typing import Any

import numpy as np

from emll_tvm.reference.rounding import saturated
from emll_tvm.spec.types import Array

Range = tuple[float, float]
HALF, TWO_TO_31 = np.float32(0.5), np.float32(2**31)


def gemm(a: Array, b: Array, a_added_offset: int = 0, b_added_offset: int = 0) -> Array:
    product = (a.astype(np.int64) + a_added_offset) @ (b.astype(np.int64) + b_added_offset)
    return np.asarray(product.astype(np.int32))


@np.errstate(all="ignore")
def quantize(x: Array, output_range: Range) -> Array:
    low, _, inverse_step = _grid(output_range, 8)
    return _truncate((x - low) * inverse_step + HALF, np.uint8)


def dequantize(x: Array, input_range: Range) -> Array:
    low, step, _ = _grid(input_range, 8)
    return x.astype(np.float32) * step + low


@np.errstate(all="ignore")
def requantize(x: Array, input_range: Range, output_range: Range) -> Array:
    (low, step, _), (output_low, _, inverse_step) = _grid(input_range, 32), _grid(output_range, 8)
    above_low = (x.astype(np.float32) + TWO_TO_31) * step + (low - output_low)
    return _truncate(above_low * inverse_step + HALF, np.uint8)


@np.errstate(all="ignore")
def bias_add(
    x: Array, bias: Array, input_range: Range, bias_range: Range, output_range: Range
) -> Array:
    output_low, _, inverse_step = _grid(output_range, 32)
    total = dequantize(x, input_range) + dequantize(bias, bias_range)
    return _truncate((total - output_low) * inverse_step - TWO_TO_31, np.int32)


def clamp(x: Array, low: int, high: int) -> Array:
    return np.asarray(np.minimum(np.maximum(x, low), high))


@np.errstate(over="ignore")
def _grid(limits: Range, bits: int) -> tuple[np.float32, np.float32, np.float32]:
    """The minimum, the step, and the step's inverse."""
    low, high = map(np.float32, limits)
    width, steps = float(high - low), 2**bits - 1
    return low, np.float32(width / steps), np.float32(steps / width if width else 0)


def _truncate(x: Array, dtype: Any) -> Array:
    return saturated(np.nan_to_num(x.astype(np.float64)), dtype).astype(dtype)
