"""Builds the nodes of quantized tensors. All 8-bit arithmetic is signed.

A uint8 tensor is an int8 one with its top bit flipped. Two flips cancel, so they remain only at the
model's inputs and outputs.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emll_tvm.graph.ir import ops, views
from emll_tvm.graph.ir.evaluation import value_of
from emll_tvm.graph.ir.nodes import Contract, Node
from emll_tvm.spec.products import ScaleBlocks


class Encoded(NamedTuple):
    """It stands for (values - zero_point) * scale. The last two are broadcast."""

    values: Node
    scale: Node
    zero_point: Node

    @property
    def is_per_tensor(self) -> bool:
        return self.scale.size == self.zero_point.size == 1


def signed(x: Node) -> Node:
    def flipped(y: Node) -> Node:
        return y.inputs[0] if y.applies("flip") else ops.apply("flip", y, dtype="int8")

    return views.beneath(x, flipped) if x.dtype == "uint8" else x


def stored_as(x: Node, dtype: str) -> Node:
    """The way back from `signed`."""
    return x if x.dtype == dtype else ops.apply("flip", x, dtype=dtype)


def quantize(x: Node, scale: Node, zero_point: Node) -> Node:
    """The result has the zero point's type."""
    inner = signed(zero_point)
    known = as_quantized(x)
    if known and _same(known.scale, scale) and _same(known.zero_point, inner):
        return stored_as(known.values, zero_point.dtype)
    return stored_as(ops.apply("quantize", ops.divide(x, scale), inner), zero_point.dtype)


def dequantize(values: Node, scale: Node, zero_point: Node) -> Node:
    if values.dtype != zero_point.dtype:
        raise ValueError(f"its zero point is {zero_point.dtype}, and its values {values.dtype}")
    return ops.apply("dequantize", signed(values), scale, signed(zero_point), dtype="float32")


def as_quantized(x: Node) -> Encoded | None:
    """What x was dequantized from. Constant factors keep only the axes on which they vary."""
    if not views.under_views(x).applies("dequantize"):
        return None

    def part(number: int) -> Node:
        whole = views.under_views(x)
        if number and whole.inputs[number].size == 1:
            return views.reshape(whole.inputs[number], (1,) * x.rank)
        found = views.beneath(x, lambda y: views.broadcast(y.inputs[number], y.shape))
        return compact(found) if number else found

    return Encoded(*map(part, range(3)))


def compact(x: Node) -> Node:
    """A constant, less the axes along which it only repeats."""
    if not x.is_constant or x.size == 0:
        return x
    array = value_of(x)
    for axis in range(x.rank):
        first = array.take([0], axis)
        if array.strides[axis] == 0 or (array == first).all():
            array = first
    return ops.constant(array)


def quantize_dynamically(x: Node, axes: range) -> Encoded:
    """As DynamicQuantizeLinear does, with one range over these axes."""
    low = ops.minimum(ops.reduced("smallest", x, axes), 0)
    high = ops.maximum(ops.reduced("largest", x, axes), 0)
    scale = ops.where(ops.equal(low, high), 1, ops.divide(ops.subtract(high, low), 255))
    lowest = ops.constant(-128, "int8")
    zero_point = ops.apply("quantize", ops.divide(ops.apply("negative", low), scale), lowest)
    return Encoded(quantize(x, scale, zero_point), scale, zero_point)


def integer_sums(
    a: Node, a_zero: Node, b: Node, b_zero: Node, summed: int = 1, depthwise: bool = False
) -> Node:
    """`ops.contract` of int8 tensors less their zero points, which are shaped as the result."""
    lead = a.rank - summed - depthwise
    b, b_zero = views.with_rank(b, lead + summed + 1), views.with_rank(b_zero, lead + 1)
    k_axes = range(lead, lead + summed)
    spread = views.reshape(b_zero, b_zero.shape[:-1] + (1,) * summed + b_zero.shape[-1:])
    centred = ops.subtract(ops.cast(b, "int16"), ops.cast(spread, "int16"))
    if depthwise or _is_zero(b_zero):
        sums = ops.contract(a, centred if depthwise else b, summed, depthwise)
    elif centred.is_constant and np.abs(value_of(centred) + 0.5).max(initial=0) < 128:
        sums = ops.contract(a, ops.cast(centred, "int8"), summed)
    else:
        rows = views.reshape(ops.reduced("sum", ops.cast(a, "int32"), k_axes), (*a.shape[:lead], 1))
        excess = ops.multiply(rows, ops.cast(b_zero, "int32"))
        sums = ops.subtract(ops.contract(a, b, summed), excess)
    if _is_zero(a_zero):
        return sums
    columns = ops.reduced("sum", ops.cast(centred, "int32"), k_axes)
    columns = views.reshape(columns, columns.shape[:lead] + columns.shape[-1:])
    return ops.add(sums, ops.multiply(columns, ops.apply("negative", ops.cast(a_zero, "int32"))))


def product_in_blocks(x: Node, weights: Encoded, bits: int, size: int) -> Node:
    """x[..., K] times constant uint8 values [K, N], with factors [blocks, N] for blocks of K."""
    blocks = ScaleBlocks(bits, size, input_scales=True)
    if blocks.is_common:
        scales, zero_points = value_of(weights.scale), value_of(weights.zero_point)
        with np.errstate(over="ignore"):
            are_halves = np.isfinite(scales).all() and (scales.astype(np.float16) == scales).all()
        blocks = replace(blocks, zero_points=bool((zero_points != blocks.middle).any()))
        blocks = replace(blocks, scales="float16" if are_halves else "float32")
    b = views.with_rank(weights.values, x.rank + 1)
    inputs = x, b, weights.zero_point, weights.scale
    return Node(Contract(1, blocks=blocks), inputs, (*x.shape[:-1], b.shape[-1]), "float32")


def _is_zero(x: Node) -> bool:
    return x.is_constant and not value_of(x).any()


def _same(x: Node, y: Node) -> bool:
    if not (x.is_constant and y.is_constant and x.size == y.size == 1 and x.dtype == y.dtype):
        return False
    return bool(value_of(x).item() == value_of(y).item())
