"""Elementary functions of one float32, without branches or calls of libm.

Each argument should be a variable, since it is used several times. A result defines names, so it
may stand in only one place. `let` serves both needs.

NaN passes through. Infinities, and arguments outside a domain, give what C gives. Results below
2^-125 may be 0, and ARMv7's NEON takes a subnormal argument for 0. The sine and the tangent of -0
may be +0.

TVM simplifies floats as if they were exact and never NaN. It turns (x + c) - c into x unless the
sum has a name, x != x into false, and `not x < y` into x >= y. So no condition here is negated.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tvm import te, tirx
from tvm.ir import Expr
from tvm.tirx import Select

from emll_tvm.kernels.compute.arithmetic import (
    SHOVE,
    Names,
    between,
    let,
    maximum,
    minimum,
    polynomial,
    real,
    signed,
    square_root,
    unsigned,
    whole_power_of_two,
    with_sign_of,
)

LARGEST_ANGLE = 2**17  # beyond it sin, cos and tan lose accuracy, but sin and cos stay within 1


class ErrorBound(NamedTuple):
    """A bound from sampling, with and without FMA, in units in the exact result's last place."""

    ulps: float
    grows: bool = False  # whether the bound is multiplied by max(1, |x|)


ERRORS = {
    "exp": ErrorBound(2.5),
    "exp_of_negative": ErrorBound(3, grows=True),
    "log": ErrorBound(1.5),
    "power": ErrorBound(0.6),
    "erf": ErrorBound(3.5),
    "sigmoid": ErrorBound(4),
    "softplus": ErrorBound(3.5),
    "sin": ErrorBound(4),
    "cos": ErrorBound(4),
    "tan": ErrorBound(7),
    "asin": ErrorBound(3),
    "acos": ErrorBound(1.5),
    "atan": ErrorBound(2.5),
    "sinh": ErrorBound(3),
    "cosh": ErrorBound(3),
    "tanh": ErrorBound(4),
    "asinh": ErrorBound(3),
    "acosh": ErrorBound(3),
    "atanh": ErrorBound(3.5),
    "floor": ErrorBound(0),
    "ceil": ErrorBound(0),
    "nearest": ErrorBound(0),
}

# scripts/fit_polynomials.py prints these constants, and gives the range of each polynomial.
# fmt: off
_EXP = (1, 0.9999997, 0.49999148, 0.1666765, 0.041898157, 0.008289485)
_EXP2_LESS_ONE = (0.6931472, 0.24022649, 0.055503674, 0.00961831, 0.0013387384, 0.00015382539)
_LOG_ERFC = (-1.627907, -0.9184447, -0.14832157, 0.02785221, -0.00026511136, -0.0018281669,
             0.00055735366, -5.9753827e-05)
_LOG = (1, -0.4999999, 0.33333948, -0.25001782, 0.19962151, -0.16570109, 0.14916925, -0.1430936,
        0.087394305)
_LOG_TO_TWO = (1, -0.4999993, 0.33330464, -0.24958019, 0.19692102, -0.1534488, 0.10661128,
               -0.05745723, 0.020086242, -0.0032904686)
_SIN = (1, -0.16666652, 0.008332011, -0.00019495051)
_COS = (1, -0.4999986, 0.041654285, -0.0013572369)
_ASIN = (1, 0.16666752, 0.074953094, 0.045469154, 0.024184743, 0.042158388)
_ATAN = (1, -0.33333153, 0.19993769, -0.14211024, 0.10665893, -0.075519934, 0.043209426,
         -0.01636652, 0.0029203598)
_SINH = (1, 0.16666716, 0.0083302725, 0.00020373087)
_WIDE_LOG2 = (2.8853900817900975, 0.9617966733246007, 0.5770835885455764, 0.41167248995514544,
              0.34073457418086994)
_WIDE_EXP2 = (1, 0.6931472028554311, 0.2402264791361193, 0.05550332470334063, 0.00961843735761663,
              0.0013398874734297322, 0.0001535336256006786)
