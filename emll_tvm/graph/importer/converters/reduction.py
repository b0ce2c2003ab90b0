"""Reductions, and what is made of them: positions of extremes, running sums and ranking."""

from collections.abc import Callable, Sequence
from functools import partial

from emll_tvm.graph.importer.registry import (
    CONVERTERS,
    Numbers,
    Site,
    axes_in,
    axis_in,
    converts,
    sizes_in,
    whole_number,
)
from emll_tvm.graph.ir import ops, views
from emll_tvm.graph.ir.nodes import Node
from emll_tvm.graph.ir.ops import function, reduced
from emll_tvm.graph.ir.views import changed, reshape
from emll_tvm.spec.sizes import Size, highest

LONGEST_PAIRED = 1 << 15  # CumSum and TopK look at every pair of elements on their axis


def _log_sum_exp(x: Node, axes: Sequence[int]) -> Node:
    top = reduced("largest", x, axes)
    top = ops.where(ops.less(ops.apply("absolute", top), float("inf")), top, 0)
    total = reduced("sum", function("exp", ops.subtract(x, top)), axes)
    return ops.add(function("log", total), top)


_REDUCTIONS: dict[str, Callable[[Node, Sequence[int]], Node]] = {
    "Sum": partial(reduced, "sum"),
    "Prod": partial(reduced, "product"),
    "Max": partial(reduced, "largest"),
    "Min": partial(reduced, "smallest"),
    "Mean": ops.mean,
    "L1": lambda x, axes: reduced("sum", ops.apply("absolute", x), axes),
    "L2": lambda x, axes: function("sqrt", reduced("sum", ops.multiply(x, x), axes)),
    "SumSquare": lambda x, axes: reduced("sum", ops.multiply(x, x), axes),
    "LogSum": lambda x, axes: function("log", reduced("sum", x, axes)),
    "LogSumExp": _log_sum_exp,
}


def _reduce(
    kind: str, x: Node, axes: Numbers = (), keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Node:
    chosen = axes_in(axes, x.rank) or ([] if noop_with_empty_axes else list(range(x.rank)))
    return _dropping(_REDUCTIONS[kind](x, chosen), [] if keepdims else chosen)


def _dropping(x: Node, axes: Sequence[int]) -> Node:
    return reshape(x, [n for axis, n in enumerate(x.shape) if axis not in axes])


def position_of(kind: str, x: Node, axis: int, last: bool = False) -> Node:
    """Of the largest or the smallest element, or of a NaN."""
    found = ops.equal(x, reduced(kind, x, [axis]))
    found = ops.either(found, ops.apply("isnan", x, dtype="bool")) if x.is_float else found
    index = ops.where(found, ops.positions(x.shape, axis, "int32"), 0 if last else 2**31 - 1)
    return ops.cast(reduced("largest" if last else "smallest", index, [axis]), "int64")


def _arg_extreme(
    kind: str, x: Node, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Node:
    axis = axis_in(axis, x.rank)
    if x.shape[axis] == 0:
        raise ValueError("its axis is empty")
    return _dropping(position_of(kind, x, axis, bool(select_last_index)), [axis] * (not keepdims))


CONVERTERS |= {f"Reduce{kind}": partial(_reduce, kind) for kind in _REDUCTIONS}
CONVERTERS["ArgMax"] = partial(_arg_extreme, "largest")
CONVERTERS["ArgMin"] = partial(_arg_extreme, "smallest")


def _pairs(x: Node, axis: int) -> tuple[Node, Node, Node]:
    """x as [..., 1, j], with the positions i and j of the last two axes."""
    extent: Size = x.shape[axis]
    if highest(extent) > LONGEST_PAIRED:
        raise ValueError(f"its axis may have at most {LONGEST_PAIRED} elements")
    last = views.move_axis(x, axis, -1)
    i, j = (ops.positions((extent, extent), n, "int32") for n in (0, 1))
    return reshape(last, (*last.shape[:-1], 1, extent)), i, j


def _over_pairs(x: Node, kind: str = "sum") -> Node:
    return reshape(reduced(kind, x, [-1]), x.shape[:-1])


def _running(kind: str, x: Node, axis: Node, exclusive: int = 0, reverse: int = 0) -> Node:
    along = axis_in(whole_number(axis), x.rank)
    others, i, j = _pairs(x, along)
    counts = (ops.less if exclusive else ops.at_most)(*((i, j) if reverse else (j, i)))
    terms = ops.where(counts, others, int(kind == "product"))
    return views.move_axis(_over_pairs(terms, kind), -1, along)


CONVERTERS |= {"CumSum": partial(_running, "sum"), "CumProd": partial(_running, "product")}


@converts("TopK")
def top_k(
    at: Site, x: Node, k: Node | int, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Node, Node]:
    """An element's rank is the number of those that come before it."""
    axis = axis_in(axis, x.rank)
    (count,) = sizes_in(ops.scalar(k, "int64"))
    at.require_positive(x.shape[axis] - count + 1, "it asks for more elements than there are")
    keys = ops.where(ops.apply("isnan", x, dtype="bool"), float("inf"), x) if x.is_float else x
    others, i, j = _pairs(keys, axis)
    own = views.move_axis(others, -1, -2)
    ahead = ops.less(own, others) if largest else ops.less(others, own)
    ahead = ops.either(ahead, ops.both(ops.equal(own, others), ops.less(j, i)))
    ranks = reshape(_over_pairs(ops.cast(ahead, "int32")), others.shape)
    chosen = _over_pairs(ops.where(ops.equal(ranks, ops.positions((count, 1), 0, "int32")), j, 0))
    indices = views.move_axis(ops.cast(chosen, "int64"), -1, axis)
    follows = [indices if n == axis else n for n in range(x.rank)]
    return ops.gather(x, changed(x.shape, axis, count), follows), indices
