"""Pools: reductions over sliding windows."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from emll_tvm.graph.importer.registry import CONVERTERS, Site, converts
from emll_tvm.graph.importer.windows import SlidingAxis, sliding_axes, windows_of
from emll_tvm.graph.ir import ops, quantized, views
from emll_tvm.graph.ir.nodes import Node
from emll_tvm.graph.ir.views import move_axis, reshape
from emll_tvm.spec.sizes import Size, product
from emll_tvm.spec.types import extremes_of

CONVERTERS |= {
    "GlobalAveragePool": lambda x: ops.mean(x, range(2, x.rank)),
    "GlobalMaxPool": lambda x: ops.reduced("largest", x, range(2, x.rank)),
}


def _pooled(kind: str, windows: Node) -> Node:
    """The result is channels-first."""
    rank = windows.rank // 2 - 1
    pooled = ops.reduced(kind, windows, range(1 + rank, 1 + 2 * rank))
    return move_axis(reshape(pooled, (*windows.shape[: 1 + rank], windows.shape[-1])), -1, 1)


@converts("MaxPool")
def max_pool(at: Site, x: Node, storage_order: int = 0, **window: Any) -> list[Node]:
    axes = sliding_axes(at, x, **window)

    def windows(y: Node) -> Node:
        return windows_of(move_axis(y, 1, -1), axes, extremes_of(y.dtype)[0])

    known = quantized.as_quantized(x)
    if known and known.is_per_tensor:  # its scale is positive, so it keeps the order
        largest = quantized.dequantize(_pooled("largest", windows(known.values)), *known[1:])
    else:
        largest = quantized.stored_as(_pooled("largest", windows(quantized.signed(x))), x.dtype)
    if at.outputs == 1:
        return [largest]
    order = [0, 1, *range(2, x.rank)[:: -1 if storage_order else 1]]
    numbers = reshape(ops.positions([x.size], 0), [x.shape[axis] for axis in order])
    numbers = windows_of(move_axis(views.transpose(numbers, order), 1, -1), axes, 2**62)
    within = range(1 + len(axes), 1 + 2 * len(axes))
    found = ops.equal(windows(x), ops.reduced("largest", windows(x), within))
    return [largest, _pooled("smallest", ops.where(found, numbers, 2**62))]


@converts("AveragePool")
def average_pool(at: Site, x: Node, count_include_pad: int = 0, **window: Any) -> Node:
    axes = sliding_axes(at, x, **window)
    for axis, extent in zip(axes, x.shape[2:], strict=True):
        if count_include_pad and axis.dilation > 1:
            # ONNX's tests count what overhangs the padding here, and ONNX Runtime does not.
            room = axis.before + extent + axis.after - axis.reach
            at.require_positive(room + 1, "a dilated window that counts padding overhangs it")
    counts = [_counted(axis, x.shape[n], count_include_pad) for n, axis in enumerate(axes, 2)]
    count = reduce(ops.multiply, (views.along(each, n, x.rank) for n, each in enumerate(counts, 2)))
    total = _pooled("sum", windows_of(move_axis(x, 1, -1), axes, 0))
    return ops.divide(total, ops.cast(quantized.compact(count), x.dtype))


def whole_window_mean(at: Site, x: Node, **window: Any) -> Node:
    """Even what overhangs the padding counts."""
    axes = sliding_axes(at, x, **window)
    total = _pooled("sum", windows_of(move_axis(x, 1, -1), axes, 0))
    return ops.divide(total, product(axis.kernel for axis in axes))


def _counted(axis: SlidingAxis, extent: Size, with_padding: int) -> Node:
    """The elements in each window. What overhangs the padding never counts."""
    grid: Sequence[Size] = (axis.count, axis.kernel)
    starts = ops.multiply(ops.positions(grid, 0), axis.stride)
    places = ops.add(starts, ops.multiply(ops.positions(grid, 1), axis.dilation))
    low, high = (0, axis.after) if with_padding else (axis.before, 0)
    inside = ops.both(ops.at_most(low, places), ops.less(places, axis.before + extent + high))
    return ops.reduced("sum", ops.cast(inside, "int32"), [1])


def _powers(x: Node, p: int) -> Node:
    return ops.multiply(x, x) if p == 2 else ops.function("power", ops.apply("absolute", x), p)


def _root(x: Node, p: int) -> Node:
    return ops.function("sqrt", x) if p == 2 else ops.function("power", x, 1 / p)


@converts("LpPool")
def lp_pool(at: Site, x: Node, p: int = 2, **window: Any) -> Node:
    windows = windows_of(move_axis(_powers(x, p), 1, -1), sliding_axes(at, x, **window), 0)
    return _root(_pooled("sum", windows), p)


@converts("GlobalLpPool")
def global_lp_pool(x: Node, p: int = 2) -> Node:
    return _root(ops.reduced("sum", _powers(x, p), range(2, x.rank)), p)
