"""The activations of emll_activation, on float32.

Each is within 2^-21 * max(1, |exact value|) of the exact value, and NaN passes through. They need
no libm: the polynomials are our own minimax fits.
"""

import math
from collections.abc import Sequence

from tvm import te, tirx
from tvm.ir import Expr

from emll_tvm.kernels.compute.arithmetic import between, maximum, minimum, real, rounded

# 2^x from -0.5 to 0.5, within 1e-7 of its value. Coefficients begin with the lowest power.
_POWER_OF_TWO = (1, 0.693147, 0.24022242, 0.055507336, 0.009671517, 0.0013264739)
# The base 2 logarithm of the chance that a standard normal value is above t, for t up to 6. The
# fit keeps t times that chance within 1e-7.
_LOG_TAIL = (-1, -1.1511471, -0.45891568, -0.05323821, 0.007977481, -0.00073988107, 2.9925146e-05)
_FARTHEST = 87  # e^87 and e^-87 are still normal floats


def gelu(x: Expr) -> Expr:
    """x times the chance that a standard normal value is below x: the form with erf."""
    t = minimum(te.abs(x), real(6))
    return maximum(x, real(0)) - t * _power_of_two(_polynomial(t, _LOG_TAIL))


def silu(x: Expr) -> Expr:
    return maximum(x, real(-_FARTHEST)) / (real(1) + _exp_of_minus(x))


def sigmoid(x: Expr) -> Expr:
    return real(1) / (real(1) + _exp_of_minus(x))


def hard_swish(x: Expr) -> Expr:
    x = maximum(x, real(-3))
    return x * minimum((x + real(3)) * real(1 / 6), real(1))


def _exp_of_minus(x: Expr) -> Expr:
    return _power_of_two(between(x, real(-_FARTHEST), real(_FARTHEST)) * real(-1 / math.log(2)))


def _power_of_two(x: Expr) -> Expr:
    """For x from -126 to 126."""
    # Adding this rounds x to a whole number, whose low bits are then a float's exponent field.
    shove = real(1.5 * 2**23 + 127)
    shoved = rounded(rounded(x) + shove)
    whole_power = tirx.reinterpret("uint32", shoved) << tirx.const(23, "uint32")
    fraction = rounded(x) - rounded(shoved - shove)
    return _polynomial(fraction, _POWER_OF_TWO) * tirx.reinterpret("float32", whole_power)


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    total = real(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + real(coefficient)
    return total
