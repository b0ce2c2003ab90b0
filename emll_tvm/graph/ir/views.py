"""Builds the nodes that only look at another's elements, and finds where those elements lie."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from emll_tvm.graph.ir.nodes import Apply, Assemble, Node, Reshape, Restride, Shape, Walk
from emll_tvm.spec.sizes import Size, bounds, product, total

MOST_REGROUPINGS = 3  # in one address. Each can make it several times as long
_MOST_ASSEMBLIES = 8  # that `beneath` passes through. An unrolled loop can nest thousands


def restride(x: Node, shape: Sequence[Size], walks: Sequence[Walk | None], starts: Shape) -> Node:
    if isinstance(inner := x.op, Restride) and not x.assumes:
        through = [walk and inner.walks[walk.axis] for walk in walks]
        pairs = zip(walks, through, strict=True)
        walks = [Walk(b.axis, a.step * b.step) if a and b else None for a, b in pairs]
        x, starts = x.inputs[0], source_index(x, starts)
    op = Restride(tuple(walks), starts)
    same = tuple(shape) == x.shape and op == _unchanged(x)
    return x if same else Node(op, (x,), tuple(shape), x.dtype)


def transpose(x: Node, order: Sequence[int]) -> Node:
    if sorted(order) != list(range(x.rank)):
        raise ValueError(f"{list(order)} is no order of {x.rank} axes")
    return restride(x, [x.shape[n] for n in order], [Walk(n, 1) for n in order], (0,) * x.rank)


def move_axis(x: Node, axis: int, to: int) -> Node:
    order = list(range(x.rank))
    order.insert(to % x.rank, order.pop(axis))
    return transpose(x, order)


def order_of(x: Node) -> tuple[int, ...] | None:
    """The order of its input's axes, if x is a transpose."""
    if not isinstance(x.op, Restride) or x.rank != x.inputs[0].rank or any(x.op.starts):
        return None
    order = tuple(walk.axis for walk in x.op.walks if walk and walk.step == 1)
    whole = len(set(order)) == x.rank and x.shape == tuple(x.inputs[0].shape[n] for n in order)
    return order if whole else None


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(order.index(axis) for axis in range(len(order)))


def cut(x: Node, axis: int, start: Size, count: Size, step: int = 1) -> Node:
    axis %= x.rank
    walks = [Walk(n, step if n == axis else 1) for n in range(x.rank)]
    return restride(x, changed(x.shape, axis, count), walks, changed((0,) * x.rank, axis, start))


def with_rank(x: Node, rank: int) -> Node:
    """Adds axes of extent 1 in front."""
    return reshape(x, (1,) * (rank - x.rank) + x.shape)


def along(vector: Node, axis: int, rank: int) -> Node:
    """As a tensor of that rank, to be broadcast on the other axes."""
    return reshape(vector, changed((1,) * rank, axis, vector.size))


def broadcast(x: Node, shape: Sequence[Size]) -> Node:
    if x.rank > len(shape):
        raise ValueError(f"the shape {shown(x.shape)} cannot be broadcast to {shown(shape)}")
    x = with_rank(x, len(shape))
    x = fitted(x, [1 if have == 1 else wanted for have, wanted in zip(x.shape, shape, strict=True)])
    walks = [Walk(n, 1) if x.shape[n] == shape[n] else None for n in range(x.rank)]
    return restride(x, shape, walks, (0,) * x.rank)


def fitted(x: Node, shape: Sequence[Size]) -> Node:
    """x, whose shape must equal this one. If that depends on the inputs' sizes, a run checks it."""
    if x.shape == tuple(shape):
        return x
    gaps = [a - b for a, b in zip(x.shape, shape, strict=False) if a != b]
    if x.rank != len(shape) or not all(map(_may_be_zero, gaps)):
        raise ValueError(f"the shape {shown(x.shape)} does not fit {shown(shape)}")
    return Node(_unchanged(x), (x,), tuple(shape), x.dtype, tuple(gaps))


def reshape(x: Node, shape: Sequence[Size]) -> Node:
    shape, gap = tuple(shape), x.size - product(shape)
    if not _may_be_zero(gap):
        raise ValueError(f"the shape {shown(x.shape)} cannot be reshaped to {shown(shape)}")
    if isinstance(x.op, Reshape) and not x.assumes:
        x = x.inputs[0]
    if shape == x.shape:
        return x
    return Node(Reshape(), (x,), shape, x.dtype, (gap,) if gap else ())


