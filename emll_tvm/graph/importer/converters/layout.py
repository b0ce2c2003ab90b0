"""Constants, shapes, and the operators that only rearrange elements."""

from typing import Any

import numpy as np

from emll_tvm.graph.importer.files import dtype_of
from emll_tvm.graph.importer.registry import (
    CONVERTERS,
    LONGEST_LIST,
    Numbers,
    Site,
    axes_in,
    axis_in,
    converts,
    one_of,
    sizes_in,
    whole_number,
    whole_numbers,
)
from emll_tvm.graph.ir import ops, views
from emll_tvm.graph.ir.evaluation import value_of
from emll_tvm.graph.ir.nodes import Known, Node
from emll_tvm.graph.ir.ops import Value
from emll_tvm.graph.ir.views import changed, cut, reshape, transpose
from emll_tvm.spec.sizes import Size, bounds, ceil_div, larger, lowest, product, smaller, total

CONVERTERS |= {
    "Identity": lambda x: x,
    "Shape": lambda x, start=0, end=None: ops.size_list(x.shape[start:end]),
    "Size": lambda x: ops.scalar(x.size, "int64"),
    "Transpose": lambda x, perm=None: transpose(x, perm or range(x.rank)[::-1]),
    "Concat": lambda *xs, axis: ops.concatenate(xs, axis_in(axis, xs[0].rank)),
}


@converts("Constant")
def constant(**given: Any) -> Node:
    ((kind, value),) = given.items()
    if kind.removesuffix("s") not in ("value", "value_float", "value_int"):
        raise ValueError(f"a {kind} is not supported")
    if isinstance(value, Node):
        return value
    return ops.constant(value, "float32" if "float" in kind else "int64")


@converts("ConstantOfShape")
def constant_of_shape(shape: Node, value: Value = 0) -> Node:
    return ops.filled(_extents(shape), value, "float32")


@converts("Range")
def number_range(start: Node, limit: Node, delta: Node, stash_type: int = 1) -> Node:
    if start.is_float and start.is_constant and limit.is_constant:
        first, last, step = (float(value_of(x).item()) for x in (start, limit, delta))
        count: Size = int(np.ceil((last - first) / step))
    else:
        (gap,), (stride,) = sizes_in(ops.subtract(limit, start)), whole_numbers(delta)
        if stride != value_of(delta).item():
            raise ValueError("with a range of lengths, its step must be a whole number")
        count = ceil_div(gap, stride) if stride > 0 else ceil_div(-gap, -stride)
    steps = ops.cast(ops.positions([larger(count, 0)], 0), start.dtype)
    return ops.add(ops.multiply(steps, reshape(delta, ())), reshape(start, ()))


@converts("EyeLike")
def eye_like(x: Node, dtype: int = 0, k: int = 0) -> Node:
    return ops.cast(ops.equal(_above_diagonal(x), k), dtype_of(dtype) if dtype else x.dtype)


@converts("Trilu")
def triangle(x: Node, k: Value = 0, upper: int = 1) -> Node:
    above = _above_diagonal(x)
    return ops.where(ops.at_most(k, above) if upper else ops.at_most(above, k), x, 0)


def _above_diagonal(x: Node) -> Node:
    return ops.subtract(ops.positions(x.shape[-2:], 1), ops.positions(x.shape[-2:], 0))


@converts("Reshape")
def reshaped(x: Node, shape: Node, allowzero: int = 0) -> Node:
    sizes = [x.shape[n] if s == 0 and not allowzero else s for n, s in enumerate(sizes_in(shape))]
    if sizes.count(-1) > 1 or any(size != -1 and bounds(size)[1] < 0 for size in sizes):
        raise ValueError(f"{views.shown(sizes)} is no shape")
    if -1 in sizes:
        sizes[sizes.index(-1)] = x.size // product(size for size in sizes if size != -1)
    return reshape(x, sizes)


@converts("Flatten")
def flatten(x: Node, axis: int = 1) -> Node:
    axis = axis if axis == x.rank else axis_in(axis, x.rank)
    return reshape(x, (product(x.shape[:axis]), product(x.shape[axis:])))


