"""Layers that take and give floats, with int8 or int4 weights."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.products import assert_matches

from emll_tvm import MatMulNBits
from emll_tvm.reference import dynamic

each_width = pytest.mark.parametrize("weights", ["int8", "int4"])
each_scaling = pytest.mark.parametrize("input_scales", ["row", "block"])


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def verify(pack, x, weight, bias=None, **options):
    found = pack.linear(weight, bias, **options)(x)
    assert found.dtype == np.float32 and found.shape == (*x.shape[:-1], found.shape[-1])
    assert_matches(found, dynamic.linear(x, weight, bias, **options))
    return found


@given(
    m=st.integers(0, 21),
    n=st.integers(0, 140),
    k=st.integers(0, 140),
    weights=st.sampled_from(["int8", "int4"]),
    clamp=st.sampled_from([None, (0, 6)]),
    input_scales=st.sampled_from(["row", "block"]),
)
def test_any_shape(pack, m, n, k, weights, clamp, input_scales):
    options = {"weights": weights, "clamp": clamp, "input_scales": input_scales}
    verify(pack, normal(m, k) + 1, normal(n, k), normal(n), **options)


@each_width
def test_an_outlier_spoils_only_its_own_block(pack, weights):
    x, weight = normal(3, 256), normal(20, 256)
    x[:, 5], weight[:, :32] = 3000, 0
    exact = x @ dynamic.dequantized(weight, weights).T
    by_row, by_block = (
        np.abs(pack.linear(weight, weights=weights, input_scales=each)(x) - exact).max()
        for each in ("row", "block")
    )
    assert by_block < 0.5 < 10 < by_row


@each_scaling
def test_int8_weights_with_their_scales_are_not_rounded(pack, input_scales):
    values = np.random.default_rng(0).integers(-128, 100, (21, 70), np.int8)
    scales, x = normal(21), np.eye(70, dtype=np.float32)
    found = verify(pack, x, values, weight_scales=scales, input_scales=input_scales)
    np.testing.assert_allclose(found, (values * scales[:, None]).T, rtol=1e-6)


def test_float_weights_with_16_bit_scales(pack):
    verify(pack, normal(5, 70), normal(21, 70), weights="int4", scale_dtype="float16")


def test_a_layer_worked_by_hand(pack):
    """The inputs are whole steps of 1/8, and the weights of 1/4, so nothing is rounded away."""
    x = np.float32([-55, 200, 8]) / 8
    for weights, steps in (("int8", [127, -3, 40]), ("int4", [-5, 10, 2])):
        found = pack.linear(np.float32([steps]) / 4, [0.5], weights=weights)(x)
        np.testing.assert_allclose(found, [np.dot([-55, 200, 8], steps) / 32 + 0.5], rtol=1e-6)


@each_width
@each_scaling
def test_the_error_is_within_the_stated_bounds(pack, weights, input_scales):
    x, weight = (
        normal(9, 300) * np.float32(10) ** np.arange(-4, 5, dtype="f4")[:, None],
        normal(40, 300),
    )
    stands_for = dynamic.dequantized(weight, weights)
    step = np.abs(weight).max() / 127 if weights == "int8" else np.ptp(weight) / 15
    assert np.abs(stands_for - weight).max() <= 0.5001 * step
    layer = pack.linear(weight, weights=weights, input_scales=input_scales)
    bound = dynamic.input_error(x, weight, weights, input_scales=input_scales)
    assert (np.abs(layer(x) - x @ stands_for.T) <= bound).all()


@each_width
@each_scaling
def test_each_row_stands_alone(pack, weights, input_scales):
    x, bias = normal(7, 45), normal(5)
    x[1], x[2, 44], x[3, 0], x[4], x[5] = 0, np.nan, np.inf, 1e-42, abs(x[5])
    x[6, :2] = (3e38, -3e38) if input_scales == "row" else (1e30, -1e30)
    found = verify(pack, x, normal(5, 45) / 100, bias, weights=weights, input_scales=input_scales)
    assert (found[[1, 4]] == bias).all() and np.isnan(found[2:4]).all()
    assert np.isfinite(found[[0, 5, 6]]).all()


@each_width
def test_the_longest_k_with_the_largest_sums(pack, weights):
    weight, x = np.ones((3, 65536), np.float32), np.ones((5, 65536), np.float32)
    weight[1], x[1], x[2, ::2] = -1, -1, -1
    found = verify(pack, x, weight, weights=weights)
    np.testing.assert_allclose(found[:2], x[:2] @ weight.T, rtol=1e-3)


@each_width
def test_many_blocks_have_the_same_bits_on_any_threads(load_everywhere, weights):
    x, weight, results = normal(210, 2050), normal(150, 2050), []
    for threads in (1, 3):
        with load_everywhere(threads=threads) as pack:
            results.append(verify(pack, x, weight, weights=weights).tobytes())
    assert results[0] == results[1]


@each_width
def test_any_layout_of_the_arguments(host, weights):
    x, weight, bias = normal(2, 5, 40), normal(9, 40).astype("f2"), normal(9).astype("f2")
    expected = verify(host, x, weight, bias, weights=weights)
    layer = host.linear(np.asfortranarray(weight), bias, weights=weights.upper())
    out = np.zeros((9, 5, 2), np.float32).T
    assert layer(np.asfortranarray(x), out=out) is out
    np.testing.assert_array_equal(out, expected)
    np.testing.assert_array_equal(layer(x[1, 2]), expected[1, 2])


ONES, BYTES = np.ones((2, 32), np.float32), np.ones((2, 1, 16), np.uint8)


@pytest.mark.parametrize(
    ("weight", "options", "error", "message"),
    [
        (ONES, {"weights": "int2"}, ValueError, "it can be int8 or int4"),
        (ONES.astype("i1"), {"weights": "int8"}, TypeError, "weight is int8"),
        (ONES[0], {"weights": "int8"}, ValueError, "two axes"),
        (ONES * np.inf, {"weights": "int8"}, ValueError, "weight is infinite or not a number"),
        (ONES * np.nan, {"weights": "int4"}, ValueError, "weight is infinite or not a number"),
        (np.ones((1, 65537), "f4"), {"weights": "int4"}, ValueError, "0 to 65536"),
        (ONES, {"weights": "int8", "bias": [1]}, ValueError, "bias has the shape"),
        (ONES, {"weights": "int8", "x_zero_point": 1}, ValueError, "no zero points"),
        (ONES, {"weights": "int8", "dtype": "f2"}, TypeError, "gives float32"),
        (ONES, {"weights": "int8", "x_dtype": "i1"}, TypeError, "need float32"),
        (MatMulNBits(BYTES, ONES[:, 0], k=32), {"weights": "int8"}, ValueError, "are int4"),
        (MatMulNBits(BYTES, ONES[:, 0], k=33), {}, ValueError, r"must be \(N, 2, 16\)"),
        (MatMulNBits(BYTES, ONES, k=32), {}, ValueError, "scales has the shape"),
        (MatMulNBits(BYTES, ONES[:, 0] * np.nan, k=32), {}, ValueError, "scale is infinite"),
        (MatMulNBits(BYTES, ONES[:, 0], ONES[:, 0], k=32), {}, TypeError, "zero_points is float32"),
        (MatMulNBits(BYTES, ONES[:, 0], k=32, block_size=8), {}, ValueError, "multiple of 16"),
        (MatMulNBits(BYTES, ONES[:, 0], k=32, bits=2), {}, ValueError, "it can be 8 or 4"),
        (MatMulNBits(BYTES, ONES[:, 0], k=32), {"weight_scales": [1, 1]}, ValueError, "its own"),
        (ONES, {"weights": "int4", "input_scales": "tensor"}, ValueError, "row or block"),
        (ONES, {"input_scales": "block"}, ValueError, "need quantized weights"),
        (ONES, {"weights": "int8", "scale_dtype": "f2"}, ValueError, "f16 for 4 bits"),
        (ONES * 1e7, {"weights": "int4", "scale_dtype": "f2"}, ValueError, "too large for f16"),
        (ONES, {"weight_scales": [1, 1]}, TypeError, "weight is float32"),
        (ONES.astype("i1"), {"weight_scales": [1]}, ValueError, "weight_scales has the shape"),
        (ONES.astype("i1"), {"weight_scales": [1, np.inf]}, ValueError, "scale is infinite"),
    ],
)
def test_bad_arguments_are_named(host, weight, options, error, message):
    with pytest.raises(error, match=message):
        host.linear(weight, **options)
