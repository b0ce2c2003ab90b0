"""Resizing, one axis at a time. Coordinates are float32, as in ONNX Runtime."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from emll_tvm.graph.importer.registry import (
    Numbers,
    Site,
    axes_in,
    converts,
    one_of,
    sizes_in,
    whole_numbers,
)
from emll_tvm.graph.ir import ops, views
from emll_tvm.graph.ir.evaluation import value_of
from emll_tvm.graph.ir.nodes import Node
from emll_tvm.graph.ir.ops import add, divide, function, multiply, subtract, where
from emll_tvm.graph.ir.views import along, changed, cut, reshape
from emll_tvm.spec.sizes import Size, highest, rounded_down

_TRANSFORMS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"]
_TRANSFORMS += ["asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"]
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
_WIDEST_RADIUS = 64  # each tap becomes nodes of its own


@dataclass(frozen=True)
class _Method:
    """Its fields are the attributes of Resize."""

    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    antialias: int = 0
    extrapolation_value: float = 0


@converts("Upsample")
def upsample(at: Site, x: Node, scales: Node, mode: str = "nearest") -> Node:
    method = _Method(mode, "asymmetric", "as_in_opset_10")
    return _resize(at, x, None, scales, None, range(x.rank), "stretch", method)


@converts("Resize")
def resize(
    at: Site,
    x: Node,
    roi: Node | None = None,
    scales: Node | None = None,
    sizes: Node | None = None,
    axes: Numbers = (),
    keep_aspect_ratio_policy: str = "stretch",
    **attributes: Any,
) -> Node:
    if at.opset < 11 and roi:
        return upsample(at, x, roi, **attributes)
    method = _Method(**attributes)
    one_of("nearest_mode", method.nearest_mode, *_ROUNDINGS)
    axes = axes or range(x.rank)
    return _resize(at, x, roi, scales, sizes, axes, keep_aspect_ratio_policy, method)


def _resize(
    at: Site,
    x: Node,
    roi: Node | None,
    scales: Node | None,
    sizes: Node | None,
    axes: Numbers,
    policy: str,
    method: _Method,
) -> Node:
    one_of("mode", method.mode, "nearest", "linear", "bilinear", "cubic")
    transform = one_of("transformation", method.coordinate_transformation_mode, *_TRANSFORMS)
    chosen, dtype = axes_in(axes, x.rank), x.dtype
    targets = _targets([x.shape[axis] for axis in chosen], scales, sizes, policy)
    x = x if method.mode == "nearest" or x.is_float else ops.cast(x, "float32")
    for n, (axis, (length, scale)) in enumerate(zip(chosen, targets, strict=True)):
        crop = None
        if transform == "tf_crop_and_resize" and roi and roi.size != 0:
            ends = ops.cast(reshape(roi, (2 * len(chosen),)), "float32")
            crop = [cut(ends, 0, end, 1) for end in (n, n + len(chosen))]
        same = length == x.shape[axis] and (not scale.is_constant or value_of(scale).item() == 1)
        if crop or not same:
            at.require_positive(x.shape[axis], "its input is empty")
            places = _places(x.shape[axis], length, scale, transform, crop)
            x = _resample(x, axis, places, scale, method)
    return x if x.dtype == dtype else ops.cast(x, dtype)


def _targets(
    extents: list[Size], scales: Node | None, sizes: Node | None, policy: str
) -> list[tuple[Size, Node]]:
    """Each axis's new length, and its scale."""
    if sizes and sizes.size != 0:
        lengths = sizes_in(sizes)
        if one_of("policy", policy, "stretch", "not_larger", "not_smaller") == "stretch":
            pairs = zip(lengths, extents, strict=True)
            return [(new, _ratio(new, old)) for new, old in pairs]
        fixed = whole_numbers(ops.size_list(extents))
        ratios = [new / old for new, old in zip(whole_numbers(sizes), fixed, strict=True)]
        ratio = min(ratios) if policy == "not_larger" else max(ratios)
        return [(int(ratio * old + 0.5), ops.constant(ratio, "float32")) for old in fixed]
    if not scales or not scales.is_constant or not (value_of(scales) > 0).all():
        raise ValueError("it needs sizes, or scales that are constant and above 0")
    return [
        (_times(old, scale), ops.constant(scale, "float32"))
        for old, scale in zip(extents, value_of(scales), strict=True)
    ]