@converts("Squeeze")
def squeeze(x: Node, axes: Numbers = ()) -> Node:
    gone = axes_in(axes, x.rank) or [axis for axis, n in enumerate(x.shape) if n == 1]
    return reshape(x, [n for axis, n in enumerate(x.shape) if axis not in gone])


@converts("Unsqueeze")
def unsqueeze(x: Node, axes: Numbers) -> Node:
    shape = list(x.shape)
    for axis in sorted(axes_in(axes, x.rank + len(whole_numbers(axes)))):
        shape.insert(axis, 1)
    return reshape(x, shape)


@converts("Expand")
def expand(x: Node, shape: Node) -> Node:
    return views.broadcast(x, ops.common_shape(tuple(_extents(shape)), x.shape))


@converts("Tile")
def tile(x: Node, repeats: Node) -> Node:
    pairs = list(zip(_extents(repeats), x.shape, strict=True))
    spread = reshape(x, [n for extent in x.shape for n in (1, extent)])
    repeated = views.broadcast(spread, [n for pair in pairs for n in pair])
    return reshape(repeated, [product(pair) for pair in pairs])


def _extents(shape: Node) -> list[Size]:
    if any(bounds(size)[1] < 0 for size in sizes_in(shape)):
        raise ValueError(f"{views.shown(sizes_in(shape))} is no shape")
    return [larger(size, 0) for size in sizes_in(shape)]


@converts("Split")
def split(
    at: Site, x: Node, split: Numbers = (), axis: int = 0, num_outputs: int = 0
) -> list[Node]:
    extent, count = x.shape[axis_in(axis, x.rank)], num_outputs or at.outputs
    if not 0 < count <= LONGEST_LIST:
        raise ValueError(f"it splits into {count} parts")
    most = ceil_div(extent, count)
    sizes = sizes_in(split) or [larger(smaller(most, extent - n * most), 0) for n in range(count)]
    if min(bounds(size)[1] for size in sizes) < 0:
        raise ValueError(f"it splits into {views.shown(sizes)}")
    x = views.fitted(x, changed(x.shape, axis, total(sizes)))
    return [cut(x, axis, total(sizes[:n]), size) for n, size in enumerate(sizes)]


@converts("Slice")
def sliced(
    at: Site,
    x: Node,
    starts: Numbers,
    ends: Numbers,
    axes: Numbers | None = None,
    steps: Numbers | None = None,
) -> Node:
    pair = [each if isinstance(each, Node) else ops.constant(each) for each in (starts, ends)]
    count = whole_number(ops.scalar(pair[0].size, "int64"))
    pair = [reshape(each, (count,)) for each in pair]
    chosen = axes_in(range(count) if axes is None else axes, x.rank)
    strides = [1] * count if steps is None else whole_numbers(steps)
    if 0 in strides or not len(set(chosen)) == len(chosen) == len(strides) == count:
        raise ValueError(f"it has {count} starts, the axes {chosen} and the steps {strides}")
    for n, (axis, step) in enumerate(zip(chosen, strides, strict=True)):
        if any(each.known == Known.WITH_DATA for each in pair):
            x = _moving_slice(at, x, axis, step, *(cut(each, 0, n, 1) for each in pair))
            continue
        start, end = (_from_start(sizes_in(each)[n], x.shape[axis]) for each in pair)
        last = x.shape[axis] - (step < 0)
        start, end = smaller(larger(start, 0), last), smaller(larger(end, -(step < 0)), last)
        length = ceil_div(end - start, step) if step > 0 else ceil_div(start - end, -step)
        x = cut(x, axis, start, larger(length, 0), step if length != 1 else 1)
    return x


def _from_start(index: Size, extent: Size) -> Size:
    """A negative index counts from the end."""
    if lowest(index) >= 0:
        return index
    return index + extent * larger(smaller(-index, 1), 0)


