"""Chooses each product's instruction, and puts its operands into the layouts that this fixes.

Packing is spelled as padding, reshaping and transposing. So constant weights are packed as they are
written to the pack, and any other b by a kernel.
"""

from collections.abc import Mapping
from dataclasses import replace

from emll_tvm.graph.ir import ops, views
from emll_tvm.graph.ir.nodes import Contract, Graph, ModelInput, Node, Shape
from emll_tvm.graph.ir.quantized import signed, stored_as
from emll_tvm.graph.ir.views import cut, reshape, transpose
from emll_tvm.graph.passes.rewriting import rewrite
from emll_tvm.spec.limits import FEWEST_MATRIX_COLUMNS, FEWEST_MATRIX_ROWS, SCALE_BLOCK_COLUMNS
from emll_tvm.spec.paths import KernelPath, depthwise_path
from emll_tvm.spec.products import in_blocks
from emll_tvm.spec.sizes import Size, Symbol, ceil_div, counter, highest, product, stride_of


def pack_products(
    graph: Graph, paths: Mapping[str, KernelPath], matrix_paths: Mapping[KernelPath, int] = {}
) -> Graph:
    """`paths` has the path for each kind of product that the CPU offers. `matrix_paths` has those
    of its matrix unit, each with the multiplies that repay using it."""

    def rule(node: Node, *_: object) -> Node | None:
        if not isinstance(node.op, Contract):
            return None
        if node.size == 0 or node.inputs[1].size == 0:
            start = ops.constant(0, node.dtype) if node.op.blocks else node.inputs[2]
            return views.broadcast(start, node.shape)
        packed = _packed_blocks if node.op.blocks else _packed
        path = _matrix_path(node, node.op, matrix_paths) or _path_for(node, node.op, paths)
        return ops.cast(packed(node, node.op, path), node.dtype)

    return rewrite(graph, rule)


def _matrix_path(node: Node, op: Contract, paths: Mapping[KernelPath, int]) -> KernelPath | None:
    """By the rule of runtime/gemm/simplify.h, for the highest extents."""
    if op.blocks or op.depthwise:
        return None
    b, lead = node.inputs[1], node.rank - 1
    m = highest(product(node.shape[axis] for axis in range(lead) if b.shape[axis] == 1))
    n, k = highest(node.shape[-1]), highest(product(b.shape[lead:-1]))
    kind = {"float32": "f32", "float16": "f16_f32", "int32": "s8"}.get(node.dtype, "")
    if m < FEWEST_MATRIX_ROWS or n < FEWEST_MATRIX_COLUMNS:
        return None
    suited = {path.product.name: path for path, work in paths.items() if m * n * k >= work}
    if _has_half_weights(node) and "f16_f32" in suited:  # which its loop widens, as NEON's does
        return replace(suited["f16_f32"], a_type="float32")
    return suited.get(kind)


def _has_half_weights(node: Node) -> bool:
    """Whether it is a product of float32 whose weights can stay float16 in the pack."""
    stored = views.under_views(node.inputs[1])
    is_widened = stored.is_constant and stored.applies("cast") and node.dtype == "float32"
    return is_widened and stored.inputs[0].dtype == "float16"


def _path_for(node: Node, op: Contract, paths: Mapping[str, KernelPath]) -> KernelPath:
    kinds = ["f32"] if node.inputs[0].is_float else ["s8"]
    if op.blocks:
        kinds = [in_blocks(op.blocks).name]
    elif node.dtype == "float16":
        kinds = ["f16", "f16_f32", "f32"]
    elif _has_half_weights(node):
        kinds = ["f16_f32", "f32"]
    path = next(paths[kind] for kind in kinds if kind in paths)
    return depthwise_path(path) if op.depthwise else path.narrowed(highest(node.shape[-1]))


def _packed(node: Node, op: Contract, path: KernelPath) -> Node:
    a, b, start = node.inputs
    lead, columns = node.rank - 1, node.shape[-1]
    if path.a_type == "uint8":  # each value of a grows by 128, which the start makes up for
        a = views.beneath(a, lambda x: stored_as(x, "uint8"))
        sums = ops.reduced("sum", ops.cast(b, "int32"), range(lead, b.rank - 1))
        start = ops.add(start, ops.multiply(reshape(sums, (*b.shape[:lead], columns)), -128))
    a = views.beneath(a, lambda x: _converted(x, path.a_type))
    b = views.beneath(_normal(b), lambda x: ops.cast(x, path.product.weights))
    if not op.depthwise:
        a, b = _longest_runs(a, b, lead)
    a = _readable(a, lead - op.depthwise, path.depth)
    start = views.broadcast(start, (*start.shape[:-1], columns))
    start = _whole(ops.cast(start, path.product.sums), -1, path.columns)
    # A tile's width has to be fixed, so with a range of columns the last one is computed whole.
    fixed = isinstance(columns, int)
    b = b if fixed else _whole(b, -1, path.columns)
    shape = (*node.shape[:-1], b.shape[-1])
    b = _by_panel(b, lead, path.layout.columns, path.depth)
    packed = replace(op, summed=a.rank - lead - op.depthwise, path=path)
    if op.depthwise and not fixed:
        raise ValueError("a depthwise convolution needs a fixed number of channels")
    inputs = (a, views.dense(b), views.dense(start))
    return cut(Node(packed, inputs, shape, path.product.sums), -1, 0, columns)