def _ratio(new: Size, old: Size) -> Node:
    if old and (times := new // old) * old == new:
        return ops.scalar(times, "float32")
    return divide(ops.scalar(new, "float32"), old)


def _times(extent: Size, scale: np.float32) -> Size:
    if isinstance(extent, int):
        return int(np.float32(extent) * scale)
    # The nearest simple fraction is what the exporter meant, and what float32 rounds back to.
    exact: Any = Fraction(float(scale)).limit_denominator(1 << 12)
    return rounded_down(extent * exact)


def _places(old: Size, new: Size, scale: Node, transform: str, crop: list[Node] | None) -> Node:
    """Where each new element lies among the old."""
    i = ops.cast(ops.positions([new], 0), "float32")
    last, steps = (ops.scalar(n - 1, "float32") for n in (old, new))
    if crop:
        low, high = (multiply(end, last) for end in crop)
        inside = add(divide(multiply(i, subtract(high, low)), steps), low)
        return where(ops.less(0, steps), inside, multiply(add(low, high), 0.5))
    if transform in ("align_corners", "tf_crop_and_resize"):
        return divide(multiply(i, last), ops.maximum(steps, 1))
    if transform in ("asymmetric", "tf_half_pixel_for_nn"):
        return divide(add(i, 0 if transform == "asymmetric" else 0.5), scale)
    centred = subtract(divide(add(i, 0.5), scale), 0.5)
    if transform == "half_pixel_symmetric":
        return add(centred, multiply(subtract(old, divide(new, scale)), 0.5))
    return where(ops.less(0, steps), centred, 0) if transform == "pytorch_half_pixel" else centred


def _resample(x: Node, axis: int, places: Node, scale: Node, method: _Method) -> Node:
    last = x.shape[axis] - 1

    def at(whole: Node) -> Node:
        # As integers, so that even NaN stays within the tensor.
        return ops.take(x, axis, ops.clip(ops.cast(whole, "int32"), 0, last))

    def is_inside(place: Node) -> Node:
        return ops.both(ops.at_most(0, place), ops.at_most(place, last))

    if method.mode == "nearest":
        rounding = method.nearest_mode
        if rounding == "as_in_opset_10":
            rounding = "ceil" if value_of(scale).item() < 1 else "floor"
        result = _repeated(x, axis, places.size, scale, method) or at(_rounded(places, rounding))
    else:
        shrink = min(float(value_of(scale).item()), 1) if method.antialias else 1
        radius = math.ceil((2 if method.mode == "cubic" else 1) / shrink)
        if radius > _WIDEST_RADIUS:
            raise ValueError(f"with antialias it would blend over {2 * _WIDEST_RADIUS} elements")
        taps = [add(function("floor", places), n) for n in range(1 - radius, radius + 1)]
        distances = (multiply(ops.apply("absolute", subtract(tap, places)), shrink) for tap in taps)
        weights = [_weight(distance, method) for distance in distances]
        if method.exclude_outside:
            weights = [where(is_inside(tap), w, 0) for tap, w in zip(taps, weights, strict=True)]
        if method.exclude_outside or shrink < 1:
            total = ops.summed(weights)
            weights = [divide(w, total) for w in weights]
        spread = (ops.cast(along(w, axis, x.rank), x.dtype) for w in weights)
        result = ops.summed([multiply(at(tap), w) for tap, w in zip(taps, spread, strict=True)])
    if method.coordinate_transformation_mode != "tf_crop_and_resize":
        return result
    return where(along(is_inside(places), axis, x.rank), result, method.extrapolation_value)


def _rounded(places: Node, rounding: str) -> Node:
    if rounding in ("floor", "ceil"):
        return function(rounding, places)
    up = rounding == "round_prefer_ceil"
    return function("floor" if up else "ceil", add(places, 0.5 if up else -0.5))


def _repeated(x: Node, axis: int, length: Size, scale: Node, method: _Method) -> Node | None:
    """A view, if each element only comes a whole number of times."""
    times = float(value_of(scale).item()) if scale.is_constant else 0.5
    floors = method.nearest_mode in ("floor", "as_in_opset_10")
    plain = {"asymmetric": floors, "half_pixel": method.nearest_mode.startswith("round")}
    if times % 1 or not plain.get(method.coordinate_transformation_mode) or highest(length) < 1:
        return None
    if order := views.order_of(x):
        moved = _repeated(x.inputs[0], order[axis], length, scale, method)
        return moved and views.transpose(moved, order)
    split = (*x.shape[: axis + 1], 1, *x.shape[axis + 1 :])
    spread = views.broadcast(reshape(x, split), changed(split, axis + 1, int(times)))
    return reshape(spread, changed(x.shape, axis, length))


def _weight(distance: Node, method: _Method) -> Node:
    cubic = method.mode == "cubic"
    return cubic_weight(distance, method.cubic_coeff_a) if cubic else linear_weight(distance)


def linear_weight(distance: Node) -> Node:
    return ops.maximum(subtract(1, distance), 0)


def cubic_weight(distance: Node, a: float) -> Node:
    d = ops.minimum(distance, 2)
    near = add(multiply(multiply(subtract(multiply(d, a + 2), a + 3), d), d), 1)
    far = multiply(subtract(multiply(add(multiply(subtract(d, 5), d), 8), d), 4), a)
    return where(ops.at_most(d, 1), near, far)
