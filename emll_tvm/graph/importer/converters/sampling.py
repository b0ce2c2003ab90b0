"""GridSample, which reads an image at places that are data."""

from functools import reduce
from itertools import product
from typing import NamedTuple

from emll_tvm.graph.importer.converters.layout import folded_index
from emll_tvm.graph.importer.converters.resize import cubic_weight, linear_weight
from emll_tvm.graph.importer.registry import Site, converts, one_of
from emll_tvm.graph.ir import ops, views
from emll_tvm.graph.ir.nodes import Node
from emll_tvm.graph.ir.ops import add, function, multiply, subtract
from emll_tvm.spec.sizes import Size

_CUBIC_A = -0.75


class _Tap(NamedTuple):
    pixel: Node
    weight: Node


@converts("GridSample")
def grid_sample(
    at: Site,
    x: Node,
    grid: Node,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Node:
    mode = one_of("mode", mode.removeprefix("bi"), "nearest", "linear", "cubic")
    one_of("padding_mode", padding_mode, "zeros", "border", "reflection")
    if not 3 <= x.rank == grid.rank <= 5:
        raise ValueError("its image and its grid must both have 3, 4 or 5 axes")
    grid = views.fitted(grid, (x.shape[0], *grid.shape[1:-1], x.rank - 2))
    axes = []
    for n, extent in enumerate(x.shape[2:]):
        at.require_positive(extent, "its image is empty")
        share = add(views.cut(grid, -1, x.rank - 3 - n, 1), 1)  # the grid has the last axis first
        doubled = subtract(multiply(share, extent), 1)
        place = multiply(multiply(share, extent - 1) if align_corners else doubled, 0.5)
        taps = _taps(place, mode)
        axes.append([_within(tap, extent, padding_mode, bool(align_corners)) for tap in taps])
    pixels, shape = views.move_axis(x, 1, -1), (*grid.shape[:-1], x.shape[1])
    terms = []
    for corner in product(*axes):
        values = ops.gather(pixels, shape, [0, *(tap.pixel for tap in corner), x.rank - 1])
        terms.append(multiply(values, reduce(multiply, (tap.weight for tap in corner))))
    return views.move_axis(ops.summed(terms), -1, 1)


def _taps(place: Node, mode: str) -> list[_Tap]:
    if mode == "nearest":
        return [_Tap(ops.cast(function("nearest", place), "int32"), ops.scalar(1, place.dtype))]
    taps = []
    for n in range(-1, 3) if mode == "cubic" else range(2):
        whole = add(function("floor", place), n)
        distance = ops.apply("absolute", subtract(whole, place))
        weight = cubic_weight(distance, _CUBIC_A) if mode == "cubic" else linear_weight(distance)
        taps.append(_Tap(ops.cast(whole, "int32"), weight))
    return taps


def _within(tap: _Tap, extent: Size, padding: str, aligned: bool) -> _Tap:
    if padding == "reflection":
        mode = "reflect" if aligned else "symmetric"
        return _Tap(folded_index(tap.pixel, extent, mode), tap.weight)
    index = folded_index(tap.pixel, extent, "edge")
    if padding == "border":
        return _Tap(index, tap.weight)
    return _Tap(index, ops.where(ops.equal(index, tap.pixel), tap.weight, 0))