_LN2 = (0.693145751953125, 1.428606765330187e-06)
_QUARTER_TURN = (1.5703125, 0.000484466552734375, -6.407499313354492e-07, 9.89530235528946e-10,
                 2.5579538487363607e-12, 5.390302953474238e-15)
# fmt: on
_LOG2_E = 1 / math.log(2)
_HUGE = 2.0**30  # beside it, 1 is negligible


def exp(x: Expr) -> Expr:
    return _exp(between(x, real(-87.5), real(89)), _LN2, doublings=1)


def exp_of_negative(x: Expr) -> Expr:
    """For x up to 0. Its error grows with |x|, but no faster than that from rounding x itself."""
    return _exp(maximum(x, real(-88)), [math.log(2)])


def log(x: Expr) -> Expr:
    name = Names()
    exponent, mantissa = _exponent_and_mantissa(name, x)
    fraction = name(mantissa - real(1))
    small = _times_polynomial(fraction, fraction, _LOG) + exponent * real(_LN2[1])
    return name.around(_at_ends_of_log(x, exponent * real(_LN2[0]) + name(small)))


def power(x: Expr, y: Expr) -> Expr:
    """As C's powf. A result that a float32 can hold, such as 10^2, is exact."""
    name = Names()
    base = name(te.abs(x))
    size = name(_power_of_positive(base, y))
    odd = tirx.EQ(let(y * real(0.5), _distance_to_whole), real(0.5))
    result = Select(odd, with_sign_of(x, size), size)
    undefined = tirx.all(x < real(0), x > real(-math.inf), _distance_to_whole(y) > real(0))
    endless = tirx.all(tirx.EQ(base, real(1)), tirx.EQ(te.abs(y), real(math.inf)))
    one = tirx.any(tirx.EQ(x, real(1)), tirx.EQ(y, real(0)), endless)
    return name.around(Select(one, real(1), Select(undefined, real(math.nan), result)))


def erf(x: Expr) -> Expr:
    """1 - erfc, from the logarithm of erfc. One polynomial then serves near 0 and far from it."""
    name = Names()
    size = name(minimum(te.abs(x), real(4)))
    negated = let(size * polynomial(size, _LOG_ERFC), _exp2_less_one)
    return name.around(with_sign_of(x, negated))


def sigmoid(x: Expr) -> Expr:
    return real(1) / (real(1) + let(-x, exp))


def softplus(x: Expr) -> Expr:
    name = Names()
    small = name(_exp(maximum(-te.abs(x), real(-88)), _LN2))
    excess = _times_polynomial(small, small, _LOG_TO_TWO)
    return name.around(Select(x > real(0), x, real(0)) + name(excess))


def sin(x: Expr) -> Expr:
    name = Names()
    return name.around(_turned(*_quarter_turns(name, x)))


def cos(x: Expr) -> Expr:
    name = Names()
    turns, sine, cosine = _quarter_turns(name, x)
    return name.around(_turned(name(turns + _bits(1)), sine, cosine))


def tan(x: Expr) -> Expr:
    name = Names()
    turns, sine, cosine = _quarter_turns(name, x)
    return name.around(Select(_even(turns), sine, -cosine) / Select(_even(turns), cosine, sine))


def asin(x: Expr) -> Expr:
    name = Names()
    steep, angle = _reduced_asin(name, x)
    return name.around(with_sign_of(x, Select(steep, real(math.pi / 2) - angle * real(2), angle)))


def acos(x: Expr) -> Expr:
    name = Names()
    steep, angle = _reduced_asin(name, x)
    angle = name(with_sign_of(x, angle))
    near_end = Select(x < real(0), real(math.pi), real(0)) + angle * real(2)
    return name.around(Select(steep, near_end, real(math.pi / 2) - angle))


def atan(x: Expr) -> Expr:
    name = Names()
    size = name(te.abs(x))
    angle = name(_odd_polynomial(name(Select(size > real(1), real(1) / size, size)), _ATAN))
    return name.around(with_sign_of(x, Select(size > real(1), real(math.pi / 2) - angle, angle)))


def sinh(x: Expr) -> Expr:
    name = Names()
    size = name(te.abs(x))
    half = name(_half_exp(size))
    result = Select(size < real(1), _odd_polynomial(size, _SINH), half - real(0.25) / half)
    return name.around(with_sign_of(x, result))


