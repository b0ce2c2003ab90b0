"""The activations of emll_activation, on float32.

Each is within 2^-21 * max(1, |exact value|) of the exact value, and NaN passes through. They need
no libm: the polynomials are our own minimax fits.
"""

import math

from tvm import te
from tvm.ir import Expr

from emll_tvm.kernels.compute.arithmetic import (
    SHOVE,
    between,
    maximum,
    minimum,
    polynomial,
    real,
    rounded,
    whole_power_of_two,
)

# 2^x from -0.5 to 0.5, within 1e-7 of its value. Coefficients begin with the lowest power.
_POWER_OF_TWO = (1, 0.693147, 0.24022242, 0.055507336, 0.009671517, 0.0013264739)
# The base 2 logarithm of the chance that a standard normal value is above t, for t up to 6. The
# fit keeps t times that chance within 1e-7.
_LOG_TAIL = (-1, -1.1511471, -0.45891568, -0.05323821, 0.007977481, -0.00073988107, 2.9925146e-05)
_FARTHEST = 87  # e^87 and e^-87 are still normal floats


def gelu(x: Expr) -> Expr:
    """x times the chance that a standard normal value is below x: the form with erf."""
    t = minimum(te.abs(x), real(6))
    return maximum(x, real(0)) - t * _power_of_two(polynomial(t, _LOG_TAIL))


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
    shoved = rounded(rounded(x) + real(SHOVE))
    fraction = rounded(x) - rounded(shoved - real(SHOVE))
    return polynomial(fraction, _POWER_OF_TWO) * whole_power_of_two(shoved)
