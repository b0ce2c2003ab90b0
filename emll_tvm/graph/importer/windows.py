"""The sliding windows of convolutions and pools."""

from collections.abc import Sequence
from dataclasses import dataclass

from emll_tvm.graph.importer.registry import Site, one_of
from emll_tvm.graph.ir import ops, views
from emll_tvm.graph.ir.nodes import Node, Shape, Walk
from emll_tvm.graph.ir.ops import Value
from emll_tvm.spec.sizes import Size, ceil_div, highest, larger, smaller

PADDINGS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True)
class SlidingAxis:
    kernel: Size
    stride: int
    dilation: int
    before: Size
    after: Size
    count: Size  # of the windows

    @property
    def reach(self) -> Size:
        """The padded elements up to the end of the last window, which may overhang the padding."""
        return (self.count - 1) * self.stride + (self.kernel - 1) * self.dilation + 1


def per_axis(name: str, given: Sequence[int], count: int, default: int) -> Sequence[int]:
    """The default is also the lowest value."""
    if given and (len(given) != count or min(given) < default):
        raise ValueError(f"its {name} are {list(given)}")
    return given or [default] * count


def sliding_axes(
    at: Site,
    x: Node,
    kernel_shape: Sequence[Size],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> list[SlidingAxis]:
    """For x[batch, channel, ...], from ONNX's attributes."""
    rank = x.rank - 2
    if len(kernel_shape) != rank or rank < 1 or min(map(highest, kernel_shape)) < 1:
        raise ValueError(f"the window {views.shown(kernel_shape)} does not suit {rank} axes")
    strides = per_axis("strides", strides, rank, 1)
    dilations = per_axis("dilations", dilations, rank, 1)
    mode = one_of("auto_pad", auto_pad or "NOTSET", *PADDINGS)
    pads = per_axis("pads", pads if mode == "NOTSET" else (), 2 * rank, 0)
    axes = []
    for n, extent in enumerate(x.shape[2:]):
        kernel, stride = kernel_shape[n], strides[n]
        span = (kernel - 1) * dilations[n] + 1
        before: Size = pads[n]
        after: Size = pads[rank + n]
        if mode.startswith("SAME"):
            needed = larger((ceil_div(extent, stride) - 1) * stride + span - extent, 0)
            before = (needed + (mode == "SAME_LOWER")) // 2
            after = needed - before
        count = (extent + before + after - span) // stride + 1
        if ceil_mode:  # A last window that would start in the padding is dropped.
            count = ceil_div(extent + before + after - span, stride) + 1
            count = smaller(count, larger(ceil_div(extent + before, stride), count - 1))
        at.require_positive(count, "its input is smaller than its window")
        axes.append(SlidingAxis(kernel, stride, dilations[n], before, after, count))
    return axes


def windows_of(pixels: Node, axes: Sequence[SlidingAxis], padding: Value) -> Node:
    """From [batch, ..., channel] to [batch, each window..., within it..., channel].

    It is a view of the padded input, and takes no memory of its own.
    """
    pairs = zip(axes, pixels.shape[1:-1], strict=True)
    after = [max(highest(axis.reach - axis.before - extent), 0) for axis, extent in pairs]
    before = [axis.before for axis in axes]
    padded = ops.pad(views.dense(pixels), [0, *before, 0], [0, *after, 0], padding)
    shape: Shape = (*(axis.count for axis in axes), *(axis.kernel for axis in axes))
    walks = [Walk(n, axis.stride) for n, axis in enumerate(axes, 1)]
    walks += [Walk(n, axis.dilation) for n, axis in enumerate(axes, 1)]
    return views.restride(
        padded,
        (pixels.shape[0], *shape, pixels.shape[-1]),
        [Walk(0, 1), *walks, Walk(pixels.rank - 1, 1)],
        (0,) * pixels.rank,
    )
