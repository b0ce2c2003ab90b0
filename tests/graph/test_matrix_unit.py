"""Compiled models whose products run on SME2."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.evaluated import run_onnxruntime
from support.onnx_text import parsed

import emll_tvm
from emll_tvm.spec.manifest import read_manifest

RNG = np.random.default_rng(0)
# A padded convolution, a quantized one with a stride, attention with a range, and a small product.
TEXT = """(float[1, 9, 7, 7] image, int8[1, 12, 15, 15] bytes, float[2, n, 36] words)
    => (float[1, 41, 7, 7] y, int8[1, 52, 7, 7] q, float[2, n, 36] mixed, float[2, n, 3] few) {
    sums = Conv<pads = [1, 1, 1, 1]>(image, filters, bias)  y = Sigmoid(sums)
    q = QLinearConv<strides = [2, 2]>(bytes, one, zero, weights, one, zero, scale, zero)
    keys = Transpose<perm = [0, 2, 1]>(words)  scores = MatMul(words, keys)
    shares = Softmax(scores)  mixed = MatMul(shares, words)  few = MatMul(words, narrow)
}"""


def floats(*shape):
    return RNG.standard_normal(shape, "f4") / 4


def compiled(model, folder, **options):
    onnx.save(model, file := folder / "model.onnx")
    pack = emll_tvm.compile(file, "c1-ultra", folder / "pack", **options)
    layers = read_manifest(pack).model.routes[0].layers
    return pack, sorted(layer.kind for layer in layers if layer.multiplies)


def test_products_and_convolutions_give_neon_s_bits(sme2_cpu, tmp_path):
    constants = {"filters": floats(41, 9, 3, 3), "bias": floats(41), "narrow": floats(36, 3)}
    constants |= {"weights": RNG.integers(-60, 60, (52, 12, 3, 3), "i1"), "zero": np.int8(0)}
    model = parsed(TEXT, **constants, one=1.0, scale=700.0)
    pack, kinds = compiled(model, tmp_path, shapes={"words": "2x1..50x36"})
    assert kinds == ["f32_fmla", "f32_fmopa", "f32_fmopa", "f32_fmopa", "s8_smopa"]
    with (
        emll_tvm.load_model(pack, on=f"qemu:{sme2_cpu}", threads=2) as unit,
        emll_tvm.load_model(pack, on="qemu:cortex-x2") as neon,
    ):
        for n in (1, 17, 33, 50):
            feed = {"image": floats(1, 9, 7, 7), "words": floats(2, n, 36)}
            feed["bytes"] = RNG.integers(-128, 128, (1, 12, 15, 15), "i1")
            found = unit.run(feed)
            for name, expected in zip(found, run_onnxruntime(model, feed), strict=True):
                assert_allclose(found[name], expected, atol=1 if name == "q" else 1e-5)
                assert_array_equal(found[name], neon.run(feed)[name])


@pytest.mark.parametrize(("weights", "kind"), [("fp16", "f16_f32_fmopa"), ("int8", "s8_smopa")])
def test_lower_precision(sme2_cpu, tmp_path, weights, kind):
    """Each row of the window has an odd number of values."""
    text = "(float[1, 7, 9, 9] x) => (float[1, 48, 7, 7] y) { y = Conv(x, w) }"
    model, feed = parsed(text, w=floats(48, 7, 3, 3)), {"x": floats(1, 7, 9, 9)}
    pack, kinds = compiled(model, tmp_path, weights=weights)
    assert kinds == [kind]
    with emll_tvm.load_model(pack, on=f"qemu:{sme2_cpu}") as loaded:
        tolerance = 0.003 if weights == "fp16" else 0.04
        assert_allclose(loaded.run(feed)["y"], run_onnxruntime(model, feed)[0], atol=tolerance)


def test_few_rows_of_a_range_stay_on_neon(sme2_cpu, tmp_path, monkeypatch):
    """The weights are float16, and the result is cast to integers, which saturates."""
    text = """(float[n, 121] x) => (float[n, 70] y, int32[n, 70] whole, int64[n, 70] long) {
        wide = Cast<to = 1>(w)  y = MatMul(x, wide)
        s = MatMul(x, first)  whole = Cast<to = 6>(s)  t = MatMul(x, second)  long = Cast<to = 7>(t)
    }"""
    w, first = floats(121, 70).astype("f2"), floats(121, 70) * np.float32(1e10)
    model = parsed(text, w=w, first=first, second=first * np.float32(1e9))
    pack, kinds = compiled(model, tmp_path, shapes={"x": "1..40x121"})
    assert kinds == ["f16_f32_fmopa", "f32_fmopa", "f32_fmopa"]
    monkeypatch.setenv("QEMU_LOG", "in_asm")
    monkeypatch.setenv("QEMU_LOG_FILENAME", str(log := tmp_path / "qemu.log"))
    with emll_tvm.load_model(pack, on=f"qemu:{sme2_cpu}") as unit:
        monkeypatch.delenv("QEMU_LOG")
        monkeypatch.delenv("QEMU_LOG_FILENAME")
        with emll_tvm.load_model(pack, on="qemu:cortex-x2") as neon:
            for n in (3, 4, 37):
                found = unit.run(feed := {"x": floats(n, 121)})
                assert ("fmopa_streaming" in log.read_text()) == (n > 3)
                assert_allclose(found["y"], feed["x"] @ w, atol=1e-5)
                assert {-(2**31), 2**31 - 1} < set(found["whole"].flat)
                for name, expected in neon.run(feed).items():
                    assert_array_equal(found[name], expected)