def _packed_blocks(node: Node, op: Contract, path: KernelPath) -> Node:
    """See kernels/compute/scale_blocks.py."""
    (a, b, zero_points, scales), blocks, lead = node.inputs, op.blocks, node.rank - 1
    assert blocks
    assert blocks.scales
    rows = reshape(a, (product(a.shape[:-1]), a.shape[-1]))
    a = a if _lies_in_runs(rows, 0) else views.copied(a)
    b, zero_points = (
        _whole(x, -1, path.columns) for x in (_whole(b, -2, blocks.size), zero_points)
    )
    if blocks.bits == 4:
        b = _joined(b)[1]
        in_panels = (
            zero_points.shape[0],
            zero_points.shape[1] // path.columns,
            path.stored_columns,
        )
        halves = (reshape(x, in_panels) for x in _joined(zero_points))
        zero_points = reshape(ops.concatenate([*halves], 2), zero_points.shape)
    else:
        b, zero_points = signed(b), signed(zero_points)
    b = _by_panel(b, lead, path.stored_columns, path.depth)
    scales = _by_panel(ops.cast(scales, blocks.scales), 0, path.columns, 1)
    # A step has to name a buffer for zero points that it does not read.
    zero_points = _by_panel(zero_points, 0, path.columns, 1) if blocks.zero_points else b
    inputs = (a, *map(views.dense, (b, zero_points, scales)))
    return replace(node, op=replace(op, path=path), inputs=inputs)


def _joined(nibbles: Node) -> tuple[Node, Node]:
    """The first half of each panel's columns, and the bytes that hold both halves."""
    *lead, n = nibbles.shape
    halves = reshape(nibbles, (*lead, n // SCALE_BLOCK_COLUMNS, 2, SCALE_BLOCK_COLUMNS // 2))
    low, high = (reshape(cut(halves, -2, half, 1), (*lead, n // 2)) for half in (0, 1))
    return ops.cast(low, "int8"), signed(ops.add(low, ops.multiply(high, 16)))


def _converted(x: Node, dtype: str) -> Node:
    """What was narrowed only for this product need not be."""
    if x.applies("cast") and (x.dtype, x.inputs[0].dtype) == ("float16", dtype):
        return x.inputs[0]
    return ops.cast(x, dtype)


def _normal(b: Node) -> Node:
    """A dead channel's weights may be subnormal, which takes an x86 core a hundred cycles each."""
    if not (b.is_constant and b.dtype == "float32"):
        return b
    return ops.where(ops.less(ops.apply("absolute", b), 2.0**-126), 0, b)


def _longest_runs(a: Node, b: Node, lead: int) -> tuple[Node, Node]:
    """Joins the last axes of K while they follow each other in memory, as a window's row does."""
    while a.rank > lead + 1:
        joined = reshape(a, (*a.shape[:-2], product(a.shape[-2:])))
        if not _lies_in_runs(joined, lead):
            break
        a, b = joined, reshape(b, (*b.shape[:-3], product(b.shape[-3:-1]), b.shape[-1]))
    return a, b


def _lies_in_runs(a: Node, lead: int) -> bool:
    """Whether the last axis is dense, and those from `lead` on have strides."""
    counters = [counter(f"i{axis}", extent) for axis, extent in enumerate(a.shape)]
    _, offset = views.locate(a, _index(counters))
    strides = [stride_of(offset, each) for each in counters[lead:]]
    return None not in strides and (a.shape[-1] == 1 or strides[-1] == 1)


def _index(counters: list[Symbol]) -> Shape:
    return tuple(0 if each.extent == 1 else each.size for each in counters)


def _readable(a: Node, first_strided: int, depth: int) -> Node:
    """A run that ends within a step is read on. What follows meets weights of 0, but must exist."""
    if not _lies_in_runs(a, first_strided):
        return views.copied(a)
    if a.shape[-1] % depth == 0:
        return a

    def in_arena(x: Node) -> Node:
        if x.is_view:
            return replace(x, inputs=(in_arena(x.inputs[0]),))
        return views.copied(x) if isinstance(x.op, ModelInput) else x

    return in_arena(a)


def _whole(x: Node, axis: int, unit: int) -> Node:
    """Padded with zeros to a multiple of the unit."""
    extent: Size = x.shape[axis]
    return ops.pad_axis(x, axis, 0, ceil_div(extent, unit) * unit - extent)


def _by_panel(b: Node, lead: int, columns: int, depth: int) -> Node:
    """From [lead, taps, K, N] to [lead, panel, taps, step, column, depth]."""
    b = _whole(_whole(b, -2, depth), -1, columns)
    *outer, k, n = b.shape
    split = reshape(b, (*outer, k // depth, depth, n // columns, columns))
    step = len(outer)
    return transpose(split, [*range(lead), step + 2, *range(lead, step + 1), step + 3, step + 1])
