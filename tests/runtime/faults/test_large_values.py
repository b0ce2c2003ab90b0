"""Totals that do not fit 32 bits, and scales near the end of float32."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from emll_tvm import Requantize, load

MOST = 2**31 - 1
X, W, BIAS = np.int8([[2]]), np.int8([[3], [-3]]), np.int32([MOST, -MOST])


@pytest.mark.parametrize("rounding", ["single", "double", "float"])
def test_a_nearly_dead_channel_keeps_its_sign(pack, rounding, tmp_path):
    """microsoft/onnxruntime#21645, tensorflow/tensorflow#33735"""
    stage = Requantize(2.0**-25, rounding=rounding)
    layer = pack.linear(W, BIAS, requantize=stage)
    pack.save_layers(tmp_path / "file", {"dead": layer})
    results = [
        *(layer(X) for _ in range(2)),  # the second call replays the first
        pack.load_layers(tmp_path / "file")["dead"](X),
        pack.gemm(X, W.T, bias=BIAS, requantize=stage),
        pack.gemm(X, pack.pack_weights(W.T), bias=BIAS, requantize=stage),
        pack.requantize(
            np.int32([[6, -6]]), Requantize(2.0**-25, rounding=rounding, dtype="i1"), bias=BIAS
        ),
    ]
    assert [each.tolist() for each in results] == [[[64, -64]]] * len(results)


def test_wrapping_is_still_there_for_those_who_ask(pack):
    found = pack.gemm(X, W.T, bias=BIAS, requantize=Requantize(2.0**-25), wrap_around=True)
    assert found.tolist() == [[-64, 64]]


def test_a_long_sum_of_int16(pack):
    """tensorflow/tensorflow#53763"""
    x, w = np.full((3, 768), 30000, "i2"), np.full((5, 768), 100, "i1")
    stage = Requantize(2.0**-17, dtype="i2")
    assert_array_equal(pack.linear(w, x_dtype="i2", requantize=stage)(x), 17578)
    assert_array_equal(pack.gemm(x, w.T, requantize=stage), 17578)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("dtype", "k", "shift"), [("i1", 70, 25), ("u1", 70, 25), ("i2", 1500, 26)]
)
def test_blocks_of_wide_totals(pack, dtype, k, shift, order):
    """The bias fills int32, and the sums of int16 pass it."""
    rng, limits = np.random.default_rng(k), np.iinfo(dtype)
    a = rng.integers(limits.max // 2, limits.max, (37, k), dtype)
    b = rng.integers(60, 127, (k, 300), "i1") * rng.choice(np.int8([-1, 1]), 300)
    bias = rng.choice(np.int32([MOST, -MOST - 1, 0, MOST - 99]), 300)
    totals = a.astype("i8") @ b + bias
    out = np.empty(totals.shape, "i1", order=order)
    pack.gemm(a, b, bias=bias, requantize=Requantize(2.0**-shift), out=out)
    assert_array_equal(out, np.clip((totals + 2 ** (shift - 1)) >> shift, -128, 127))


def test_the_gpu_does_not_wrap_either(gpu_pack):
    with load(gpu_pack, gpu="opencl") as pack:
        stage = Requantize(2.0**-25)
        assert pack.linear(W, BIAS, requantize=stage)(X).tolist() == [[64, -64]]
        assert pack.gemm(X, W.T, bias=BIAS, requantize=stage).tolist() == [[64, -64]]


@pytest.mark.parametrize("weights", ["int8", "int4"])
@pytest.mark.parametrize(
    ("w", "x", "input_scales"), [(1e36, 1e-30, "row"), (1e36, 1e-30, "block"), (1e-30, 1e36, "row")]
)
def test_scales_that_only_together_are_moderate(pack, weights, input_scales, w, x, tmp_path):
    weight, bias = np.full((3, 64), w, "f4"), np.float32([0, 1e7, -1e7])
    layer = pack.linear(weight, bias, weights=weights, input_scales=input_scales)
    pack.save_layers(tmp_path / "file", {"far": layer})
    for each in (layer, pack.load_layers(tmp_path / "file")["far"]):
        assert_allclose(each(np.full((2, 64), x, "f4")), [[6.4e7, 7.4e7, 5.4e7]] * 2, rtol=1e-3)
