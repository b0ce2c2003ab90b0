"""Arithmetic, comparisons, casts and activations."""

import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from emll_tvm.graph.importer.files import dtype_of
from emll_tvm.graph.importer.registry import CONVERTERS, converts, one_of
from emll_tvm.graph.ir import ops, views
from emll_tvm.graph.ir.evaluation import value_of
from emll_tvm.graph.ir.nodes import Node
from emll_tvm.graph.ir.ops import Value, add, apply, divide, function, multiply, subtract, where

_MOST_MULTIPLIED = 8  # a whole exponent up to this becomes products

_FUNCTIONS = "Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Sigmoid Sin Sinh"
for _name in (*_FUNCTIONS.split(), "Softplus", "Sqrt", "Tan", "Tanh"):
    CONVERTERS[_name] = partial(function, _name.lower())

CONVERTERS |= {
    "Abs": lambda x: apply("absolute", x),
    "Neg": lambda x: apply("negative", x),
    "Round": lambda x: function("nearest", x),
    "Reciprocal": lambda x: divide(1, x),
    "Add": add,
    "Sub": subtract,
    "Mul": multiply,
    "Div": divide,
    "Sum": lambda *xs: ops.summed(xs),
    "Mean": lambda *xs: divide(ops.summed(xs), len(xs)),
    "Max": lambda *xs: reduce(ops.maximum, xs),
    "Min": lambda *xs: reduce(ops.minimum, xs),
    "Equal": ops.equal,
    "Less": ops.less,
    "LessOrEqual": ops.at_most,
    "Greater": lambda x, y: ops.less(y, x),
    "GreaterOrEqual": lambda x, y: ops.at_most(y, x),
    "IsNaN": lambda x: apply("isnan", x, dtype="bool"),
    "Where": where,
    **dict.fromkeys(("And", "BitwiseAnd"), ops.both),
    **dict.fromkeys(("Or", "BitwiseOr"), ops.either),
    **dict.fromkeys(("Xor", "BitwiseXor"), partial(ops.binary, "xor")),
    **dict.fromkeys(("Not", "BitwiseNot"), lambda x: apply("not", x)),
    "Relu": lambda x: ops.maximum(x, 0),
    "Softsign": lambda x: divide(x, add(apply("absolute", x), 1)),
    "Mish": lambda x: multiply(x, function("tanh", function("softplus", x))),
}


@converts("Cast")
def cast(x: Node, to: int, saturate: int = 1, round_mode: str = "up") -> Node:
    """The last two concern only 8-bit floats."""
    return ops.cast(x, dtype_of(to))


@converts("CastLike")
def cast_like(x: Node, like: Node, saturate: int = 1, round_mode: str = "up") -> Node:
    return ops.cast(x, like.dtype)


@converts("Clip")
def clip(x: Node, min: Value | None = None, max: Value | None = None) -> Node:
    x = x if min is None else ops.maximum(x, min)
    return x if max is None else ops.minimum(x, max)


@converts("Sign")
def sign(x: Node) -> Node:
    below = x if x.dtype.startswith("u") else where(ops.less(x, 0), -1, x)
    return where(ops.less(0, x), 1, below)


@converts("IsInf")
def is_infinite(x: Node, detect_negative: int = 1, detect_positive: int = 1) -> Node:
    low = -math.inf if detect_negative else math.nan
    high = math.inf if detect_positive else math.nan
    return ops.either(ops.equal(x, low), ops.equal(x, high))


@converts("Mod")
def modulo(x: Node, y: Node, fmod: int = 0) -> Node:
    """Without `fmod`, the result has the divisor's sign."""
    rest = ops.binary("remainder", x, y)
    if fmod or x.dtype.startswith("u"):
        return rest
    opposed = ops.binary("xor", ops.less(rest, 0), ops.less(y, 0))
    return where(ops.both(opposed, apply("not", ops.equal(rest, 0))), add(rest, y), rest)


@converts("BitShift")
def bit_shift(x: Node, y: Node, direction: str) -> Node:
    return ops.binary(f"shift_{one_of('direction', direction, 'LEFT', 'RIGHT').lower()}", x, y)


@converts("Pow")
def power(x: Node, y: Node) -> Node:
    exponent = float(value_of(y).item()) if y.is_constant and y.size == 1 else math.nan
    x = views.with_rank(x, max(x.rank, y.rank))
    if exponent in range(1, _MOST_MULTIPLIED + 1):
        return reduce(multiply, [x] * int(exponent))
    if x.is_float and exponent in (-1, 0.5, -0.5):
        root = x if exponent == -1 else function("sqrt", x)
        return root if exponent > 0 else divide(1, root)
    if x.is_float:
        return function("power", x, ops.cast(y, x.dtype))
    if y.is_float:
        if not (x.is_constant and y.is_constant):
            raise ValueError("an integer base needs an integer exponent")
        return ops.cast(function("power", ops.cast(x, "float64"), ops.cast(y, "float64")), x.dtype)
    return _whole_power(x, y)