def cosh(x: Expr) -> Expr:
    return let(_half_exp(te.abs(x)), lambda half: half + real(0.25) / half)


def tanh(x: Expr) -> Expr:
    name = Names()
    less_one = name(let(minimum(te.abs(x), real(10)) * real(-2 * _LOG2_E), _exp2_less_one))
    return name.around(with_sign_of(x, less_one / (less_one + real(2))))


def asinh(x: Expr) -> Expr:
    name = Names()
    size = name(te.abs(x))
    square = name(size * size)
    excess = square / (square_root(square + real(1)) + real(1))
    return name.around(with_sign_of(x, _log_of_sum(size, excess)))


def acosh(x: Expr) -> Expr:
    result = let(x - real(1), lambda t: _log_of_sum(t, square_root(t * t + t * real(2))))
    return Select(x < real(1), real(math.nan), result)


def atanh(x: Expr) -> Expr:
    ratio = let(te.abs(x), lambda size: size * real(2) / (real(1) - size))
    return with_sign_of(x, let(let(ratio, _log_of_one_plus), lambda twice: twice * real(0.5)))


def nearest(x: Expr) -> Expr:
    """The nearest whole number, with ties to even."""
    name = Names()
    size = name(te.abs(x))
    all_whole = real(2**23)  # from here on, floats have no fraction
    whole = name(size + all_whole) - all_whole
    return name.around(with_sign_of(x, Select(size < all_whole, whole, size)))


def floor(x: Expr) -> Expr:
    name = Names()
    whole = name(nearest(x))
    # This compares bits, since ARMv7 would take a subnormal x for 0. The two signs are the same.
    flip = name(signed(x) >> 31)
    return name.around(Select(signed(whole) ^ flip > signed(x) ^ flip, whole - real(1), whole))


def ceil(x: Expr) -> Expr:
    return let(let(-x, floor), lambda whole: -whole)


def _exp(x: Expr, ln2: Sequence[float], doublings: int = 0, factor: float = 1) -> Expr:
    """factor * e^x, as a whole power of two times a polynomial. The caller clamps x.

    The polynomial takes over some `doublings` from that power, which would overflow too early.
    """
    name = Names()
    x = name(x)
    shove = real(SHOVE - doublings)
    shoved = name(x * real(_LOG2_E) + shove)
    rest = name(_less_multiple(x, name(shoved - shove), ln2))
    coefficients = [factor * 2**doublings * coefficient for coefficient in _EXP]
    return name.around(polynomial(rest, coefficients) * whole_power_of_two(shoved))


def _half_exp(x: Expr) -> Expr:
    """For x from 0. It is finite a little further than e^x is."""
    return _exp(minimum(x, real(89.5)), _LN2, doublings=2, factor=0.5)


def _exp2_less_one(x: Expr) -> Expr:
    """2^x - 1, for x from -126 to 0, with a small relative error near 0 too."""
    name = Names()
    shoved = name(x + real(SHOVE))
    fraction = name(x - name(shoved - real(SHOVE)))
    scale = name(whole_power_of_two(shoved))
    small = name(fraction * polynomial(fraction, _EXP2_LESS_ONE))
    return name.around(small * scale + name(scale - real(1)))


def _exponent_and_mantissa(name: Names, x: Expr) -> tuple[Expr, Expr]:
    """Of a positive, finite x. The mantissa is within a factor of sqrt(2) of 1."""
    subnormal = x < real(2.0**-126)
    bits = name(unsigned(Select(subnormal, x * real(2**23), x)))
    exponent = name(signed(bits - _bits(0x3F3504F3)) >> 23)  # the bits of sqrt(1/2)
    mantissa = tirx.reinterpret("float32", bits - (unsigned(exponent) << _bits(23)))
    return name(exponent.astype("float32") - Select(subnormal, real(23), real(0))), name(mantissa)


def _at_ends_of_log(x: Expr, inside: Expr) -> Expr:
    """`inside` for a positive, finite x, and otherwise the logarithm of x."""
    below = Select(tirx.EQ(x, real(0)), real(-math.inf), real(math.nan))
    return Select(x > real(0), Select(x < real(math.inf), inside, x), below)


