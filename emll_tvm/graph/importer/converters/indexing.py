"""The operators whose indices are tensors. A run checks every index before it uses any."""

from emll_tvm.graph.importer.converters.layout import folded_index
from emll_tvm.graph.importer.operands import is_narrow, nibbles
from emll_tvm.graph.importer.registry import Site, axis_in, converts, one_of, whole_number
from emll_tvm.graph.ir import ops, views
from emll_tvm.graph.ir.evaluation import value_of
from emll_tvm.graph.ir.nodes import Node
from emll_tvm.graph.ir.quantized import as_quantized, dequantize
from emll_tvm.graph.ir.views import changed, cut, reshape
from emll_tvm.spec.sizes import Size, lowest, product

_SCATTERS = {"add": "sum", "mul": "product", "max": "largest", "min": "smallest"}
_COMBINE = {"add": ops.add, "mul": ops.multiply, "max": ops.maximum, "min": ops.minimum}


def checked(at: Site, indices: Node, extent: Size) -> Node:
    """From 0 up, as int64. A negative index counts from the end."""
    if "int" not in indices.dtype:
        raise ValueError(f"its indices are {indices.dtype}")
    indices = ops.cast(indices, "int64")
    outside = ops.either(ops.less(indices, -extent), ops.at_most(extent, indices))
    limits = f", which is {-extent} to {extent - 1}" if isinstance(extent, int) else ""
    at.guard(_any(outside), f"an index is out of range{limits}")
    return ops.where(ops.less(indices, 0), ops.add(indices, extent), indices)


def _any(truths: Node) -> Node:
    return ops.reduced("largest", truths, range(truths.rank))


