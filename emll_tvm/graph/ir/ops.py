"""Builds the nodes that compute.

Each operation moves a transpose of its input to its result. A convolution transposes its input to
channels-last, and its result back. So those transposes meet and cancel, and everything between two
convolutions runs channels-last too.
"""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from emll_tvm.graph.ir import views
from emll_tvm.graph.ir.nodes import (
    Apply,
    Assemble,
    Constant,
    Contract,
    Counting,
    Gather,
    Node,
    Reduce,
    Reshape,
    Shape,
    SizeList,
    is_fixed,
)
from emll_tvm.graph.ir.views import changed, inverse, order_of, reshape, transpose, with_rank
from emll_tvm.spec.nests import COSTLY
from emll_tvm.spec.sizes import Polynomial, Size, product

Value: TypeAlias = Node | float | Polynomial  # a number takes the type of the node beside it


def constant(values: Any, dtype: str | None = None) -> Node:
    array = np.asarray(values, dtype)
    return Node(Constant(lambda: array), (), array.shape, array.dtype.name)


def size_list(sizes: Sequence[Size]) -> Node:
    if is_fixed(sizes):
        return constant(sizes, "int64")
    return Node(SizeList(tuple(sizes)), (), (len(sizes),), "int64")


def scalar(value: Value, dtype: str) -> Node:
    if isinstance(value, Polynomial):
        return cast(reshape(size_list([value]), ()), dtype)
    return value if isinstance(value, Node) else constant(value, dtype)


def filled(shape: Sequence[Size], value: Value, dtype: str) -> Node:
    return views.broadcast(reshape(scalar(value, dtype), ()), shape)


def positions(shape: Sequence[Size], axis: int, dtype: str = "int64") -> Node:
    """Each element's index on that axis, to be broadcast on the others."""
    return views.along(Node(Counting(), (), (shape[axis],), dtype), axis, len(shape))


