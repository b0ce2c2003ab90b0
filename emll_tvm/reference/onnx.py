"""ONNX's quantization operators. A zero point of None is 0."""

from typing import Any

import numpy as np

from emll_tvm.reference.rounding import saturated
from emll_tvm.spec.types import Array


@np.errstate(all="ignore")
def quantize_linear(
    x: Array,
    scale: Any,
    zero_point: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: Any = np.uint8,
) -> Array:
    dtype = getattr(zero_point, "dtype", output_dtype)
    scale, zero_point = (_spread(p, x, axis, block_size) for p in (scale, zero_point))
    steps = np.nan_to_num(np.rint(x / scale)).astype(np.float64) + zero_point
    return saturated(steps, dtype).astype(dtype)


@np.errstate(all="ignore")
def dequantize_linear(
    x: Array, scale: Any, zero_point: Any = None, *, axis: int = 1, block_size: int = 0
) -> Array:
    scale, zero_point = (_spread(p, x, axis, block_size) for p in (scale, zero_point))
    return np.asarray((x.astype(np.int64) - zero_point).astype(np.float32) * scale)


@np.errstate(over="ignore")
def dynamic_quantize_linear(x: Array) -> tuple[Array, np.float32, np.uint8]:
    finite = x[np.isfinite(x)]
    low, high = finite.min(initial=0), finite.max(initial=0)
    scale = (high - low) / 255 if np.isfinite(high - low) else high / 255 - low / 255
    scale = scale or np.float32(1)
    zero_point = np.uint8(min(np.rint(-low / scale), 255))
    return quantize_linear(x, scale, zero_point), scale, zero_point


def _spread(parameter: Any, x: Array, axis: int, block_size: int) -> Array:
    """A scale or a zero point, in a shape that broadcasts against x."""
    values = np.asarray(0 if parameter is None else parameter)
    if values.size == 1:
        return values.reshape(())
    if block_size:
        return values.take(np.arange(x.shape[axis]) // block_size, axis)
    return values.reshape(len(values), *[1] * (x.ndim - 1 - axis % x.ndim))