def _log_of_one_plus(x: Expr) -> Expr:
    name = Names()
    total = name(x + real(1))
    lost = name(x - name(total - real(1))) / total  # by rounding the sum; NaN if that is infinite
    return name.around(log(total) + Select(x < real(_HUGE), lost, real(0)))


def _log_of_sum(x: Expr, y: Expr) -> Expr:
    """log(1 + x + y), where y approaches x as both grow. A huge y may have overflowed."""
    huge = x > real(_HUGE)
    result = let(Select(huge, x, x + y), _log_of_one_plus)
    return result + Select(huge, real(math.log(2)), real(0))


def _power_of_positive(x: Expr, y: Expr) -> Expr:
    """2^(y * log2(x)) in float64, since y magnifies the error of the logarithm."""

    def double(value: float) -> Expr:
        return tirx.const(float(value), "float64")

    name = Names()
    exponent, mantissa = _exponent_and_mantissa(name, x)
    mantissa = name(mantissa.astype("float64"))
    ratio = name((mantissa - double(1)) / (mantissa + double(1)))
    log2 = ratio * polynomial(name(ratio * ratio), _WIDE_LOG2)
    log2 = name(log2 + _at_ends_of_log(x, exponent).astype("float64"))
    t = name(log2 * y.astype("float64"))
    t = name(Select(t > double(200), double(200), Select(t < double(-200), double(-200), t)))
    shove = double(1.5 * 2**52 + 1023)  # as SHOVE is for float32
    shoved = name(t + shove)
    scale = tirx.reinterpret("uint64", shoved) << tirx.const(52, "uint64")
    result = polynomial(name(t - name(shoved - shove)), _WIDE_EXP2)
    return name.around((result * tirx.reinterpret("float64", scale)).astype("float32"))


def _distance_to_whole(x: Expr) -> Expr:
    return te.abs(nearest(x) - x)


def _quarter_turns(name: Names, x: Expr) -> tuple[Expr, Expr, Expr]:
    """The low bits of the number of quarter turns in x, and the sine and cosine of the rest."""
    shove = real(1.5 * 2**23)
    shoved = name(x * real(2 / math.pi) + shove)
    rest = _less_multiple(x, name(shoved - shove), _QUARTER_TURN)
    rest = name(between(rest, real(-0.81), real(0.81)))  # it changes only angles that are too large
    cosine = polynomial(name(rest * rest), _COS)
    return name(unsigned(shoved)), name(_odd_polynomial(rest, _SIN)), name(cosine)


def _turned(turns: Expr, sine: Expr, cosine: Expr) -> Expr:
    """The sine of an angle after some more quarter turns."""
    sign = (turns & _bits(2)) << _bits(30)
    return tirx.reinterpret("float32", unsigned(Select(_even(turns), sine, cosine)) ^ sign)


def _reduced_asin(name: Names, x: Expr) -> tuple[Expr, Expr]:
    """Whether |x| is above 1/2, and then acos(|x|) / 2, or otherwise asin(|x|)."""
    size = name(te.abs(x))
    steep = size > real(0.5)
    sine = name(Select(steep, square_root(real(0.5) - size * real(0.5)), size))
    return steep, name(_odd_polynomial(sine, _ASIN))


def _less_multiple(x: Expr, count: Expr, pieces: Sequence[float]) -> Expr:
    """x - count * sum(pieces). Every piece but the last is so short that its product is exact."""
    for piece in pieces:
        x = count * real(-piece) + x
    return x


def _odd_polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    return let(x * x, lambda square: _times_polynomial(x, square, coefficients))


def _times_polynomial(x: Expr, t: Expr, coefficients: Sequence[float]) -> Expr:
    """x times a polynomial in t that begins with 1. Adding x last makes the error smaller."""
    return x * t * polynomial(t, coefficients[1:]) + x


def _even(x: Expr) -> Expr:
    return tirx.EQ(x & _bits(1), _bits(0))


def _bits(value: int) -> Expr:
    return tirx.const(value, "uint32")
