"""`--weights`: runs a float model's products in float16, or on quantized weights.

Everything between the products stays float32, so masks and statistics are safe.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from emll_tvm.graph.ir import ops, views
from emll_tvm.graph.ir.evaluation import value_of
from emll_tvm.graph.ir.nodes import Assemble, Contract, Gather, Graph, Node
from emll_tvm.graph.ir.quantized import (
    Encoded,
    dequantize,
    integer_sums,
    product_in_blocks,
    quantize,
    quantize_dynamically,
)
from emll_tvm.graph.passes.rewriting import rewrite
from emll_tvm.reference.dynamic import nibbles, quantize_int4
from emll_tvm.spec.limits import SCALE_BLOCK
from emll_tvm.spec.sizes import highest

# float16 ends at 65504, which leaves room for inputs that give 16 times the sample's values.
_LARGEST_HALF = 4096
_SMALLEST_HALF = 2.0**-10  # of a tensor's largest value. Far below it, float16 loses digits
_SMALLEST_TABLE = 1 << 16  # elements
_LONGEST_QUANTIZED_K = 2**31 // (255 * 127)  # a longer sum could wrap around
_LARGEST_WEIGHT = 2.0**95  # or a sum could overflow before the input's scale brings it back
_SHORTEST_QUANTIZED_K = 32  # a shorter product has few weights, and often sees the raw input


def with_precision(graph: Graph, precision: str, peaks: Mapping[Node, float]) -> Graph:
    """`peaks` has the largest magnitude of each node on a sample."""

    def rule(node: Node, old: Node, _: Counter[Node]) -> Node | None:
        if isinstance(node.op, Gather):
            return _from_small_table(node, node.op, precision)
        if not (isinstance(node.op, Contract) and node.inputs[1].is_float):
            return None
        if not node.inputs[1].is_constant or node.inputs[1].size == 0:
            return None
        if precision != "fp16":
            return None if node.op.depthwise else _quantized(node, node.op.summed, precision)
        fits = all(_SMALLEST_HALF < peaks[x] < _LARGEST_HALF for x in (old, *old.inputs[:2]))
        return _halved(node) if fits else None

    return rewrite(graph, rule)


def _from_small_table(node: Node, op: Gather, precision: str) -> Node | None:
    """A table of embeddings is often half of a model. Each of its rows gets a scale of its own."""
    table, *indices = node.inputs
    is_rows = op.follows == (None, node.rank - 1) and table.dtype == "float32"
    if not (is_rows and table.is_constant and highest(table.size) >= _SMALLEST_TABLE):
        return None
    if (indices[0].shape[-1], node.shape[-1]) != (1, table.shape[1]):  # not whole rows
        return None
    if not np.abs(value_of(table)).max() < _LARGEST_HALF:
        return None

    def rows_of(x: Node) -> Node:
        return ops.gather(x, (*node.shape[:-1], x.shape[1]), [*indices, node.rank - 1])

    if precision == "fp16":
        return ops.cast(rows_of(ops.cast(table, "float16")), "float32")
    values, scales, zero = _symmetric(table, range(1, 2))
    return dequantize(rows_of(values), rows_of(scales), zero)


def _symmetric(weights: Node, axes: range) -> Encoded:
    """As int8, with a scale over these axes."""
    peak = ops.reduced("largest", ops.apply("absolute", weights), axes)
    scale, zero = ops.where(ops.less(0, peak), ops.divide(peak, 127), 1), ops.constant(0, "int8")
    return Encoded(quantize(weights, scale, zero), scale, zero)


def _halved(node: Node) -> Node:
    a, b, start = node.inputs
    inputs = views.beneath(a, lambda x: ops.cast(x, "float16")), ops.cast(b, "float16")
    sums = replace(node, inputs=(*inputs, ops.cast(start, "float16")), dtype="float16")
    return ops.cast(sums, "float32")


def _quantized(node: Node, summed: int, precision: str) -> Node | None:
    a, b, start = node.inputs
    lead = a.rank - summed
    weights = value_of(b)
    terms = np.prod(weights.shape[lead:-1])
    is_safe = terms <= _LONGEST_QUANTIZED_K and np.abs(weights).max() < _LARGEST_WEIGHT
    if terms < _SHORTEST_QUANTIZED_K or not is_safe:
        return None
    if precision == "int4" and summed == 1 and weights.shape[:lead] == (1,) * lead:
        blocks = _four_bits(weights.reshape(weights.shape[-2:]))
        return ops.add(product_in_blocks(a, blocks, 4, SCALE_BLOCK), start)
    k_axes = range(lead, lead + summed)
    values, scale, zero = _symmetric(b, k_axes)
    rows = quantize_dynamically(a, k_axes) if summed == 1 else _quantized_image(a)
    sums = integer_sums(rows.values, rows.zero_point, values, zero, summed)
    scale = views.reshape(scale, scale.shape[:lead] + scale.shape[-1:])
    return ops.add(ops.multiply(ops.multiply(ops.cast(sums, "float32"), scale), rows.scale), start)


def _four_bits(weights: np.ndarray) -> Encoded:
    """The same rounding as a layer's."""
    blocks = quantize_int4(weights.T)
    (k, n), scales = weights.shape, np.asarray(blocks.scales)
    values = nibbles(np.reshape(blocks.b, (n, -1)))[:, :k].astype(np.uint8)
    zero_points = nibbles(np.asarray(blocks.zero_points))[:, : scales.shape[1]].astype(np.uint8)
    return Encoded(*(ops.constant(x.T) for x in (values, scales, zero_points)))


def _quantized_image(windows: Node) -> Encoded:
    """Windows overlap, so their whole image shares one scale."""
    image = views.under_views(windows)
    image = image.inputs[0] if isinstance(image.op, Assemble) and _is_padded(image) else image
    _, scale, zero_point = quantize_dynamically(image, range(image.rank))
    scale, zero_point = (views.reshape(x, ()) for x in (scale, zero_point))
    return Encoded(
        views.beneath(windows, lambda x: quantize(x, scale, zero_point)), scale, zero_point
    )


def _is_padded(image: Node) -> bool:
    borders = (views.under_views(x) for x in image.inputs[1:])
    return all(x.is_constant and not value_of(x).any() for x in borders)
