"""Decides whether a product runs on floats or on integers, and scales the integers' sums."""

from typing import TypeAlias

import numpy as np

from emll_tvm.graph.ir import ops, views
from emll_tvm.graph.ir.evaluation import value_of
from emll_tvm.graph.ir.nodes import Constant, Contract, Node, in_order
from emll_tvm.graph.ir.quantized import Encoded, as_quantized, signed
from emll_tvm.spec.sizes import highest, product

# Those of a and of b, shaped as the result. Floats have none.
ZeroPoints: TypeAlias = tuple[Node, Node] | None


def float_operands(*operands: Node) -> None:
    if other := {x.dtype for x in operands if not x.is_constant} - {"float32"}:
        raise ValueError(f"a product takes float32, float16 or quantized tensors, not {min(other)}")


def eight_bit(x: Node, zero_point: Node | None) -> tuple[Node, Node]:
    """Both as int8."""
    zero_point = zero_point or ops.constant(0, x.dtype)
    if x.dtype not in ("int8", "uint8") or zero_point.dtype != x.dtype:
        found = f"{x.dtype} with a zero point of {zero_point.dtype}"
        raise ValueError(f"it takes 8-bit integers, not {found}")
    return signed(x), signed(zero_point)


def quantized_on(x: Node, *axes: int) -> Encoded | None:
    """What x was dequantized from, if that has 8 bits, and factors that vary only on these axes."""
    found = as_quantized(x)
    if not found or found.values.dtype != "int8":
        return None
    others = set(range(x.rank)) - {axis % x.rank for axis in axes}
    return found if all(each.shape[n] == 1 for each in found[1:] for n in others) else None


def may_wrap(weights: Encoded, *summed: int) -> bool:
    """Whether sums over these axes could pass int32. Such a product has to run in floats."""
    if 255 * 255 * highest(product(weights.values.shape[axis] for axis in summed)) < 2**31:
        return False
    if not (weights.values.is_constant and weights.zero_point.is_constant):
        return True
    steps = np.abs(value_of(weights.values).astype(np.int16) - value_of(weights.zero_point))
    return bool(255 * steps.sum(summed, np.int64).max(initial=0) >= 2**31)


def scaled(sums: Node, scale: Node, bias: Node | None) -> Node:
    """sums * scale + bias. A bias that was quantized to this scale joins the integer sums."""
    found = as_quantized(bias) if bias else None
    if found and found.values.dtype == "int32" and scale.is_constant and bias and bias.is_constant:
        same = np.allclose(value_of(found.scale), value_of(scale), rtol=1e-6, atol=0)
        # A dead channel's bias can lie so near the end of int32 that its sums would wrap around.
        largest = np.abs(value_of(found.values).astype(np.int64)).max(initial=0)
        has_room = largest + _largest_sum(sums) < 2**31
        if same and has_room and not value_of(found.zero_point).any():
            sums, bias = ops.add(sums, found.values), None
    result = ops.multiply(ops.cast(sums, "float32"), scale)
    return ops.add(result, bias) if bias else result


def _largest_sum(sums: Node) -> int:
    """Of the 8-bit products that `sums` is made of."""
    nodes = in_order([sums], lambda x: x.dtype == "int32" and not isinstance(x.op, Contract))
    depths = (
        highest(product(x.inputs[1].shape[x.rank - 1 : -1]))
        for x in nodes
        if isinstance(x.op, Contract)
    )
    return 255 * 255 * max(depths, default=0)


def is_narrow(x: Node) -> bool:
    """Whether the file holds x in fewer bits than its type here has."""
    return isinstance(x.op, Constant) and x.op.narrow


def nibbles(pairs: Node) -> Node:
    """Each byte on the last axis becomes two values, of which the first is its low half."""
    spread = views.reshape(pairs, (*pairs.shape, 1))
    halves = ops.both(ops.binary("shift_right", spread, ops.constant([0, 4], "uint8")), 15)
    return views.reshape(halves, (*pairs.shape[:-1], 2 * pairs.shape[-1]))


def on_axis(factor: Node, axis: int, rank: int) -> Node:
    """A scale or a zero point, which is one number or a vector for that axis."""
    return views.along(factor, axis, rank) if factor.size != 1 else views.reshape(factor, ())