def _whole_power(x: Node, y: Node) -> Node:
    """By squaring. From an exponent of 64 on, only the bases -1, 0 and 1 do not overflow."""
    beyond = ops.either(ops.less(y, 0), ops.less(63, y))
    bits = ops.cast(where(beyond, add(ops.both(y, 1), 2), y), x.dtype)
    result, square = ops.scalar(1, x.dtype), x
    for bit in range(6):
        result = where(ops.equal(ops.both(bits, 1 << bit), 0), result, multiply(result, square))
        square = multiply(square, square)
    return where(ops.both(beyond, ops.less(1, apply("absolute", x))), 0, result)


def _polynomial(x: Node, coefficients: Sequence[float]) -> Node:
    """The coefficient of the highest power comes first."""
    result = ops.scalar(coefficients[0], x.dtype)
    for coefficient in coefficients[1:]:
        result = add(multiply(result, x), coefficient)
    return result


@converts("Expm1")
def exp_minus_one(x: Node) -> Node:
    series = multiply(x, _polynomial(x, [1 / math.factorial(n) for n in range(7, 0, -1)]))
    return where(_is_near_zero(x), series, subtract(function("exp", x), 1))


@converts("Log1p")
def log_of_one_plus(x: Node) -> Node:
    """Near 0 it is 2 * atanh(x / (2 + x)), whose series is short."""
    u = divide(x, add(multiply(x, 0.5), 1))
    series = multiply(u, _polynomial(multiply(u, u), [1 / 448, 1 / 80, 1 / 12, 1]))
    return where(_is_near_zero(x), series, function("log", add(x, 1)))


def _is_near_zero(x: Node) -> Node:
    """Whether adding 1 or taking it away would lose more than two bits."""
    return ops.less(apply("absolute", x), 0.25)


@converts("LeakyRelu")
def leaky_relu(x: Node, alpha: float = 0.01) -> Node:
    return prelu(x, ops.scalar(alpha, x.dtype))


@converts("PRelu")
def prelu(x: Node, slope: Node) -> Node:
    return where(ops.less(x, 0), multiply(x, slope), x)


@converts("Elu")
def elu(x: Node, alpha: float = 1) -> Node:
    return where(ops.less(x, 0), multiply(subtract(function("exp", x), 1), alpha), x)


@converts("Selu")
def selu(x: Node, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Node:
    return multiply(elu(x, alpha), gamma)


@converts("HardSigmoid")
def hard_sigmoid(x: Node, alpha: float = 0.2, beta: float = 0.5) -> Node:
    return ops.clip(add(multiply(x, alpha), beta), 0, 1)


@converts("Swish")
def swish(x: Node, alpha: float = 1) -> Node:
    return multiply(x, function("sigmoid", multiply(x, alpha)))


@converts("Gelu", "com.microsoft.Gelu")
def gelu(x: Node, approximate: str = "none") -> Node:
    if one_of("approximate", approximate, "none", "tanh") == "none":
        return function("gelu", x)
    # (1 + tanh(u)) / 2 is sigmoid(2 * u).
    scale = 2 * np.sqrt(2 / np.pi)
    doubled = multiply(x, add(multiply(multiply(x, x), 0.044715 * scale), scale))
    return multiply(x, function("sigmoid", doubled))


CONVERTERS |= {
    "HardSwish": lambda x: multiply(x, hard_sigmoid(x, 1 / 6)),
    "com.microsoft.BiasGelu": lambda x, bias: gelu(add(x, bias)),
    "com.microsoft.FastGelu": lambda x, bias=None: gelu(add(x, bias) if bias else x, "tanh"),
    "com.microsoft.QuickGelu": lambda x, alpha=1.702: swish(x, alpha),
}


@converts("Dropout")
def dropout(
    x: Node, ratio: Value | None = None, training_mode: Node | None = None, seed: int = 0
) -> tuple[Node, Node]:
    rate = ops.scalar(0.5 if ratio is None else ratio, "float32")
    if training_mode and value_of(training_mode).item() and value_of(rate).item():
        raise ValueError("it is set for training, and drops values at random")
    return x, ops.filled(x.shape, True, "bool")