def common_shape(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    extents = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return tuple(next((n for n in each if n != 1), 1) for each in extents)


def apply(name: str, *values: Value, dtype: str | None = None) -> Node:
    """The result has the type of the last node among `values`, unless `dtype` names another."""
    like = [x.dtype for x in values if isinstance(x, Node)][-1]
    nodes = [scalar(x, like) for x in values]
    shape = common_shape(*(x.shape for x in nodes))
    nodes = [_broadcastable(x, shape) for x in nodes]
    order = next(filter(None, map(order_of, _leaders(nodes, shape))), None)
    if not order:
        return _under_reshape(name, nodes, dtype or like)
    moved = [transpose(x, inverse(order)) for x in nodes]
    return transpose(_under_reshape(name, moved, dtype or like), order)


def _leaders(nodes: Sequence[Node], shape: Shape) -> list[Node]:
    """The operands whose layout the result may take."""
    return [x for x in nodes if x.shape == shape and not x.is_constant]


def _under_reshape(name: str, nodes: Sequence[Node], dtype: str) -> Node:
    """Beneath the reshape of a product's result, the operation can be part of its epilogue."""
    shape = common_shape(*(x.shape for x in nodes))
    sources = (x.inputs[0] for x in _leaders(nodes, shape) if isinstance(x.op, Reshape))
    source = next(filter(follows_product, sources), None)
    if not source or not all(x.shape == shape or x.is_constant or x.size == 1 for x in nodes):
        return Node(Apply(name), tuple(nodes), shape, dtype)

    def moved(x: Node) -> Node:
        if x.size == 1:
            return reshape(x, (1,) * source.rank)
        return reshape(views.broadcast(x, shape), source.shape)

    return reshape(Node(Apply(name), tuple(map(moved, nodes)), source.shape, dtype), shape)


def _broadcastable(x: Node, shape: Shape) -> Node:
    x = with_rank(x, len(shape))
    return views.fitted(x, [1 if have == 1 else n for have, n in zip(x.shape, shape, strict=True)])


def follows_product(x: Node, depth: int = 12) -> bool:
    """Whether a few element-wise operations lead from a product to x."""
    if not isinstance(x.op, Apply) or not depth:
        return isinstance(x.op, Contract)
    if any(y.shape != x.shape and y.size != 1 and not y.is_constant for y in x.inputs):
        return False
    return any(follows_product(y, depth - 1) for y in set(x.inputs) if y.shape == x.shape)


def binary(name: str, x: Value, y: Value, dtype: str | None = None) -> Node:
    if isinstance(x, Node) and isinstance(y, Node) and x.dtype != y.dtype:
        raise ValueError(f"it mixes {x.dtype} and {y.dtype}")
    return apply(name, x, y, dtype=dtype)


add, subtract = partial(binary, "add"), partial(binary, "subtract")
multiply, divide = partial(binary, "multiply"), partial(binary, "divide")
maximum, minimum = partial(binary, "maximum"), partial(binary, "minimum")
both, either = partial(binary, "and"), partial(binary, "or")
less, equal = partial(binary, "less", dtype="bool"), partial(binary, "equal", dtype="bool")
at_most = partial(binary, "at_most", dtype="bool")


def function(name: str, *values: Value) -> Node:
    """Of floats."""
    result = apply(name, *values)
    if not result.is_float:
        raise ValueError(f"it takes floats, and not {result.dtype}")
    if result.dtype != "float32" and name in COSTLY and not result.is_constant:
        raise ValueError(f"{name} is computed only in float32, and not in {result.dtype}")
    return result


def clip(x: Value, low: Value, high: Value) -> Node:
    return minimum(maximum(x, low), high)


def where(condition: Node, x: Value, y: Value) -> Node:
    dtype = next((each.dtype for each in (x, y) if isinstance(each, Node)), "float32")
    return apply("where", cast(condition, "bool"), scalar(x, dtype), scalar(y, dtype))


def cast(x: Node, dtype: str) -> Node:
    if x.applies("cast") and np.can_cast(x.inputs[0].dtype, x.dtype) and x.inputs[0].dtype == dtype:
        return x.inputs[0]
    return x if x.dtype == dtype else apply("cast", x, dtype=dtype)


def summed(values: Sequence[Node]) -> Node:
    return reduce(add, values)


def reduced(kind: str, x: Node, axes: Sequence[int]) -> Node:
    """The axes stay, with an extent of 1."""
    axes = sorted({axis % x.rank for axis in axes if x.shape[axis] != 1})
    if not axes:
        return x
    if order := order_of(x):
        return transpose(reduced(kind, x.inputs[0], [order[axis] for axis in axes]), order)
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
    return Node(Reduce(kind, tuple(axes)), (x,), shape, x.dtype)


def mean(x: Node, axes: Sequence[int]) -> Node:
    return divide(reduced("sum", x, axes), product(x.shape[axis] for axis in axes))


def gather(x: Node, shape: Sequence[Size], indices: Sequence[int | Node]) -> Node:
    """For each axis of x, `indices` has the axis of the result that it follows, or its indices."""
    given = [_broadcastable(each, tuple(shape)) for each in indices if isinstance(each, Node)]
    follows = tuple(None if isinstance(each, Node) else each for each in indices)
    return Node(Gather(follows), (x, *given), tuple(shape), x.dtype)


def take(x: Node, axis: int, indices: Node) -> Node:
    if indices.rank == 1 and (order := order_of(x)):
        return transpose(take(x.inputs[0], order[axis], indices), order)
    after, rank = x.shape[axis + 1 :], x.rank + indices.rank - 1
    spread = reshape(indices, indices.shape + (1,) * len(after))
    shape = (*x.shape[:axis], *indices.shape, *after)
    return gather(x, shape, [*range(axis), spread, *range(rank - len(after), rank)])


def concatenate(pieces: Sequence[Node], axis: int) -> Node:
    first, axis = pieces[0], axis % pieces[0].rank
    if any(x.rank != first.rank or x.dtype != first.dtype for x in pieces):
        raise ValueError("its inputs differ in rank or in type")
    placed, start = [], (0,) * first.rank
    end: Size = 0
    for x in pieces:
        x = views.fitted(x, changed(first.shape, axis, x.shape[axis]))
        placed.append((x, changed(start, axis, end)))
        end += x.shape[axis]
    return _assemble(placed, changed(first.shape, axis, end))


def pad(x: Node, before: Sequence[Size], after: Sequence[Size], value: Value = 0) -> Node:
    shape = tuple(a + n + b for a, n, b in zip(before, x.shape, after, strict=True))
    placed = [(x, tuple(before))]
    for axis in range(x.rank):
        for start, width in ((0, before[axis]), (shape[axis] - after[axis], after[axis])):
            if width != 0:
                border = filled((*x.shape[:axis], width, *shape[axis + 1 :]), value, x.dtype)
                placed.append((border, (*before[:axis], start) + (0,) * (x.rank - axis - 1)))
    return _assemble(placed, shape)


def pad_axis(x: Node, axis: int, before: Size, after: Size, value: Value = 0) -> Node:
    none = (0,) * x.rank
    return pad(x, changed(none, axis, before), changed(none, axis, after), value)


def _assemble(placed: Sequence[tuple[Node, Shape]], shape: Shape) -> Node:
    placed = [(x, start) for x, start in placed if x.size != 0] or placed[:1]
    first = placed[0][0]
    if len(placed) == 1 and first.shape == shape:
        return first
    leaders = (x for x, _ in placed if not x.is_constant and x.size != 1)
    order = next(map(order_of, leaders), None) or range(first.rank)
    back = inverse(order)
    pieces = tuple(transpose(x, back) for x, _ in placed)
    starts = tuple(tuple(start[n] for n in back) for _, start in placed)
    whole = Node(Assemble(starts), pieces, tuple(shape[n] for n in back), first.dtype)
    return transpose(whole, order)


def contract(a: Node, b: Node, summed: int = 1, depthwise: bool = False) -> Node:
    """See Contract. Integers are summed in int32."""
    lead = a.rank - summed - depthwise
    b = with_rank(b, lead + summed + 1)
    b = views.fitted(b, (*b.shape[:lead], *a.shape[lead : lead + summed], b.shape[-1]))
    outer = common_shape(a.shape[:lead], b.shape[:lead])
    a = views.broadcast(a, outer + a.shape[lead:])
    b = _broadcastable(b, outer + b.shape[lead:])
    dtype = "float32" if a.is_float else "int32"
    start = filled((1,) * lead + b.shape[-1:], 0, dtype)
    return Node(Contract(summed, depthwise), (a, b, start), (*outer, b.shape[-1]), dtype)
