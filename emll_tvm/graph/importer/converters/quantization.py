"""Quantizing and dequantizing, and the operators that have both built in.

Each of the latter becomes its float operator between the two. Products then find the integers
beneath their operands, as they do in a model that spells all three out.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from emll_tvm.graph.importer.converters import convolution, elementwise, pooling, products
from emll_tvm.graph.importer.converters.normalization import on_rows, softmax
from emll_tvm.graph.importer.files import dtype_of
from emll_tvm.graph.importer.operands import is_narrow, on_axis
from emll_tvm.graph.importer.registry import CONVERTERS, Site, axis_in, converts
from emll_tvm.graph.ir import ops, quantized, views
from emll_tvm.graph.ir.nodes import Node
from emll_tvm.graph.ir.views import changed, move_axis, reshape


def _spread(factor: Node, x: Node, axis: int, block_size: int = 0) -> Node:
    """A scale or a zero point, to be broadcast to x."""
    if factor.size == 1:
        return reshape(factor, ())
    axis = axis_in(axis, x.rank)
    if block_size < 0:
        raise ValueError(f"its block_size is {block_size}")
    if not block_size:
        return on_axis(views.fitted(factor, (x.shape[axis],)), axis, x.rank)
    blocks = changed(x.shape, axis, (x.shape[axis] + block_size - 1) // block_size)
    owners = ops.divide(ops.positions([x.shape[axis]], 0), block_size)
    return ops.take(views.fitted(factor, blocks), axis, owners)


@converts("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize(
    x: Node,
    scale: Node,
    zero_point: Node | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Node:
    zero_point = zero_point or ops.constant(0, dtype_of(output_dtype) if output_dtype else "uint8")
    if is_narrow(zero_point):
        raise ValueError("quantizing to 4 bits is not supported")
    x, scale = ops.cast(x, "float32"), ops.cast(scale, "float32")
    return quantized.quantize(x, *(_spread(n, x, axis, block_size) for n in (scale, zero_point)))


@converts("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize(
    x: Node,
    scale: Node,
    zero_point: Node | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Node:
    factors = (scale, zero_point or ops.constant(0, x.dtype))
    return quantized.dequantize(x, *(_spread(each, x, axis, block_size) for each in factors))


@converts("DynamicQuantizeLinear")
def quantize_dynamically(x: Node) -> tuple[Node, Node, Node]:
    values, scale, zero_point = quantized.quantize_dynamically(x, range(x.rank))
    unsigned = partial(quantized.stored_as, dtype="uint8")
    return unsigned(values), reshape(scale, ()), unsigned(reshape(zero_point, ()))


def _operand(inputs: Sequence[Node], number: int, axis: int = 1) -> Node:
    """Dequantized, from inputs in which a scale and a zero point follow each operand."""
    values, scale, *zero_point = inputs[3 * number : 3 * number + 3]
    return dequantize(values, scale, next(iter(zero_point), None), axis)


def _like(x: Node, y: Node, scale: Node, zero_point: Node | None) -> Node:
    """Quantizes y. Without a zero point it gets the type of x."""
    return quantize(y, scale, zero_point or ops.constant(0, x.dtype))


def _bias(bias: Node | None, x_scale: Node, w_scale: Node) -> Node | None:
    scale = ops.multiply(reshape(x_scale, ()), w_scale)
    return bias and dequantize(bias, scale, axis=-1)


@converts("QLinearConv")
def quantized_convolution(at: Site, *inputs: Node, **attributes: Any) -> Node:
    x, w = _operand(inputs, 0), _operand(inputs, 1, axis=0)
    bias = _bias(inputs[8] if len(inputs) > 8 else None, inputs[1], inputs[4])
    return quantize(convolution.convolve(at, x, w, bias, **attributes), inputs[6], inputs[7])


@converts("QLinearMatMul")
def quantized_matmul(*inputs: Node) -> Node:
    a = quantized.dequantize(inputs[0], *map(products.per_row, inputs[1:3]))
    return quantize(products.matmul(a, quantized.dequantize(*inputs[3:6])), inputs[6], inputs[7])


@converts("com.microsoft.QGemm")
def quantized_gemm(*inputs: Any, alpha: float = 1, transA: int = 0, transB: int = 0) -> Node:
    a, b = _operand(inputs, 0), _operand(inputs, 1, axis=int(not transB))
    bias, scale, zero_point = (*inputs[6:], None, None, None)[:3]
    c = products.gemm(a, b, _bias(bias, inputs[1], inputs[4]), alpha, alpha, transA, transB)
    return quantize(c, scale, zero_point) if scale else c


def _between(function: Callable[..., Node], operands: int, *inputs: Any, **attributes: Any) -> Node:
    """Each operand comes with its scale and zero point, and the result's follow."""
    floats = (_operand(inputs, n) for n in range(operands))
    scale, zero_point, *_ = (*inputs[3 * operands :], None)
    return _like(inputs[0], function(*floats, **attributes), scale, zero_point)


def _pool(function: Callable[..., Node], x: Node, channels_last: int = 0, **window: Any) -> Node:
    if channels_last:
        return move_axis(function(move_axis(x, -1, 1), **window), 1, -1)
    return function(x, **window)


@converts("com.microsoft.QLinearAveragePool")
def quantized_average_pool(
    at: Site, *inputs: Node, count_include_pad: int = 0, **attributes: Any
) -> Node:
    """With ceil_mode, ONNX Runtime counts the padding in another way than for floats."""
    mean = pooling.whole_window_mean if count_include_pad else pooling.average_pool
    return _between(partial(_pool, partial(mean, at)), 1, *inputs, **attributes)


@converts("com.microsoft.QLinearConcat")
def quantized_concat(scale: Node, zero_point: Node, *inputs: Node, axis: int) -> Node:
    floats = (_operand(inputs, n) for n in range((len(inputs) + 2) // 3))
    pieces = [quantized.signed(quantize(x, scale, zero_point)) for x in floats]
    joined = ops.concatenate(pieces, axis_in(axis, pieces[0].rank))
    return quantized.stored_as(joined, zero_point.dtype)


@converts("com.microsoft.QLinearWhere")
def quantized_where(condition: Node, *inputs: Node) -> Node:
    return _between(partial(ops.where, condition), 2, *inputs)


_WRAPPED: dict[str, tuple[Callable[..., Node], int]] = {
    "Add": (ops.add, 2),
    "Mul": (ops.multiply, 2),
    "LeakyRelu": (elementwise.leaky_relu, 1),
    "Sigmoid": (partial(ops.function, "sigmoid"), 1),
    "Softmax": (lambda x, opset, axis=-1: on_rows(softmax, opset, x, axis), 1),
    "GlobalAveragePool": (partial(_pool, lambda x: ops.mean(x, range(2, x.rank))), 1),
}
for _name, _wrapped in _WRAPPED.items():
    CONVERTERS[f"com.microsoft.QLinear{_name}"] = partial(_between, *_wrapped)
