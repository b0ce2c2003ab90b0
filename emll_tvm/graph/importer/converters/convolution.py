"""Convolutions, as products of a view of the input's windows. They run channels-last."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from emll_tvm.graph.importer.operands import (
    ZeroPoints,
    eight_bit,
    float_operands,
    may_wrap,
    on_axis,
    quantized_on,
    scaled,
)
from emll_tvm.graph.importer.registry import LONGEST_LIST, Site, converts, one_of, whole_numbers
from emll_tvm.graph.importer.windows import (
    PADDINGS,
    SlidingAxis,
    per_axis,
    sliding_axes,
    windows_of,
)
from emll_tvm.graph.ir import ops, views
from emll_tvm.graph.ir.nodes import Node
from emll_tvm.graph.ir.quantized import integer_sums
from emll_tvm.graph.ir.views import along, changed, cut, move_axis, reshape, transpose
from emll_tvm.spec.sizes import Size, ceil_div, larger, product, smaller


def _sums(x: Node, w: Node, axes: Sequence[SlidingAxis], groups: int, zeros: ZeroPoints) -> Node:
    """From x[batch, channel, ...] and w[output, channel in its group, ...], channels-last."""
    rank, (outputs, inputs), kernel = len(axes), w.shape[:2], w.shape[2:]
    if groups < 1 or outputs % groups or x.shape[1] != inputs * groups:
        raise ValueError(
            f"weights {views.shown(w.shape)} in {groups} groups do not suit {x.shape[1]} channels"
        )
    pixels, depthwise = move_axis(x, 1, -1), inputs == 1 and groups > 1
    if depthwise:  # each channel is repeated for each of its outputs
        pixels = reshape(pixels, (*pixels.shape, 1))
        pixels = views.broadcast(pixels, changed(pixels.shape, -1, outputs // groups))
        pixels = reshape(pixels, (*pixels.shape[:-2], outputs))
    a = windows_of(pixels, axes, zeros[0] if zeros else 0)
    columns: tuple[Size, ...] = (outputs,)
    if depthwise:
        b = move_axis(reshape(w, (outputs, *kernel)), 0, -1)
    elif groups == 1:
        b = transpose(w, [*range(2, w.rank), 1, 0])
    else:
        columns = (groups, outputs // groups)
        a = move_axis(reshape(a, (*a.shape[:-1], groups, inputs)), -2, 1 + rank)
        b = transpose(reshape(w, (*columns, inputs, *kernel)), [0, *range(3, 3 + rank), 2, 1])
    summed = rank + (not depthwise)
    if zeros:
        b_zero = reshape(zeros[1], columns if zeros[1].size != 1 else ())
        sums = integer_sums(a, reshape(zeros[0], ()), b, b_zero, summed, depthwise)
    else:
        sums = ops.contract(a, b, summed, depthwise)
    return reshape(sums, (*a.shape[: 1 + rank], outputs))


def _convolved(
    at: Site,
    x: Node,
    w: Node,
    zeros: ZeroPoints,
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    **window: Any,
) -> Node:
    return move_axis(_sums(x, w, sliding_axes(at, x, w.shape[2:], **window), group, zeros), -1, 1)


def _with_bias(
    sums: Callable[[Node, Node, ZeroPoints], Node], x: Node, w: Node, bias: Node | None, axis: int
) -> Node:
    """`axis` is that of w's outputs. A transposed convolution has one group's outputs there."""
    bias = bias and along(bias, 1, x.rank)
    a, b = quantized_on(x), quantized_on(w, axis)
    if a and b and not may_wrap(b, *(n for n in range(w.rank) if n != axis)):
        exact = sums(a.values, b.values, (a.zero_point, b.zero_point))
        scale = reshape(ops.multiply(a.scale, b.scale), (b.scale.size,))
        if scale.size not in (1, exact.shape[1]):
            scale = views.broadcast(scale, (exact.shape[1] // scale.size, scale.size))
        return scaled(exact, along(scale, 1, x.rank), bias)
    float_operands(x, w)
    return ops.add(sums(x, w, None), bias) if bias else sums(x, w, None)


@converts("Conv")
def convolve(at: Site, x: Node, w: Node, bias: Node | None = None, **attributes: Any) -> Node:
    return _with_bias(partial(_convolved, at, **attributes), x, w, bias, 0)


@converts("ConvInteger")
def convolve_integers(
    at: Site,
    x: Node,
    w: Node,
    x_zero_point: Node | None = None,
    w_zero_point: Node | None = None,
    **attributes: Any,
) -> Node:
    (x, x_zero), (w, w_zero) = eight_bit(x, x_zero_point), eight_bit(w, w_zero_point)
    return _convolved(at, x, w, (x_zero, on_axis(w_zero, 0, 1)), **attributes)


@converts("ConvTranspose")
def convolve_transposed(
    at: Site, x: Node, w: Node, bias: Node | None = None, group: int = 1, **attributes: Any
) -> Node:
    sums = partial(_transposed, at, groups=group, **attributes)
    return _with_bias(sums, x, w, bias, 1)


def _transposed(
    at: Site,
    x: Node,
    w: Node,
    zeros: ZeroPoints,
    groups: int,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    kernel_shape: Sequence[int] = (),
    **padding: Any,
) -> Node:
    """With a stride s, the outputs fall into s phases, and each sees every s-th weight.

    So this is one plain convolution that has all the phases as its channels.
    """
    rank, outputs = x.rank - 2, w.shape[1]
    strides = per_axis("strides", strides, rank, 1)
    dilations = per_axis("dilations", dilations, rank, 1)
    kernel = whole_numbers(ops.size_list(w.shape[2:]))
    if w.rank != x.rank or groups < 1 or min(kernel, default=0) < 1:
        raise ValueError(f"weights {views.shown(w.shape)} in {groups} groups do not suit its input")
    spans = [(k - 1) * dilation + 1 for k, dilation in zip(kernel, dilations, strict=True)]
    if max(*spans, *strides) > LONGEST_LIST:
        raise ValueError(f"a stride, or the span of its window, is above {LONGEST_LIST}")
    crops = _crops(x, spans, strides, **padding)
    nothing = views.broadcast(zeros[1], w.shape) if zeros else ops.scalar(0, w.dtype)
    axes = []
    for n, (start, length) in enumerate(crops):
        at.require_positive(length, "it pads away its whole result")
        stride, taps = strides[n], -(-spans[n] // strides[n])
        first = start // stride
        count = ceil_div(start + length, stride) - first
        if isinstance(first, int) and first < taps:
            axes.append(SlidingAxis(taps, 1, 1, taps - 1 - first, 0, count))
            crops[n] = (start - first * stride, length)
        else:
            axes.append(SlidingAxis(taps, 1, 1, taps - 1, 0, count + first))
        # Phase p of the tap t has the weight at (taps - 1 - t) * stride + p, once it is dilated.
        places = [(taps - 1 - t) * stride + p for t in range(taps) for p in range(stride)]
        present = [place % dilations[n] == 0 and place < spans[n] for place in places]
        index = ops.constant([min(place // dilations[n], kernel[n] - 1) for place in places])
        absent = cut(nothing, 2 + n, 0, 1) if zeros else nothing
        is_present = along(ops.constant(present), 2 + n, w.rank)
        w, nothing = ops.where(is_present, ops.take(w, 2 + n, index), absent), absent
    inputs, phases = w.shape[0] // groups, product(strides)
    split = [n for axis, stride in zip(axes, strides, strict=True) for n in (axis.kernel, stride)]
    w = reshape(w, (groups, inputs, outputs, *split))
    w = transpose(w, [0, *range(4, w.rank, 2), 2, 1, *range(3, w.rank, 2)])
    w = reshape(w, (groups * phases * outputs, inputs, *split[::2]))
    if zeros and zeros[1].size != 1:
        zeros = zeros[0], views.broadcast(reshape(zeros[1], (outputs,)), (groups * phases, outputs))
    sums = _sums(x, w, axes, groups, zeros)
    sums = reshape(sums, (*sums.shape[:-1], groups, *strides, outputs))
    pairs = [n for axis in range(1, 1 + rank) for n in (axis, axis + rank + 1)]
    sums = transpose(sums, [0, *pairs, 1 + rank, sums.rank - 1])
    extents = (axis.count * stride for axis, stride in zip(axes, strides, strict=True))
    sums = reshape(sums, (x.shape[0], *extents, groups * outputs))
    for axis, (start, length) in enumerate(crops, 1):
        sums = cut(sums, axis, start, length)
    return move_axis(sums, -1, 1)


def _crops(
    x: Node,
    spans: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
) -> list[tuple[Size, Size]]:
    """On each axis, where the result starts among all the outputs, and its length."""
    rank, mode = len(spans), one_of("auto_pad", auto_pad or "NOTSET", *PADDINGS)
    pads = per_axis("pads", pads if mode == "NOTSET" else (), 2 * rank, 0)
    extras, crops = per_axis("output_padding", output_padding, rank, 0), []
    for n, extent in enumerate(x.shape[2:]):
        whole = (extent - 1) * strides[n] + spans[n] + extras[n]
        start: Size = pads[n]
        length = whole - pads[n] - pads[rank + n]
        if output_shape or mode.startswith("SAME"):
            length = output_shape[n - rank] if output_shape else smaller(extent * strides[n], whole)
            start = (larger(whole - length, 0) + (mode != "SAME_UPPER")) // 2
        crops.append((start, length))
    return crops
