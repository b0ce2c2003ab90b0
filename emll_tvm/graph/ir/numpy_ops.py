"""The element-wise operations and the reductions in numpy. kernels/compute/ has them in TVM."""

import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from emll_tvm.spec import sizes
from emll_tvm.spec.types import Array, extremes_of


def _erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), np.float64)


def _divide(x: Array, y: Array) -> Any:
    """Integers round towards 0, and give 0 for a divisor of 0."""
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


def _shift(function: np.ufunc) -> Callable[[Array, Array], Any]:
    return lambda x, y: function(x, np.where(y < 0, 8 * y.itemsize, y).astype(y.dtype))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "copy": lambda x: x,
    "cast": lambda x: x,
    "flip": lambda x: x.view(np.uint8) ^ np.uint8(128),
    "divide": _divide,
    "remainder": np.fmod,
    "at_most": np.less_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shift_left": _shift(np.left_shift),
    "shift_right": _shift(np.right_shift),
    "nearest": np.rint,
    "exp_of_negative": np.exp,
    "erf": _erf,
    "gelu": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "dequantize": lambda x, scale, zero: (x.astype(np.int32) - zero).astype(np.float32) * scale,
}


def applied(name: str, inputs: Sequence[Array], dtype: str) -> Array:
    """An operation that is not listed above has numpy's name and meaning."""
    if name == "quantize":
        steps = np.nan_to_num(np.rint(inputs[0])) + inputs[1].astype(np.float32)
        return np.asarray(np.clip(steps, *extremes_of(dtype))).astype(dtype)
    function = _FUNCTIONS.get(name) or getattr(np, name)
    return np.asarray(function(*inputs)).astype(dtype, copy=False)


def _extreme(function: np.ufunc, end: int) -> Callable[[Array, tuple[int, ...]], Array]:
    def reduce(x: Array, axes: tuple[int, ...]) -> Array:
        start = extremes_of(x.dtype.name)[end]
        return np.asarray(function.reduce(x, axes, keepdims=True, initial=start))

    return reduce


REDUCERS: dict[str, Callable[[Array, tuple[int, ...]], Array]] = {
    "sum": lambda x, axes: x.sum(axes, keepdims=True),
    "product": lambda x, axes: x.prod(axes, keepdims=True),
    "largest": _extreme(np.maximum, 0),
    "smallest": _extreme(np.minimum, 1),
}


def _undecided(what: str) -> ValueError:
    return ValueError(f"a shape depends on {what}, which varies over the ranges that were given")


def _holds(test: Callable[[int, int], bool]) -> Callable[[Any, Any], bool]:
    def compare(x: Any, y: Any) -> bool:
        low, high = sizes.bounds(x - y)
        outcomes = {test(gap, 0) for gap in (low, high, min(max(0, low), high))}
        if len(outcomes) > 1:
            raise _undecided(f"how {x} compares with {y}")
        return outcomes.pop()

    return compare


def _truncated(x: Any) -> Any:
    return -sizes.rounded_down(-x) if sizes.highest(x) < 0 else sizes.rounded_down(x)


def _quotient(x: Any, y: Any) -> Any:
    return -(-x // y) if sizes.highest(x) < 0 else x // y


_OF_SIZES: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "absolute": lambda x: sizes.larger(x, -x),
    "maximum": sizes.larger,
    "minimum": sizes.smaller,
    "less": _holds(operator.lt),
    "at_most": _holds(operator.le),
    "equal": _holds(operator.eq),
    "where": lambda condition, x, y: x if condition else y,
    "floor": sizes.rounded_down,
    "ceil": lambda x: -sizes.rounded_down(-x),
    "remainder": lambda x, y: x - _quotient(x, y) * y,
}


def applied_to_sizes(name: str, inputs: Sequence[Array], dtype: str) -> Array:
    """Exporters also compute shapes in floats, which are exact fractions here."""
    function, to_floats = _OF_SIZES.get(name), dtype.startswith("float")
    if name == "cast" and dtype != "bool":
        function = (lambda x: x) if to_floats else _truncated
    elif name == "divide" and not (to_floats and inputs[1].dtype == object):
        function = (lambda x, y: x * Fraction(1, y)) if to_floats else _quotient
    if not function:
        raise _undecided(f"the {name} of a size")
    exact = np.frompyfunc(lambda x: Fraction(x) if isinstance(x, float) else x, 1, 1)
    operands = [exact(x.astype(object)) for x in inputs]
    return np.asarray(np.frompyfunc(function, len(inputs), 1)(*operands), object)
