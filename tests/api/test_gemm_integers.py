"""Products of bytes into int32, which are exact."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.products import INTEGERS, Problem, problems


@given(problem=problems(INTEGERS), per_column=st.booleans(), biased=st.booleans(), data=st.data())
def test_zero_points_and_bias(pack, problem, per_column, biased, data):
    zero_points = problem.zero_points(per_column=per_column)
    zero_points.pop(data.draw(st.sampled_from([None, *zero_points])), None)
    problem.verify(pack, bias=problem.bias() if biased else None, **zero_points)


@given(
    problem=problems(INTEGERS),
    alpha=st.integers(-3, 3),
    beta=st.integers(-3, 3),
    clamp=st.sampled_from([None, (0, None), (-70000, 9000)]),
)
def test_alpha_beta_and_clamp(pack, problem, alpha, beta, clamp):
    zero_points = problem.zero_points(per_column=False)
    problem.verify(pack, alpha=alpha, beta=beta, clamp=clamp, bias=problem.bias(), **zero_points)


@given(problem=problems(INTEGERS), per_column=st.booleans())
def test_operands_made_of_their_types_limits(pack, problem, per_column):
    for operand in (problem.a, problem.b):
        limits = np.iinfo(operand.dtype)
        operand[...] = problem.rng.choice([limits.min, limits.max], operand.shape)
    problem.verify(pack)
    problem.verify(pack, **problem.zero_points(per_column=per_column))


@pytest.mark.parametrize("k", [1, 16, 1000])
def test_equal_extreme_terms_overflow_no_narrow_lane(pack, k):
    ends = [np.int8(-128), np.int8(127), np.uint8(0), np.uint8(255)]
    for a, b in product(ends, repeat=2):
        found = pack.gemm(np.full((2, k), a), np.full((k, 3), b))
        np.testing.assert_array_equal(
            found, np.full((2, 3), k * int(a) * int(b), "i4"), strict=True
        )


@pytest.mark.parametrize("orders", ["CCC", "CFC", "FFF"])
def test_few_rows_with_zero_points(pack, orders):
    """The term of a's comes from a further row. A row-major b is read where it lies."""
    for kind, (m, n, k) in product(INTEGERS, [(1, 37, 67), (4, 70, 203), (9, 33, 100)]):
        problem = Problem(kind, m, n, k, orders, gaps=(1, 2, 3))
        zero_points = problem.zero_points(per_column=m > 1)
        problem.verify(pack, bias=problem.bias(), **zero_points)
        problem.verify(pack, a_zero_point=zero_points.get("a_zero_point", 0))


def test_zero_points_are_subtracted(pack):
    assert pack.gemm(np.uint8([3]), np.uint8([5]), a_zero_point=1, b_zero_point=2) == 6


def test_k_ends_where_int32_could_overflow_unless_wrapping_is_asked_for(pack):
    longest = (2**31 - 1) // 255**2
    a = np.full(longest + 1, 255, np.uint8)
    assert pack.gemm(a[1:], a[1:]) == longest * 255**2
    with pytest.raises(ValueError, match=f"hold only {longest} terms"):
        pack.gemm(a, a)
    assert pack.gemm(a, a, wrap_around=True) == (longest + 1) * 255**2 - 2**32
