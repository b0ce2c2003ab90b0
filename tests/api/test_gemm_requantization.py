"""Products of bytes, scaled to 8 or 16 bits."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.products import INTEGERS, assert_matches, problems

from emll_tvm import Requantize
from emll_tvm.reference.gemm import gemm as reference_gemm

ROUNDINGS = ["single", "double", "float"]
dtypes = st.sampled_from(["int8", "uint8", "int16"])
int32s = st.integers(-(2**31), 2**31 - 1) | st.sampled_from([-(2**31), 2**31 - 1, 2**30, 32767])


def verify_on_sums(pack, sums, requantize):
    """The sums arrive as the bias of a product of zeros."""
    a, b = np.zeros((2, 1), np.int8), np.zeros((1, len(sums)), np.int8)
    options = {"bias": np.int32(sums), "requantize": requantize}
    assert_matches(pack.gemm(a, b, **options), reference_gemm(a, b, **options), requantize)


@pytest.mark.parametrize("rounding", ROUNDINGS)
@given(problem=problems(INTEGERS), dtype=dtypes, options=st.tuples(*[st.booleans()] * 3))
def test_with_zero_points_bias_and_clamp(pack, rounding, problem, dtype, options):
    per_column, asymmetric, clamps = options
    problem.verify(
        pack,
        problem.out(dtype),
        requantize=problem.requantize(dtype, rounding, per_column=per_column),
        bias=problem.bias() >> 6,
        clamp=(3, 100) if clamps else None,
        **(problem.zero_points(per_column=per_column) if asymmetric else {}),
    )


@pytest.mark.parametrize("rounding", ["single", "double"])
@example(sums=[-2048, 2048], multiplier=2**30, shift=22, zero_point=0, dtype="int8")
@given(
    sums=st.lists(int32s, min_size=1, max_size=20),
    multiplier=st.integers(0, 2**31 - 1) | st.sampled_from([2**30, 2**31 - 1]),
    shift=st.integers(-31, 30),
    zero_point=st.sampled_from([0, 1, 127]),
    dtype=dtypes,
)
def test_any_sum_multiplier_and_shift(pack, rounding, sums, multiplier, shift, zero_point, dtype):
    requantize = Requantize(
        multiplier=multiplier, shift=shift, zero_point=zero_point, dtype=dtype, rounding=rounding
    )
    verify_on_sums(pack, sums, requantize)


@given(sums=st.lists(int32s, min_size=1, max_size=20), scale=st.floats(0, 2**30), dtype=dtypes)
def test_any_sum_and_float_scale(pack, sums, scale, dtype):
    verify_on_sums(pack, sums, Requantize(scale, zero_point=1, dtype=dtype, rounding="float"))


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_every_tie(pack, rounding, dtype):
    for scale in (1.5, 0.5, 0.25, 1 / 16):
        requantize = Requantize(scale, zero_point=64, dtype=dtype, rounding=rounding)
        verify_on_sums(pack, range(-70, 70), requantize)


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_results_saturate_instead_of_wrapping(pack, rounding):
    a, b = np.int8([[100]]), np.int8([[2, -2, 0]])
    requantize = Requantize(1, zero_point=1, rounding=rounding)
    assert pack.gemm(a, b, bias=[0, 0, 32767], requantize=requantize).tolist() == [[127, -128, 127]]
