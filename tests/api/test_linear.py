"""Layers and packed weights."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support.products import FLOATS, INTEGERS, assert_matches, problems

from emll_tvm.api.linear import MISSES_TO_EVICT, MOST_PREPARED
from emll_tvm.reference.gemm import gemm as reference_gemm

FORMS = {
    "dense": lambda x: x,
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "unaligned": lambda x: np.ndarray(x.shape, x.dtype, bytearray(b"0" + x.tobytes()), offset=1),
    "column-major": np.asfortranarray,
    "with gaps": lambda x: np.concatenate([x, x], axis=-1)[..., : x.shape[-1]],
}


@given(problem=problems(FLOATS), clamp=st.sampled_from([None, (0, 6)]))
def test_float_layer(pack, problem, clamp):
    assume(problem.kind.runs_on(pack))
    options = {"bias": problem.bias(), "clamp": clamp, "sums": problem.kind.sums}
    found = pack.linear(problem.b.T, **options)(problem.a)
    assert found.dtype == problem.kind.result
    assert_matches(found, reference_gemm(problem.a, problem.b, **options))


@given(problem=problems(INTEGERS), per_column=st.booleans(), requantizes=st.booleans())
def test_quantized_layer(pack, problem, per_column, requantizes):
    zero_points, options = problem.zero_points(per_column=per_column), {"bias": problem.bias() >> 6}
    if requantizes:
        options["requantize"] = problem.requantize(problem.kind.a, "single", per_column=per_column)
    layer = pack.linear(
        problem.b.T,
        x_zero_point=zero_points["a_zero_point"],
        weight_zero_point=zero_points["b_zero_point"],
        **options,
    )
    expected = reference_gemm(problem.a, problem.b, **zero_points, **options)
    assert_matches(layer(problem.a), expected)


def test_a_zero_point_given_to_a_call_lasts_for_that_call(host):
    layer, x = host.linear(np.int8([[2]]), x_zero_point=1), np.uint8([10])
    assert [layer(x).item(), layer(x, x_zero_point=0).item(), layer(x).item()] == [18, 20, 18]


def test_a_layer_takes_any_leading_axes_and_out(host):
    weight = np.arange(12, dtype=np.float32).reshape(3, 4)
    x, out = np.arange(40, dtype=np.float32).reshape(2, 5, 4), np.empty((2, 5, 3), np.float32)
    layer = host.linear(weight, [1, 2, 3])
    assert layer(x, out=out) is out
    np.testing.assert_array_equal(out, x @ weight.T + [1, 2, 3])
    np.testing.assert_array_equal(layer(x[0, 0]), weight @ x[0, 0] + [1, 2, 3])


@pytest.mark.parametrize("form", FORMS)
def test_one_layer_takes_one_shape_and_layout_after_another(pack, form):
    random = np.random.default_rng(0)
    weight, bias = random.integers(-9, 9, (3, 4)), random.integers(-9, 9, 3)
    layer = pack.linear(weight.astype("f4"), bias.astype("f4"))
    for leading in [(5,), (), (2, 3), (0,), (2, 0), (1,), (5,)]:
        x = random.integers(-9, 9, (*leading, 4)).astype("f4")
        expected = x @ weight.T + bias
        np.testing.assert_array_equal(layer(FORMS[form](x)), expected)
        if form != "read-only":
            out = FORMS[form](np.zeros((*leading, 3), "f4"))
            layer(x, out=out)
            np.testing.assert_array_equal(out, expected)


def test_a_layer_keeps_copies_of_its_arguments(host):
    weight, bias, zero_points = np.int8([[5]]), np.int32([100]), np.int32([2])
    layer = host.linear(weight, bias, weight_zero_point=zero_points)
    weight[...] = bias[...] = zero_points[...] = 0
    assert layer(np.int8([2])) == 106


def test_only_packed_weights_outlive_a_change_to_their_array(pack):
    a, b = np.ones((2, 3), np.float32), np.ones((3, 4), np.float32)
    packed = pack.pack_weights(b)
    assert (pack.gemm(a, b) == 3).all()
    b *= 2
    assert (pack.gemm(a, b) == 6).all()
    assert (pack.gemm(a, packed) == 3).all()


def test_a_layer_prepares_each_shape_once_and_seldom_when_it_is_full(host, monkeypatch):
    weight = np.arange(12, dtype=np.float32).reshape(3, 4)
    layer, created, create = host.linear(weight), [], host._session.create
    monkeypatch.setattr(host._session, "create", lambda *x: (created.append(x[0]), create(*x))[1])

    def call_with(*row_counts):
        for rows in row_counts:
            x = np.full((rows, 4), len(created), np.float32)
            np.testing.assert_array_equal(layer(x), x @ weight.T)

    call_with(2, 2, 5, 2)
    assert created == ["emll_prepare_gemm"] * 2
    call_with(*range(1, MOST_PREPARED + MISSES_TO_EVICT))
    assert len(created) == MOST_PREPARED
    call_with(*[99] * 3 * MISSES_TO_EVICT)
    assert len(created) == MOST_PREPARED + 1
    assert len(host._session._handles) == 1 + MOST_PREPARED


def test_a_prepared_layer_still_checks_and_follows_each_calls_arrays(host):
    weight, memory = np.arange(16, dtype=np.float32).reshape(4, 4), np.arange(64, dtype=np.float32)
    layer, x, out = host.linear(weight), memory[:16].reshape(4, 4), np.zeros((4, 4), np.float32)
    assert layer(x, out=out) is out and (layer(x) == out).all()
    np.testing.assert_array_equal(layer(x.T), x.T @ weight.T)
    np.testing.assert_array_equal(layer(x, out=out.T), x @ weight.T)
    with pytest.raises(ValueError, match="out overlaps x"):
        layer(x, out=memory[8:24].reshape(4, 4))
    with pytest.raises(ValueError, match="out has the shape"):
        layer(x, out=np.zeros((2, 4), np.float32))
    with pytest.raises(ValueError, match="read-only"):
        layer(x, out=np.broadcast_to(out, out.shape))
    host.close()
    with pytest.raises(ValueError, match="closed"):
        layer(x)
