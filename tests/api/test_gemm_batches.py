"""Batches and broadcasting, which follow numpy's matmul."""

import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from support.products import FLOATS, INTEGERS, assert_matches, laid_out, problems, random_values

from emll_tvm.reference.gemm import gemm as reference_gemm


@given(
    kind=st.sampled_from(FLOATS + INTEGERS),
    shapes=mutually_broadcastable_shapes(
        signature=np.matmul.signature, max_dims=3, min_side=0, max_side=4
    ),
)
def test_shapes_follow_matmul(pack, kind, shapes):
    assume(kind.runs_on(pack))
    rng, (a_shape, b_shape) = np.random.default_rng(0), shapes.input_shapes
    a, b = random_values(rng, kind.a, *a_shape), random_values(rng, kind.b, *b_shape)
    found = pack.gemm(a, b, sums=kind.sums)
    assert (found.shape, found.dtype) == (shapes.result_shape, kind.result)
    assert_matches(found, reference_gemm(a, b, sums=kind.sums))


@given(
    problem=problems(),
    batches=st.sampled_from([((3,), (3,)), ((3,), ()), ((), (3,)), ((2, 1), (1, 2))]),
    backwards=st.booleans(),
)
def test_batches_in_any_layout(pack, problem, batches, backwards):
    kind, m, n, k = problem.kind, problem.m, problem.n, problem.k
    assume(kind.runs_on(pack))
    shapes = (*batches[0], m, k), (*batches[1], k, n), (*np.broadcast_shapes(*batches), m, n)
    dtypes = kind.a, kind.b, kind.result
    a, b, out = (
        laid_out(random_values(problem.rng, dtype, *shape), order, gap)[:: -1 if backwards else 1]
        for dtype, shape, order, gap in zip(
            dtypes, shapes, problem.orders, problem.gaps, strict=True
        )
    )
    options = {"out": out, "beta": -1, "sums": kind.sums}
    if kind in INTEGERS:
        options |= problem.zero_points(per_column=False)
    expected = reference_gemm(a, b, **options)
    if problem.packed and b.ndim == 2:
        b = pack.pack_weights(b, sums=kind.sums)
    assert_matches(pack.gemm(a, b, **options), expected)


def test_results_may_interleave_like_the_heads_of_attention(pack):
    rng = np.random.default_rng(0)
    sentences, heads, tokens, width = 2, 3, 7, 18
    weights = random_values(rng, "float32", sentences, heads, tokens, tokens)
    values = random_values(rng, "float32", sentences, tokens, heads, width).swapaxes(1, 2)
    out = np.empty((sentences, tokens, heads, width), np.float32).swapaxes(1, 2)
    assert_matches(pack.gemm(weights, values, out=out), reference_gemm(weights, values))


def test_a_shared_b_that_is_read_in_place_but_for_its_last_rows_and_columns(pack):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-128, 128, (3, 21, 2), "i1").mT, rng.integers(-128, 128, (21, 41), "i1")
    np.testing.assert_array_equal(pack.gemm(a, b), a.astype("i4") @ b)


def test_two_columns_with_a_bias_and_one_a_for_the_whole_batch(pack):
    rng = np.random.default_rng(0)
    a, b, bias = (rng.integers(-9, 9, x).astype("f4") for x in ((28, 89), (3, 2, 89), 2))
    found = pack.gemm(a, b.mT, bias=bias, out=np.empty((3, 2, 28), "f4").mT)
    np.testing.assert_array_equal(found, a @ b.mT + bias)