def _moving_slice(at: Site, x: Node, axis: int, step: int, start: Node, end: Node) -> Node:
    """Its place comes from data. So its length has to come from the file, and a run checks that."""
    length = at.declared_shape[axis] if at.declared_shape else None
    if length is None:
        raise ValueError("its length depends on data, and the file does not give that length")
    extent = ops.scalar(x.shape[axis], "int64")
    start, end = (ops.cast(index, "int64") for index in (start, end))
    start, end = (ops.where(ops.less(n, 0), ops.add(n, extent), n) for n in (start, end))
    last = ops.subtract(extent, int(step < 0))
    start, end = ops.clip(start, 0, last), ops.clip(end, -(step < 0), last)
    span = ops.maximum(ops.multiply(ops.subtract(end, start), 1 if step > 0 else -1), 0)
    found = ops.divide(ops.add(span, abs(step) - 1), abs(step))
    at.guard(ops.apply("not", ops.equal(found, length)), f"the slice must be {length} long")
    return ops.take(x, axis, ops.add(ops.multiply(ops.positions([length], 0), step), start))


@converts("Pad")
def pad(
    at: Site,
    x: Node,
    pads: Numbers,
    value: Value | None = None,
    axes: Numbers | None = None,
    mode: str = "constant",
) -> Node:
    chosen, widths = axes_in(range(x.rank) if axes is None else axes, x.rank), sizes_in(pads)
    if len(widths) != 2 * len(set(chosen)) or len(widths) != 2 * len(chosen):
        raise ValueError(f"it has {len(widths)} pads for the axes {chosen}")
    before: list[Size] = [0] * x.rank
    after = before.copy()
    for n, axis in enumerate(chosen):
        before[axis], after[axis] = widths[n], widths[len(chosen) + n]
    if one_of("mode", mode, "constant", "edge", "reflect", "wrap") == "constant":
        lows, highs = ([larger(width, 0) for width in side] for side in (before, after))
        return _cropped(at, ops.pad(x, lows, highs, 0 if value is None else value), before, after)
    x = _cropped(at, x, before, after)
    for axis in chosen:
        low, extent, high = larger(before[axis], 0), x.shape[axis], larger(after[axis], 0)
        if low or high:
            at.require_positive(extent, "it has no element to repeat")
            index = ops.subtract(ops.positions([low + extent + high], 0), low)
            x = ops.take(x, axis, folded_index(index, extent, mode))
    return x


def _cropped(at: Site, x: Node, before: list[Size], after: list[Size]) -> Node:
    """A negative pad cuts elements off."""
    for axis, (low, high) in enumerate(zip(before, after, strict=True)):
        left = x.shape[axis] + smaller(low, 0) + smaller(high, 0)
        at.require_positive(left + 1, "it cuts off more than there is")
        x = cut(x, axis, -smaller(low, 0), left)
    return x


def folded_index(index: Node, extent: Size, mode: str) -> Node:
    """Brings any index within the extent. The modes are those of numpy.pad."""
    if mode == "edge":
        return ops.clip(index, 0, extent - 1)
    period = {"wrap": extent, "symmetric": 2 * extent, "reflect": larger(2 * extent - 2, 1)}[mode]
    rest = ops.binary("remainder", ops.add(ops.binary("remainder", index, period), period), period)
    if mode == "wrap":
        return rest
    return ops.minimum(rest, ops.subtract(period - (mode == "symmetric"), rest))


@converts("DepthToSpace")
def depth_to_space(x: Node, blocksize: int, mode: str = "DCR") -> Node:
    (n, c, h, w), side = x.shape, blocksize
    depth = c // side**2
    pixels = views.move_axis(x, 1, -1)
    if one_of("mode", mode, "DCR", "CRD") == "DCR":
        blocks = transpose(reshape(pixels, (n, h, w, side, side, depth)), (0, 1, 3, 2, 4, 5))
    else:
        blocks = transpose(reshape(pixels, (n, h, w, depth, side, side)), (0, 1, 4, 2, 5, 3))
    return views.move_axis(reshape(blocks, (n, h * side, w * side, depth)), -1, 1)


@converts("SpaceToDepth")
def space_to_depth(x: Node, blocksize: int, mode: str = "DCR") -> Node:
    (n, c, h, w), side = x.shape, blocksize
    blocks = reshape(views.move_axis(x, 1, -1), (n, h // side, side, w // side, side, c))
    by_rows = one_of("mode", mode, "DCR", "CRD") == "DCR"
    pixels = transpose(blocks, (0, 1, 3, 2, 4, 5) if by_rows else (0, 1, 3, 5, 2, 4))
    return views.move_axis(reshape(pixels, (n, h // side, w // side, c * side**2)), -1, 1)
