"""Products of int16 inputs and int8 weights, whose int32 sums wrap around."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.products import Kind, Problem, assert_matches, problems

from emll_tvm import Requantize
from emll_tvm.reference.gemm import gemm as reference_gemm

WIDE = Kind("int16", "int8", "int32")
RESULTS = st.sampled_from(["int8", "uint8", "int16"])
ROUNDINGS = st.sampled_from(["single", "double", "float"])
few = settings(max_examples=50)


def requantization(problem, dtype, rounding, per_column):
    """That for bytes, made smaller since the inputs are 256 times as large."""
    how = problem.requantize(dtype, rounding, per_column=per_column)
    return replace(how, scale=how.scale / 256)


@few
@given(
    problem=problems([WIDE]),
    factors=st.just((1, 0)) | st.tuples(st.integers(-3, 3), st.integers(-3, 3)),
    biased=st.booleans(),
    clamp=st.sampled_from([None, (0, None), (-7000000, 900000)]),
)
def test_sums(pack, problem, factors, biased, clamp):
    bias = problem.bias() if biased else None
    problem.verify(pack, alpha=factors[0], beta=factors[1], bias=bias, clamp=clamp)


@few
@given(problem=problems([WIDE]), dtype=RESULTS, rounding=ROUNDINGS, per_column=st.booleans())
def test_requantized(pack, problem, dtype, rounding, per_column):
    how = requantization(problem, dtype, rounding, per_column)
    problem.verify(pack, problem.out(dtype), bias=problem.bias(), requantize=how)


@few
@given(problem=problems([WIDE]))
def test_operands_made_of_their_types_limits(pack, problem):
    for operand in (problem.a, problem.b):
        limits = np.iinfo(operand.dtype)
        operand[...] = problem.rng.choice([limits.min, limits.max], operand.shape)
    problem.verify(pack)


@few
@given(problem=problems([WIDE]), dtype=RESULTS, rounding=ROUNDINGS)
def test_a_layer(pack, problem, dtype, rounding):
    options = {"requantize": requantization(problem, dtype, rounding, True), "clamp": (0, None)}
    bias = problem.bias()
    found = pack.linear(problem.b.T, bias, x_dtype="int16", **options)(problem.a)
    assert found.dtype == dtype
    assert_matches(found, reference_gemm(problem.a, problem.b, bias=bias, **options), problem)


@pytest.mark.parametrize(("orders", "packed"), [("CCC", False), ("CFC", False), ("FCF", True)])
def test_sums_wrap_around_across_blocks_of_k(pack, orders, packed):
    for k in (511, 512, 513, 9001):
        problem = Problem(WIDE, 3, 19, k, orders, packed=packed)
        problem.a[0], problem.b[:, 0] = -32768, -128
        assert problem.verify(pack)[0, 0] == (k * 2**22 + 2**31) % 2**32 - 2**31


def test_batches(pack):
    problem = Problem(WIDE, 12, 9, 40)
    a, b = problem.a.reshape(3, 4, 40), np.stack([problem.b, ~problem.b, problem.b // 2])
    for weights in (b, b[0]):
        assert_matches(pack.gemm(a, weights), reference_gemm(a, weights))


def test_a_requantized_result_is_int16_unless_named(host):
    found = host.gemm(np.int16([[300]]), np.int8([[100]]), requantize=Requantize(0.5))
    np.testing.assert_array_equal(found, np.int16([[15000]]), strict=True)


def test_what_int16_does_not_go_with(host):
    a, b = np.ones((2, 3), "i2"), np.ones((3, 4), "i1")
    for call, error, message in (
        (lambda: host.gemm(a, b, a_zero_point=1), ValueError, "no zero points"),
        (lambda: host.gemm(a, b, b_zero_point=[0, 0, 0, 1]), ValueError, "no zero points"),
        (lambda: host.gemm(a, b.view("u1")), TypeError, "a is int16"),
        (lambda: host.gemm(b.T, a.T), TypeError, "b is int16"),
        (lambda: host.gemm(a, host.pack_weights(b)), TypeError, "a is int16"),
        (lambda: host.linear(b.T, x_dtype="i2")(a.astype("i1")), TypeError, "x is int8"),
        (lambda: host.pack_weights(b.view("u1"), a_dtype="i2"), TypeError, "a_dtype is int16"),
    ):
        with pytest.raises(error, match=message):
            call()
