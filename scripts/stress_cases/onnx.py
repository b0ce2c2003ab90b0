"""`pack.onnx`."""

from typing import Any

import numpy as np

from emll_tvm import Pack
from emll_tvm.api.views.onnx import QUANTIZED_TYPES
from emll_tvm.reference import onnx as reference
from stress_cases.draw import Draw, Results


def quantize_linear(draw: Draw, pack: Pack) -> Results:
    x, dtype = draw.reals(*_shape(draw)), draw.choice(QUANTIZED_TYPES)
    options = _parameters(draw, x.shape, dtype)
    options["output_dtype"] = dtype
    return pack.onnx.quantize_linear(x, **options), reference.quantize_linear(x, **options)


def dequantize_linear(draw: Draw, pack: Pack) -> Results:
    x = draw.values(draw.choice([*QUANTIZED_TYPES, np.dtype("int32")]), *_shape(draw))
    options = _parameters(draw, x.shape, x.dtype)
    return pack.onnx.dequantize_linear(x, **options), reference.dequantize_linear(x, **options)


def dynamic_quantize_linear(draw: Draw, pack: Pack) -> Results:
    x = draw.reals(*_shape(draw))
    return pack.onnx.dynamic_quantize_linear(x), reference.dynamic_quantize_linear(x)


def _shape(draw: Draw) -> tuple[int, ...]:
    rows, columns = draw.matrix_shape()
    half = -(-rows // 2)
    return draw.choice([(rows * columns,), (rows, columns), (2, half, columns), (half, columns, 2)])


def _parameters(draw: Draw, shape: tuple[int, ...], dtype: np.dtype[Any]) -> dict[str, Any]:
    """Per tensor, per axis or blocked."""
    axis, block_size = draw.integer(-len(shape), len(shape) - 1), draw.choice([0, draw.size(1, 70)])
    blocked = list(shape)
    blocked[axis] = -(-shape[axis] // (block_size or 1))
    scales = [] if draw.chance(0.3) else blocked if block_size else [shape[axis]]
    has_zero_point = dtype != "int32" and draw.chance(0.7)
    return {
        "scale": np.asarray(draw.factor(-10, 0, scales), np.float32),
        "zero_point": draw.values(dtype, *scales) if has_zero_point else None,
        "axis": axis,
        "block_size": block_size,
    }
