"""TFLite's GEMM: worked examples, random calls against numpy, and special values."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from support.products import extents, laid_out
from support.roundings import PARTING_CASES
from support.tflite import BYTES, Matrix, Tflite, factor_options, random_call, verify

ROUNDINGS = ("double", "single", "float")
FLOATS = ("float32",) * 3
OPERANDS = [*product(BYTES, BYTES), ("int8", "int16")]
TYPES = [FLOATS, *((*pair, dst) for pair in OPERANDS for dst in (*BYTES, "int16", "int32"))]
LOWEST, HIGHEST = -(2**31), 2**31 - 1


def scaled(pack, sums, factor, rounding, dtype="int16", **options):
    """The output stage alone, through the bias. 67 rows reach a kernel's body and its tail."""
    bias = np.resize(np.int32(sums), 67)
    operands = np.zeros((67, 1), "i1"), np.zeros((1, 1), "i1")
    options |= factor_options(factor, rounding)
    found = pack.tflite.gemm(*operands, bias=bias, rounding=rounding, dtype=dtype, **options)[:, 0]
    assert_array_equal(found, np.resize(found[: len(sums)], 67))
    return found[: len(sums)].tolist()


def test_quantize_multiplier():
    examples = {
        0: (0, 0),
        0.5: (1073741824, 0),
        1: (1073741824, 1),
        0.1: (1717986918, -3),
        0.0123: (1690499128, -6),
        1 - 2**-33: (1073741824, 1),
        2**-33: (0, 0),
        2**30: (HIGHEST, 30),
    }
    assert {factor: Tflite.quantize_multiplier(factor) for factor in examples} == examples
    found = np.transpose(Tflite.quantize_multiplier(list(examples)))
    assert_array_equal(found, np.int32(list(examples.values())), strict=True)
    for factor in (-1, np.nan, np.inf, 2**31, [0.5, -0.5]):
        with pytest.raises(ValueError, match="factor must be from 0"):
            Tflite.quantize_multiplier(factor)


def test_where_the_roundings_part(pack):
    for x, factor, *expected in PARTING_CASES:
        for dtype, zero_point in (("int16", 0), ("int8", -50), ("uint8", 50)):
            options = {"dtype": dtype, "dst_zero_point": zero_point}
            found = [scaled(pack, [x], factor, how, **options)[0] for how in ROUNDINGS]
            assert found == [value + zero_point for value in expected], (x, factor, dtype)


def test_the_zero_point_is_added_after_rounding_and_never_wraps(pack):
    assert scaled(pack, [1, 3, 5, -5, -1], 0.5, "float", dst_zero_point=1) == [1, 3, 3, -1, 1]
    for how in ROUNDINGS:
        assert scaled(pack, [32767], 1, how, "int8", dst_zero_point=1) == [127]
        assert scaled(pack, [40000, 32767], 1, how, dst_zero_point=-9000) == [31000, 23767]


def test_the_largest_sums_saturate(pack):
    """ruy's assembly gives -32768 for the first."""
    for how, dtype in product(ROUNDINGS, ("int16", "int8")):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        found = scaled(pack, [2**30, HIGHEST, LOWEST], 0.75, how, dtype, dst_zero_point=-1)
        assert found == [high, high, low]


def test_a_left_shift_wraps_in_the_double_rounding_alone(pack):
    found = [scaled(pack, [2**30], 1.5, how) for how in ROUNDINGS]
    assert found == [[-32768], [32767], [32767]]


def test_parameters_belong_to_the_rows(pack):
    lhs = Matrix(np.int8([[1, 2, 3], [4, 5, 6]]), zero_point=1)
    rhs = Matrix(np.int8([[7, 8], [9, 10], [11, 12]]), zero_point=8)
    sums = pack.tflite.gemm(lhs, rhs, bias=[100, -100])
    assert_array_equal(sums, np.int32([[107, 110], [-84, -72]]), strict=True)
    for how, expected in (("double", [[32, 33], [-6, -4]]), ("single", [[32, 33], [-5, -4]])):
        factors = factor_options([0.25, 0.125], how)
        found = pack.tflite.gemm(
            lhs, rhs, bias=[100, -100], dst_zero_point=5, rounding=how, **factors
        )
        assert_array_equal(found, np.int8(expected), strict=True)


