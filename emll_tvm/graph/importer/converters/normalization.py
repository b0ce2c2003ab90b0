"""Softmax and the normalizations. Their statistics are float32, whatever the model's type."""

from collections.abc import Callable, Sequence
from functools import partial

from emll_tvm.graph.importer.converters.elementwise import log_of_one_plus
from emll_tvm.graph.importer.converters.reduction import position_of
from emll_tvm.graph.importer.registry import CONVERTERS, Site, axis_in, converts
from emll_tvm.graph.ir import ops, views
from emll_tvm.graph.ir.nodes import Node, Walk
from emll_tvm.graph.ir.ops import add, divide, function, multiply, reduced, subtract
from emll_tvm.graph.ir.views import along, reshape
from emll_tvm.spec.sizes import product


def softmax(x: Node, axis: int) -> Node:
    powers = function("exp_of_negative", subtract(x, reduced("largest", x, [axis])))
    return multiply(powers, divide(1, reduced("sum", powers, [axis])))


def _log_softmax(x: Node, axis: int) -> Node:
    """The largest element's power is 1. It stays out of the sum, where it would drown the rest."""
    shifted = subtract(x, reduced("largest", x, [axis]))
    is_top = ops.equal(shifted, 0)
    below = reduced("sum", ops.where(is_top, 0, function("exp_of_negative", shifted)), [axis])
    ties = subtract(reduced("sum", ops.cast(is_top, x.dtype), [axis]), 1)
    return subtract(shifted, log_of_one_plus(add(below, ties)))


def _hardmax(x: Node, axis: int) -> Node:
    is_first = ops.equal(position_of("largest", x, axis), ops.positions(x.shape, axis))
    return ops.cast(is_first, x.dtype)


def on_rows(of: Callable[[Node, int], Node], opset: int, x: Node, axis: int | None) -> Node:
    """Before opset 13, a row is all the axes from `axis` on."""
    axis = axis_in((1 if opset < 13 else -1) if axis is None else axis, x.rank)
    if opset >= 13:
        return of(x, axis)
    return reshape(of(reshape(x, (*x.shape[:axis], product(x.shape[axis:]))), axis), x.shape)


def _row_function(
    of: Callable[[Node, int], Node], at: Site, x: Node, axis: int | None = None
) -> Node:
    return on_rows(of, at.opset, x, axis)


for _name, _of in {"Softmax": softmax, "LogSoftmax": _log_softmax, "Hardmax": _hardmax}.items():
    CONVERTERS[_name] = partial(_row_function, _of)


def _inverse_root(x: Node, axes: Sequence[int], epsilon: float) -> Node:
    return divide(1, function("sqrt", add(ops.mean(multiply(x, x), axes), epsilon)))


def _standardized(x: Node, axes: Sequence[int], epsilon: float) -> tuple[Node, Node, Node]:
    """Also gives the mean, and the inverse of the standard deviation."""
    mean = ops.mean(x, axes)
    centred = subtract(x, mean)
    inverse = _inverse_root(centred, axes, epsilon)
    return multiply(centred, inverse), mean, inverse


def _by_channel(x: Node, scale: Node, bias: Node) -> Node:
    return add(multiply(x, along(scale, 1, x.rank)), along(bias, 1, x.rank))


@converts("LayerNormalization")
def layer_norm(
    x: Node,
    scale: Node,
    bias: Node | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Node, Node, Node]:
    y, mean, inverse = _standardized(x, range(axis_in(axis, x.rank), x.rank), epsilon)
    y = multiply(y, scale)
    return add(y, bias) if bias else y, mean, inverse


@converts("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(
    x: Node, scale: Node, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Node:
    inverse = _inverse_root(x, range(axis_in(axis, x.rank), x.rank), epsilon)
    return multiply(multiply(x, inverse), scale)


@converts("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    x: Node,
    skip: Node,
    scale: Node,
    shift: Node | None = None,
    bias: Node | None = None,
    epsilon: float = 1e-12,
) -> tuple[Node, ...]:
    total = add(add(x, bias) if bias else x, skip)
    return *layer_norm(total, scale, shift, epsilon=epsilon), total


@converts("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    x: Node, skip: Node, scale: Node, bias: Node | None = None, epsilon: float = 1e-12
) -> tuple[Node, ...]:
    total = add(add(x, bias) if bias else x, skip)
    inverse = _inverse_root(total, [-1], epsilon)
    no_mean = ops.filled(inverse.shape, 0, x.dtype)
    return multiply(multiply(total, inverse), scale), no_mean, inverse, total


@converts("InstanceNormalization")
def instance_norm(x: Node, scale: Node, bias: Node, epsilon: float = 1e-5) -> Node:
    return _by_channel(_standardized(x, range(2, x.rank), epsilon)[0], scale, bias)


@converts("GroupNormalization")
def group_norm(
    x: Node, scale: Node, bias: Node, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Node:
    """Before opset 21, the scale and the bias have a value for each group."""
    pixels = views.move_axis(x, 1, -1)
    groups = reshape(pixels, (*pixels.shape[:-1], num_groups, x.shape[1] // num_groups))
    y, _, _ = _standardized(groups, [*range(1, x.rank - 1), x.rank], epsilon)
    scale, bias = (reshape(each, (num_groups, each.size // num_groups)) for each in (scale, bias))
    return views.move_axis(reshape(add(multiply(y, scale), bias), pixels.shape), -1, 1)


@converts("BatchNormalization")
def batch_norm(
    x: Node,
    scale: Node,
    bias: Node,
    mean: Node,
    variance: Node,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Node:
    if training_mode:
        raise ValueError("it is set for training")
    factor = divide(scale, function("sqrt", add(variance, epsilon)))
    channels = x if x.rank > 1 else reshape(x, (x.size, 1))
    return reshape(_by_channel(channels, factor, subtract(bias, multiply(mean, factor))), x.shape)


@converts("LpNormalization")
def lp_norm(x: Node, axis: int = -1, p: int = 2) -> Node:
    if p not in (1, 2):
        raise ValueError(f"p is {p}, and can be 1 or 2")
    terms = ops.apply("absolute", x) if p == 1 else multiply(x, x)
    total = reduced("sum", terms, [axis_in(axis, x.rank)])
    norm = total if p == 1 else function("sqrt", total)
    return divide(x, ops.where(ops.equal(norm, 0), 1, norm))


@converts("LRN")
def local_response_norm(
    x: Node, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1
) -> Node:
    if size < 1:
        raise ValueError(f"its size is {size}")
    pixels = views.move_axis(x, 1, -1)
    squares = ops.pad_axis(multiply(pixels, pixels), -1, (size - 1) // 2, size // 2)
    walks = [Walk(axis, 1) for axis in (*range(x.rank), x.rank - 1)]
    windows = views.restride(squares, (*pixels.shape[:-1], size, x.shape[1]), walks, (0,) * x.rank)
    nearby = reshape(reduced("sum", windows, [-2]), pixels.shape)
    damping = function("power", add(multiply(nearby, alpha / size), bias), -beta)
    return views.move_axis(multiply(pixels, damping), -1, 1)
