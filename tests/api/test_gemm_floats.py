"""Alpha, beta, bias and clamp on floats, and their extreme values."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.products import FLOATS, Problem, keeps_subnormals, kinds_on, problems

factors = st.sampled_from([1, 0, -1, 0.5, 2.75])
clamps = st.sampled_from([None, (0, None), (None, 0.25), (-0.5, 1.5), (1, 1)])


@given(problem=problems(FLOATS), biased=st.booleans(), clamp=clamps, keep_sums=st.booleans())
def test_bias_and_clamp(pack, problem, biased, clamp, keep_sums):
    dtype = problem.kind.sums if keep_sums else problem.kind.result
    bias = problem.bias(dtype) if biased else None
    problem.verify(pack, problem.out(dtype), bias=bias, clamp=clamp)


@given(problem=problems(FLOATS), alpha=factors, beta=factors, clamp=clamps, keep_sums=st.booleans())
def test_alpha_and_beta(pack, problem, alpha, beta, clamp, keep_sums):
    dtype = problem.kind.sums if keep_sums else problem.kind.result
    out, bias = problem.out(dtype), problem.bias(dtype)
    problem.verify(pack, out, alpha=alpha, beta=beta, bias=bias, clamp=clamp)


@pytest.mark.filterwarnings("ignore:invalid value")
@given(problem=problems(FLOATS), clamp=clamps, alpha=st.sampled_from([1, -2]))
def test_infinity_and_nan_reach_their_own_results_and_no_others(pack, problem, clamp, alpha):
    for operand in (problem.a, problem.b):
        for value in (np.inf, -np.inf, np.nan) if operand.size else ():
            operand[tuple(problem.rng.integers(operand.shape))] = value
    problem.verify(pack, clamp=clamp, alpha=alpha)


def test_out_is_not_read_when_beta_is_zero(pack):
    for kind, k, alpha, orders in product(kinds_on(pack, FLOATS), (0, 1, 2000), (1, 2), "CF"):
        out = np.full((9, 35), np.nan, kind.result, order=orders)
        a, b = np.ones((9, k), kind.a), np.ones((k, 35), kind.b)
        pack.gemm(a, b, out=out, alpha=alpha, sums=kind.sums)
        np.testing.assert_array_equal(out, alpha * k, err_msg=str(kind))


def test_the_operands_are_not_read_when_alpha_is_zero(pack):
    nans, out = np.full((3, 3), np.nan, np.float32), np.ones((3, 3), np.float32)
    np.testing.assert_array_equal(pack.gemm(nans, nans, out=out, alpha=0, beta=2), 2)


def test_nan_from_an_earlier_call_leaves_no_trace(pack):
    for kind in kinds_on(pack, FLOATS):
        nans = np.full((70, 70), np.nan, kind.a, order="F")
        assert np.isnan(pack.gemm(nans, nans, sums=kind.sums)).all()
        Problem(kind, 2, 3, 2, "FCF").verify(pack)


def test_float16_sums_in_float32_by_default(pack):
    ones = np.ones(4096, np.float16)
    assert pack.gemm(ones, ones) == 4096
    assert pack.gemm(np.float16([60000, 60000, -60000]), ones[:3]) == 60000


def test_float16_results_overflow_unless_the_sums_are_kept(pack):
    a, b = np.float16([[60000, 60000]]), np.float16([[1, -1], [1, -1]])
    assert pack.gemm(a, b).tolist() == [[np.inf, -np.inf]]
    assert pack.gemm(a, b, dtype=np.float32).tolist() == [[120000, -120000]]


def test_the_smallest_and_largest_values_survive(pack):
    for kind in kinds_on(pack, FLOATS):
        limits = np.finfo(kind.a)
        values = np.array([limits.smallest_subnormal, limits.max, limits.min], kind.a)
        found = pack.gemm(np.eye(3, dtype=kind.a), values, sums=kind.sums)
        if kind.a == "float32" and not keeps_subnormals(pack):
            values[0] = 0
        np.testing.assert_array_equal(found, values, strict=True)