@pytest.mark.parametrize("policy", ["never", "always"])
def test_all_eight_orders(pack, policy):
    rng = np.random.default_rng(1)
    kinds = [FLOATS, ("int8",) * 3, ("uint8", "uint8", "int32"), ("int8", "int16", "int16")]
    for types, orders, cols in product(kinds, product("CF", repeat=3), (1, 3, 19)):
        call = random_call(rng, types, (21, 35, cols), orders=orders, policy=policy)
        out = np.empty((21, cols), types[2], orders[2])
        assert verify(pack, *call, out) is out


@settings(max_examples=150)
@given(
    types=st.sampled_from([FLOATS] * 3 + TYPES),
    shape=st.tuples(extents(90), extents(100), extents(20)),
    orders=st.text("CF", min_size=3, max_size=3),
    rounding=st.sampled_from(ROUNDINGS),
    policy=st.sampled_from(["never", "if_large_speedup", "always"]),
    choices=st.tuples(st.booleans(), st.booleans(), st.booleans()),
    seed=st.integers(0, 2**32),
)
def test_random_calls(pack, types, shape, orders, rounding, policy, choices, seed):
    per_row, biased, clamped = choices
    rng = np.random.default_rng(seed)
    lhs, rhs, options = random_call(
        rng, types, shape, orders=orders, rounding=rounding, per_row=per_row, policy=policy
    )
    if not biased:
        del options["bias"]
    if clamped:
        options["clamp"] = (-0.5, 1.25) if types == FLOATS else (3, 100)
    verify(pack, lhs, rhs, options, np.empty(shape[::2], types[2], orders[2]))


def test_vectors_and_arrays_with_gaps(host):
    lhs, rhs = np.arange(12, dtype="f4").reshape(3, 4), np.arange(8, dtype="f4").reshape(4, 2)
    assert_array_equal(host.tflite.gemm(lhs, rhs[:, 1]), lhs @ rhs[:, 1], strict=True)
    assert host.tflite.gemm(lhs, rhs).flags.f_contiguous
    out = laid_out(np.zeros((3, 2), "f4"), "F", 3)
    assert host.tflite.gemm(laid_out(lhs, "C", 1), rhs[::-1], out=out) is out
    assert_array_equal(out, lhs @ rhs[::-1])


def test_the_most_negative_operands_and_zero_points(pack):
    """ruy refuses the second, and gives -262144 for the first on CPUs without dotprod."""
    lowest = np.full((1, 16), -128, "i1")
    assert pack.tflite.gemm(lowest, lowest.T) == 262144
    assert pack.tflite.gemm(Matrix(~lowest, -128), Matrix(~lowest.T, -128)) == 16 * 255**2


def test_sums_of_int16_wrap_around(pack):
    lhs, rhs = np.full((1, 512), -128, "i1"), np.full(512, -32768, "i2")
    assert pack.tflite.gemm(lhs[:, 1:], rhs[1:]) == 511 * 2**22
    assert pack.tflite.gemm(lhs, rhs) == LOWEST
    assert pack.tflite.gemm(lhs, rhs, multiplier_fixedpoint=2**30) == -32768


def test_an_int32_result_is_not_clamped(pack):
    assert pack.tflite.gemm(np.int8([[100]]), np.int8([2]), bias=[1], clamp=(0, 6)) == 201


def test_nan_passes_the_clamp_and_infinities_do_not(pack):
    lhs, rhs = np.float32([[np.nan], [np.inf], [-np.inf]]), np.float32([[1, 0]])
    for policy in ("never", "always"):
        found = pack.tflite.gemm(Matrix(lhs, cache_policy=policy), rhs, clamp=(0, 6))
        assert_array_equal(found, [[np.nan, np.nan], [6, np.nan], [0, np.nan]])
    assert_array_equal(pack.tflite.gemm(lhs, rhs[:, 0]), lhs[:, 0])


def test_no_depth_gives_the_bias_and_no_rows_nothing(pack):
    lhs = Matrix(np.zeros((2, 0), "i1"), cache_policy="always")
    found = pack.tflite.gemm(lhs, np.zeros(0, "i1"), bias=[8, -8], multiplier_fixedpoint=2**30)
    assert found.tolist() == [4, -4]
    assert pack.tflite.gemm(np.zeros((0, 3), "f4"), np.zeros((3, 2), "f4")).shape == (0, 2)
    assert pack.tflite.gemm(np.zeros((2, 3), "f4"), np.zeros((3, 0), "f4")).shape == (2, 0)