def copied(x: Node) -> Node:
    return Node(Apply("copy"), (x,), x.shape, x.dtype)


def dense(x: Node) -> Node:
    """x, or a copy if its elements would not lie in their order."""
    return copied(x) if under_reshapes(x).is_view else x


def under_reshapes(x: Node) -> Node:
    while isinstance(x.op, Reshape):
        x = x.inputs[0]
    return x


def under_views(x: Node) -> Node:
    while x.is_view:
        x = x.inputs[0]
    return x


def beneath(x: Node, change: Callable[[Node], Node]) -> Node:
    """Applies an element-wise change to what x views or assembles, where elements are fewer."""

    @cache  # pieces may be slices of one tensor
    def changed_within(y: Node, assemblies: int) -> Node:
        if not (y.is_view or (isinstance(y.op, Assemble) and assemblies)):
            return change(y)
        inputs = tuple(changed_within(z, assemblies - (not y.is_view)) for z in y.inputs)
        return y if inputs == y.inputs else replace(y, inputs=inputs, dtype=inputs[0].dtype)

    return changed_within(x, _MOST_ASSEMBLIES)


def repeats(view: Node) -> bool:
    """Whether it shows an element of its input more than once."""
    if not isinstance(view.op, Restride):
        return False
    axes = [walk and walk.axis for walk, n in zip(view.op.walks, view.shape, strict=True) if n != 1]
    return None in axes or len(set(axes)) < len(axes)


def regroups(view: Node) -> bool:
    """Whether it is a reshape that does more than add or drop axes of extent 1."""
    before, after = ([n for n in x.shape if n != 1] for x in (view.inputs[0], view))
    return isinstance(view.op, Reshape) and before != after


def margins(
    source: Shape, shape: Sequence[Size], walks: Sequence[Walk | None], starts: Sequence[Size]
) -> list[Size]:
    """On each axis of a Restride's input, the elements before all that it reads, and after."""
    first, last = list(starts), list(starts)
    for walk, extent in zip(walks, shape, strict=True):
        if walk:
            (last if walk.step > 0 else first)[walk.axis] += (extent - 1) * walk.step
    return first + [n - 1 - end for n, end in zip(source, last, strict=True)]


def source_index(view: Node, index: Shape) -> Shape:
    """Where the view's element at `index` is in its input."""
    if isinstance(view.op, Restride):
        at = list(view.op.starts)
        for walk, n in zip(view.op.walks, index, strict=True):
            if walk:
                at[walk.axis] += n * walk.step
        return tuple(at)
    return index_at(offset_of(index, view.shape), view.inputs[0].shape)


def locate(x: Node, index: Shape) -> tuple[Node, Size]:
    """The node under x's views, and the offset in it of x's element at `index`."""
    while under_reshapes(x).is_view:
        x, index = x.inputs[0], source_index(x, index)
    return under_reshapes(x), offset_of(index, x.shape)


def offset_of(index: Sequence[Size], shape: Shape) -> Size:
    return total(n * product(shape[axis + 1 :]) for axis, n in enumerate(index))


def index_at(offset: Size, shape: Sequence[Size]) -> Shape:
    if 0 in shape:
        return (0,) * len(shape)
    above = [offset // product(shape[axis + 1 :]) for axis in range(len(shape))]
    index: list[Size] = []
    outer: Size = 0
    for whole, extent in zip(above, shape, strict=True):
        index.append(0 if extent == 1 else whole - outer * extent)
        outer = outer if extent == 1 else whole
    return tuple(index)


def changed(sizes: Sequence[Size], axis: int, size: Size) -> Shape:
    result = list(sizes)
    result[axis] = size
    return tuple(result)


def shown(shape: Sequence[Size]) -> str:
    return f"[{', '.join(map(str, shape))}]"


def _unchanged(x: Node) -> Restride:
    return Restride(tuple(Walk(n, 1) for n in range(x.rank)), (0,) * x.rank)


def _may_be_zero(size: Size) -> bool:
    low, high = bounds(size)
    return low <= 0 <= high
