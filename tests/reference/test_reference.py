"""The other tests trust the reference, so it is held to worked examples and to exact arithmetic."""

import math
import struct
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support.roundings import PARTING_CASES

from emll_tvm import Requantize
from emll_tvm.api.requantize import quantize_multiplier
from emll_tvm.reference import rounding
from emll_tvm.reference.gemm import gemm, scaled

HALF = Fraction(1, 2)
int32s, multipliers = st.integers(-(2**31), 2**31 - 1), st.integers(0, 2**31 - 1)
shifts = st.integers(-31, 30)


def ties_up(x):
    return math.floor(x + HALF)


def ties_away(x):
    return ties_up(x) if x >= 0 else -ties_up(-x)


def to_float32(x):
    return struct.unpack("f", struct.pack("f", x))[0]


@pytest.mark.parametrize(
    ("scale", "expected"),
    [
        (0, (0, 0)),
        (0.5, (1073741824, 0)),
        (1, (1073741824, 1)),
        (0.1, (1717986918, -3)),
        (0.0123, (1690499128, -6)),
        (1 - 2**-33, (1073741824, 1)),
        (2**-33, (0, 0)),
        (2**30, (2**31 - 1, 30)),
    ],
)
def test_multipliers_are_those_of_tflite(scale, expected):
    assert quantize_multiplier(np.float64(scale)) == expected


@given(st.floats(2**-32, 2**29))
def test_a_multiplier_is_the_nearest_of_31_bits(scale):
    multiplier, shift = map(int, quantize_multiplier(np.float64(scale)))
    assert 2**30 <= multiplier < 2**31
    assert abs(Fraction(scale) * Fraction(2) ** (31 - shift) - multiplier) <= HALF


@pytest.mark.parametrize(("x", "scale", "double", "single", "through_float"), PARTING_CASES)
def test_where_the_roundings_differ(x, scale, double, single, through_float):
    for name, expected in {"double": double, "single": single, "float": through_float}.items():
        assert scaled(np.int64([x]), Requantize(scale, rounding=name)) == expected, name


@given(int32s, multipliers, shifts)
def test_single_rounding(x, multiplier, shift):
    expected = ties_up(Fraction(x * multiplier, 2 ** (31 - shift)))
    assert rounding.single(np.int64([x]), multiplier, shift) == expected


@given(int32s, multipliers, shifts)
def test_double_rounding(x, multiplier, shift):
    shifted = ((x << max(shift, 0)) + 2**31) % 2**32 - 2**31
    high = ties_up(Fraction(shifted * multiplier, 2**31))
    expected = ties_away(Fraction(high, 2 ** max(-shift, 0)))
    assert rounding.double(np.int64([x]), multiplier, shift) == expected


@given(int32s, st.floats(0, 1, width=32))
def test_float_rounding(x, scale):
    assert rounding.through_float(np.int64([x]), scale) == round(to_float32(to_float32(x) * scale))


def test_float_rounding_adds_the_zero_point_afterwards():
    requantize = Requantize(0.5, zero_point=1, rounding="float")
    found = gemm(np.int8([[1]]), np.int8([[1, 3, 5, -5, -1]]), requantize=requantize)
    assert found.values.tolist() == [[1, 3, 3, -1, 1]]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (None, [[107, 110], [-84, -72]]),
        ("double", [[32, 33], [-6, -4]]),
        ("single", [[32, 33], [-5, -4]]),
    ],
)
def test_a_worked_layer(name, expected):
    weight, x = np.int8([[1, 2, 3], [4, 5, 6]]), np.int8([[7, 8], [9, 10], [11, 12]])
    requantize = name and Requantize([0.25, 0.125], zero_point=5, rounding=name)
    options = {"a_zero_point": 8, "b_zero_point": 1, "bias": [100, -100], "requantize": requantize}
    assert gemm(x.T, weight.T, **options).values.T.tolist() == expected


@given(arrays("uint8", 9), arrays("int8", 9), st.tuples(*[st.integers(-100, 100)] * 6))
def test_an_integer_product(a, b, numbers):
    a_zero, b_zero, alpha, beta, old, bias = numbers
    total = sum((x - a_zero) * (y - b_zero) for x, y in zip(a.tolist(), b.tolist(), strict=True))
    options = {"a_zero_point": a_zero, "b_zero_point": b_zero, "alpha": alpha, "beta": beta}
    found = gemm(
        a[None], b[:, None], out=np.int32([[old]]), bias=[bias], clamp=(0, None), **options
    )
    assert found.values.tolist() == [[max(alpha * total + beta * old + bias, 0)]]
    assert found.tolerance == 0


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-4), ("float16", 0.02)])
def test_the_tolerance_admits_rounding_and_little_more(dtype, error):
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, 20, 20)).astype(dtype)
    expected, rounded = gemm(a, b), (a.astype("f4") @ b.astype("f4")).astype(dtype)
    assert not expected.mismatches(rounded).any()
    for wrong in (error, np.nan, np.inf):
        assert expected.mismatches(rounded + wrong).all()
