"""Prints the constants of emll_tvm/kernels/compute/functions.py, each fit with its error."""

from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np
from scipy.special import erf, erfc

Curve = Callable[[np.ndarray], np.ndarray]
LN2 = np.log(2)
PI = Fraction("3.14159265358979323846264338327950288")


def fit(
    name: str,
    curve: Curve,
    ends: tuple[float, float],
    degree: int,
    fixed: Sequence[float] = (),
    weight: Curve = np.ones_like,
    dtype: type = np.float32,
) -> None:
    """Minimizes the largest weighted relative error. `fixed` gives the first coefficients.

    It rounds one coefficient at a time, so that the later ones can make up for the rounding.
    """
    x = np.interp(np.cos(np.linspace(0.001, np.pi - 0.001, 1000)), (-1, 1), ends)
    terms = np.vander(x, degree + 1, increasing=True) * (weight(x) / curve(x))[:, None]
    known = list(fixed)
    while len(known) <= degree:
        rest = weight(x) - terms[:, : len(known)] @ known
        known.append(dtype(minimax(terms[:, len(known) :], rest)[0]))
    error = np.abs(terms @ known - weight(x)).max()
    print(f"{name} = ({', '.join(map(str, known))})  # {error:.1e}")


def minimax(terms: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Lawson's method repeats least squares, with more weight where the error was large."""
    weights = np.ones_like(wanted)
    for _ in range(200):
        solution = np.linalg.lstsq(terms * weights[:, None], wanted * weights)[0]
        weights *= np.sqrt(np.abs(terms @ solution - wanted)) + 1e-30
        weights /= weights.max()
    return solution


def odd(function: Curve) -> Curve:
    """function(x) / x, in terms of the square of x."""
    return lambda square: function(np.sqrt(square)) / np.sqrt(square)


def pieces(value: Fraction, count: int, largest: int) -> tuple[float, ...]:
    """Floats that add up to `value`. All but the last have a significand of at most `largest`."""
    if count == 1:
        return (float(np.float32(float(value))),)
    scale = max(2**k for k in range(99) if abs(round(value * 2**k)) <= largest)
    first = Fraction(round(value * scale), scale)
    return (float(first), *pieces(value - first, count - 1, largest))


def erf_sensitivity(x: np.ndarray) -> np.ndarray:
    """How much of the relative error of log(erfc(x)) reaches erf(x)."""
    return -np.log(erfc(x)) * erfc(x) / erf(x)


if __name__ == "__main__":
    fit("_EXP", np.exp, (-0.3467, 0.3467), 5, [1])
    fit("_EXP2_LESS_ONE", lambda x: np.expm1(x * LN2) / x, (-0.5, 0.5), 5)
    fit("_LOG_ERFC", lambda x: np.log2(erfc(x)) / x, (0, 4), 7, weight=erf_sensitivity)
    fit("_LOG", lambda x: np.log1p(x) / x, (0.5**0.5 - 1, 2**0.5 - 1), 8, [1])
    fit("_LOG_TO_TWO", lambda x: np.log1p(x) / x, (0, 1), 9, [1])
    fit("_SIN", odd(np.sin), (0, 0.81**2), 3, [1])
    fit("_COS", lambda square: np.cos(np.sqrt(square)), (0, 0.81**2), 3, [1])
    fit("_ASIN", odd(np.arcsin), (0, 0.25), 5, [1])
    fit("_ATAN", odd(np.arctan), (0, 1), 8, [1])
    fit("_SINH", odd(np.sinh), (0, 1), 3, [1])
    fit("_WIDE_LOG2", odd(lambda x: 2 * np.arctanh(x) / LN2), (0, 0.1716**2), 4, dtype=float)
    fit("_WIDE_EXP2", np.exp2, (-0.5, 0.5), 6, [1], dtype=float)
    print("_LN2 =", pieces(Fraction(LN2), 2, 2**16))
    print("_QUARTER_TURN =", pieces(PI / 2, 6, 201))