@converts("Gather")
def gather(at: Site, x: Node, indices: Node, axis: int = 0) -> Node:
    axis = axis_in(axis, x.rank)
    extent, shape = x.shape[axis], (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if indices.is_constant and indices.size == 1:
        index = int(value_of(indices).item())
        if -lowest(extent) <= index < lowest(extent):
            return reshape(cut(x, axis, index + extent * (index < 0), 1), shape)
    valid = checked(at, indices, extent)
    if x.is_constant and (table := as_quantized(x)) and table.is_per_tensor:  # it stays small
        factors = (reshape(each, ()) for each in table[1:])
        return dequantize(ops.take(table.values, axis, valid), *factors)
    if x.applies("cast") and x.is_constant and x.inputs[0].dtype == "float16":
        return ops.cast(ops.take(x.inputs[0], axis, valid), x.dtype)
    return ops.take(x, axis, valid)


@converts("GatherElements")
def gather_elements(at: Site, x: Node, indices: Node, axis: int = 0) -> Node:
    axis = axis_in(axis, x.rank)
    _require_within(at, changed(indices.shape, axis, 0), x)
    valid = checked(at, indices, x.shape[axis])
    return ops.gather(x, indices.shape, [valid if n == axis else n for n in range(x.rank)])


@converts("GatherND")
def gather_nd(at: Site, x: Node, indices: Node, batch_dims: int = 0) -> Node:
    if not 0 <= batch_dims < min(x.rank, indices.rank):
        raise ValueError(f"its batch_dims is {batch_dims}")
    x = views.fitted(x, indices.shape[:batch_dims] + x.shape[batch_dims:])
    coordinates = _coordinates(at, indices, x.shape[batch_dims:])
    rest = x.shape[batch_dims + len(coordinates) :]
    shape = indices.shape[:-1] + rest
    spread = (reshape(each, each.shape + (1,) * len(rest)) for each in coordinates)
    return ops.gather(x, shape, [*range(batch_dims), *spread, *range(indices.rank - 1, len(shape))])


def _coordinates(at: Site, indices: Node, extents: tuple[Size, ...]) -> list[Node]:
    count = whole_number(ops.scalar(indices.shape[-1], "int64"))
    if count > len(extents):
        raise ValueError(f"its indices have {count} coordinates for {len(extents)} axes")
    columns = (reshape(cut(indices, -1, n, 1), indices.shape[:-1]) for n in range(count))
    return [checked(at, each, extents[n]) for n, each in enumerate(columns)]


def _require_within(at: Site, shape: tuple[Size, ...], x: Node) -> None:
    if len(shape) != x.rank:
        raise ValueError("its indices and its data differ in rank")
    for inner, outer in zip(shape, x.shape, strict=True):
        at.require_positive(outer - inner + 1, "its indices have more elements than its data")


@converts("ScatterND")
def scatter_nd(at: Site, x: Node, indices: Node, updates: Node, reduction: str = "none") -> Node:
    coordinates = _coordinates(at, indices, x.shape)
    outer, inner = x.shape[: len(coordinates)], product(x.shape[len(coordinates) :])
    offsets = (ops.multiply(each, product(outer[n + 1 :])) for n, each in enumerate(coordinates))
    count = product(indices.shape[:-1])
    targets, rows = reshape(ops.summed([*offsets]), (count, 1)), reshape(updates, (count, inner))
    return reshape(_scatter(reshape(x, (product(outer), inner)), targets, rows, reduction), x.shape)


@converts("Scatter", "ScatterElements")
def scatter_elements(
    at: Site, x: Node, indices: Node, updates: Node, axis: int = 0, reduction: str = "none"
) -> Node:
    axis = axis_in(axis, x.rank)
    _require_within(at, changed(indices.shape, axis, 0), x)
    targets, updates = checked(at, indices, x.shape[axis]), views.fitted(updates, indices.shape)
    extra = changed([a - b for a, b in zip(x.shape, indices.shape, strict=True)], axis, 0)
    targets = ops.pad(targets, [0] * x.rank, extra, -1)  # which matches no place
    updates = ops.pad(updates, [0] * x.rank, extra)
    x, targets, updates = (views.move_axis(each, axis, 0) for each in (x, targets, updates))
    return views.move_axis(_scatter(x, targets, updates, reduction), 0, axis)


def _scatter(x: Node, targets: Node, updates: Node, reduction: str) -> Node:
    """Along the first axis. Each place looks through all the targets, so none has two writers."""
    places = ops.positions((1, *x.shape), 1)
    hits = ops.equal(reshape(targets, (targets.shape[0], 1, *targets.shape[1:])), places)
    if one_of("reduction", reduction, "none", *_SCATTERS) == "none":
        last = ops.reduced("largest", ops.where(hits, ops.positions(hits.shape, 0), -1), [0])
        last = reshape(last, last.shape[1:])
        if updates.size == 0:
            return x
        chosen = ops.gather(updates, x.shape, [ops.maximum(last, 0), *range(1, x.rank)])
        return ops.where(ops.less(last, 0), x, chosen)
    neutral = {"add": 0, "mul": 1}.get(reduction, x)
    each = ops.where(hits, reshape(updates, (updates.shape[0], 1, *updates.shape[1:])), neutral)
    return _COMBINE[reduction](x, reshape(ops.reduced(_SCATTERS[reduction], each, [0]), x.shape))


@converts("TensorScatter")
def update_cache(
    at: Site,
    cache: Node,
    update: Node,
    starts: Node | None = None,
    axis: int = -2,
    mode: str = "linear",
) -> Node:
    axis = axis_in(axis, cache.rank)
    extent, count = cache.shape[axis], update.shape[axis]
    update = views.fitted(update, changed(cache.shape, axis, count))
    at.require_positive(count, "its update is empty")
    at.require_positive(extent - count + 1, "its update is longer than its cache")
    start = views.along(starts, 0, cache.rank) if starts else ops.scalar(0, "int64")
    index = ops.subtract(ops.positions(cache.shape, axis), start)
    if one_of("mode", mode, "linear", "circular") == "circular":
        index = folded_index(index, extent, "wrap")
    else:
        outside = ops.either(ops.less(start, 0), ops.less(extent - count, start))
        at.guard(_any(outside), "its update does not lie within its cache")
    valid = folded_index(index, count, "edge")
    moved = ops.gather(update, cache.shape, [valid if n == axis else n for n in range(cache.rank)])
    return ops.where(ops.equal(index, valid), moved, cache)


@converts("com.microsoft.GatherBlockQuantized")
def gather_blocks(
    at: Site,
    table: Node,
    indices: Node,
    scales: Node,
    zero_points: Node | None = None,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Node:
    """Only the gathered rows are dequantized. A table of uint8 may hold two values in a byte."""
    axis, blocked = axis_in(gather_axis, table.rank), axis_in(quantize_axis, table.rank)
    if axis == blocked or blocked != table.rank - 1 or bits not in (4, 8) or block_size < 1:
        raise ValueError("it must have 4 or 8 bits, in blocks along the rows that it gathers")
    valid = checked(at, indices, table.shape[axis])

    def rows(x: Node) -> Node:
        found = ops.take(views.fitted(x, (*table.shape[:-1], x.shape[-1])), axis, valid)
        return nibbles(found) if bits == 4 and x.dtype == "uint8" and not is_narrow(x) else found

    values = rows(table)
    owners = ops.divide(ops.positions([values.shape[-1]], 0), block_size)

    def spread(factors: Node) -> Node:
        found = rows(factors)
        return ops.take(found, found.rank - 1, checked(at, owners, found.shape[-1]))

    middle = ops.constant(0 if is_narrow(table) else 1 << (bits - 1), table.dtype)
    return dequantize(values, spread(scales), spread(zero_points) if zero_points else middle)


@converts("OneHot")
def one_hot(indices: Node, depth: Node, values: Node, axis: int = -1) -> Node:
    axis, count = axis_in(axis, indices.rank + 1), whole_number(depth)
    spread = reshape(ops.cast(indices, "int64"), (*indices.shape[:axis], 1, *indices.shape[axis:]))
    wanted = ops.where(ops.less(spread, 0), ops.add(spread, count), spread)
    hot = ops.equal(wanted, ops.positions(changed(spread.shape, axis, count), axis))
    values = reshape(values, (2,))
    return ops.where(hot, cut(values, 0, 1, 1), cut(values, 0, 0, 1))
