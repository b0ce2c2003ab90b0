"""pack.meta: worked examples, special values, bad input and the settings."""

from threading import Thread

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import emll_tvm
from emll_tvm.reference import meta as reference
from emll_tvm.tools.check.view_cases import meta_cases

LOWEST, HIGHEST = -(2**31), 2**31 - 1
UNIT, BYTES, CONSTANT = (-1, 1), (0, 255), (3, 3)
WIDE = (-255 * 2**17, 255 * 2**17)  # what QuantizedBiasAdd chooses for two ranges of BYTES
TYPES = {
    "quantize": ("f4", "u1"),
    "dequantize": ("u1", "f4"),
    "requantize": ("i4", "u1"),
    "clamp": ("u1", "u1"),
}
A = np.array([[1, 2, 3], [4, 5, 6]], "u1")
B = np.array([[7, 8], [9, 10], [11, 12]], "u1")


def everywhere(values, dtype):
    """Repeats values so that each meets the long vectors, the short ones and the scalar tail."""
    return np.resize(np.array(values, dtype), 63)


@pytest.mark.parametrize(
    ("name", "x", "arguments", "expected"),
    [
        ("quantize", (-2, -1, 0, 0.5, 2), [(-1, 2)], (0, 0, 85, 128, 255)),
        ("quantize", (-1, 0, 0.5, 1), [UNIT], (0, 128, 191, 255)),
        ("quantize", (0.5, 1.5, 2.4), [BYTES], (1, 2, 2)),
        ("quantize", (np.nan, np.inf, -np.inf, 3e38, -3e38), [UNIT], (0, 255, 0, 255, 0)),
        ("quantize", (3, 4, np.inf, np.nan), [CONSTANT], (0, 0, 0, 0)),
        (
            "dequantize",
            (0, 127, 128, 255),
            [UNIT],
            (-1, -0.0039215087890625, 0.003921627998352051, 1),
        ),
        ("dequantize", (7,), [BYTES], (7,)),
        ("dequantize", (0, 255), [CONSTANT], (3, 3)),
        (
            "requantize",
            2**23 * np.array([0, 1, 2, 3, 2.25]),
            [(-256, 256), BYTES],
            (0, 1, 2, 3, 2),
        ),
        ("requantize", (LOWEST, 0, 2**30, HIGHEST), [UNIT, UNIT], (0, 128, 191, 255)),
        ("requantize", (LOWEST, HIGHEST), [(-1e30, 1e30), UNIT], (0, 255)),
        ("requantize", (LOWEST, HIGHEST), [UNIT, CONSTANT], (0, 0)),
        ("requantize", (LOWEST, HIGHEST), [CONSTANT, BYTES], (3, 3)),
        ("clamp", (0, 10, 13, 200), [10, 16], (10, 10, 13, 16)),
        ("clamp", (0, 100, 255), [200, 150], (150, 150, 150)),
    ],
)
def test_examples(pack, name, x, arguments, expected):
    source, result = TYPES[name]
    found = getattr(pack.meta, name)(everywhere(x, source), *arguments)
    assert_array_equal(found, everywhere(expected, result), strict=True)


@pytest.mark.parametrize(
    ("x", "bias", "inputs", "output", "expected"),
    [
        ((0, 1, 2, 100, 255), (0, 0, 0, 50, 255), BYTES, WIDE, (-128, -128, 0, 9472, 32512)),
        ((0, 128, 255), (0, 127, 255), UNIT, (-4, 4), (-(2**30), 0, 2**30)),
        ((0, 255), (0, 255), UNIT, UNIT, (LOWEST, HIGHEST)),
        ((0, 255), (0, 255), UNIT, CONSTANT, (LOWEST, LOWEST)),
    ],
)
def test_bias_add_examples(pack, x, bias, inputs, output, expected):
    x, bias = np.tile(everywhere(x, "u1"), (2, 2, 1)), everywhere(bias, "u1")
    found = pack.meta.bias_add(x, bias, inputs, inputs, output)
    assert_array_equal(found, np.tile(everywhere(expected, "i4"), (2, 2, 1)), strict=True)


def test_offsets_are_added(pack):
    # Those of the ranges (-1, 254) and (-8, 247).
    found = pack.meta.gemm(A, B, a_added_offset=-1, b_added_offset=-8)
    assert found.tolist() == [[7, 10], [16, 28]]
    found = pack.meta.gemm(A, B, a_added_offset=1, b_added_offset=8)
    assert found.tolist() == [[157, 166], [310, 328]]


@pytest.mark.parametrize(
    "offsets", [(0, 0), (-300, 41), (70000, -70001), (LOWEST, HIGHEST), (3, LOWEST)]
)
def test_gemm_takes_any_offsets_transposes_and_strides(pack, offsets):
    rng = np.random.default_rng(1)
    options = dict(zip(("a_added_offset", "b_added_offset"), offsets, strict=True))
    for m, n, k in ((1, 19, 33), (19, 1, 33), (13, 35, 70), (3, 5, 2100)):
        for a_order, b_order in ("CC", "CF", "FC", "FF"):
            a = np.asarray(rng.integers(0, 256, (m + 2, k + 3), "u1"), order=a_order)[:m, :k]
            b = np.asarray(rng.integers(0, 256, (k + 1, n + 5), "u1"), order=b_order)[:k, :n]
            assert_array_equal(pack.meta.gemm(a, b, **options), reference.gemm(a, b, **options))


def test_the_cases_of_check(pack):
    assert not list(filter(None, (case.mismatch(pack) for case in meta_cases())))


def test_empty_tensors(pack):
    meta, nothing = pack.meta, np.empty((0, 3), "u1")
    assert meta.gemm(nothing, B).shape == (0, 2)
    assert meta.gemm(nothing.T, nothing, a_added_offset=5).tolist() == [[0] * 3] * 3
    assert meta.quantize(nothing.astype("f4"), UNIT).shape == (0, 3)
    assert meta.dequantize(nothing, UNIT).shape == (0, 3)
    assert meta.requantize(nothing.astype("i4"), UNIT, UNIT).shape == (0, 3)
    assert meta.clamp(nothing, 0, 1).shape == (0, 3)
    assert meta.bias_add(nothing, A[0], UNIT, UNIT, UNIT).shape == (0, 3)
    assert meta.bias_add(nothing.T, A[0, :0], UNIT, UNIT, UNIT).shape == (3, 0)


def test_out_may_be_strided_or_the_clamps_input(pack):
    x, c = A.copy(), np.zeros((2, 4), "i4")
    assert pack.meta.clamp(x, 2, 5, out=x) is x and x.tolist() == [[2, 2, 3], [4, 5, 5]]
    pack.meta.gemm(A, B, out=c[:, ::2])
    assert c.tolist() == [[58, 0, 64, 0], [139, 0, 154, 0]]


@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("quantize", (A.astype("f4"), (1, 0)), ValueError, "output_range is 1 to 0"),
        ("quantize", (A.astype("f4"), (np.nan, 1)), ValueError, "output_range"),
        ("quantize", (A.astype("f4"), (-3e38, 3e38)), ValueError, "must be finite"),
        ("quantize", (A.astype("f8"), UNIT), TypeError, "x is float64"),
        ("quantize", (A.astype("f4"), 1), TypeError, r"output_range must be \(min, max\)"),
        ("dequantize", (A, (0, np.inf)), ValueError, "input_range"),
        ("dequantize", (B, UNIT), ValueError, "out has the shape"),
        ("requantize", (A.astype("i4"), UNIT, ("0", 1)), TypeError, "output_range"),
        ("bias_add", (A, B[0], UNIT, UNIT, UNIT), ValueError, "bias has the shape"),
        ("bias_add", (A, A[0], UNIT, (2, 1), UNIT), ValueError, "bias_range"),
        ("clamp", (A, -1, 3), ValueError, "low is -1"),
        ("clamp", (A, 0, 256), ValueError, "high is 256"),
        ("gemm", (A, A), ValueError, "a and b must be"),
        ("gemm", (A, B.astype("i1")), TypeError, "b is int8"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(host, name, arguments, error, message):
    out = np.full(A.shape, 77, TYPES.get(name, ("", "i4"))[1])
    with pytest.raises(error, match=message):
        getattr(host.meta, name)(*arguments, out=out)
    assert (out == 77).all()


def test_the_switch_belongs_to_one_pack_and_to_this_view(load_everywhere, pack):
    with load_everywhere() as other:
        assert other.meta.enabled and other.meta.is_supported_and_enabled()
        other.meta.enabled = False
        assert not other.meta.enabled and not other.meta.is_supported_and_enabled()
        for case in meta_cases():
            with pytest.raises(emll_tvm.UnsupportedError, match="switched off"):
                case.run(other)
        assert_array_equal(other.gemm(A, B), pack.meta.gemm(A, B))
        other.meta.enabled = True
        assert_array_equal(other.meta.gemm(A, B), pack.meta.gemm(A, B))


def test_results_do_not_depend_on_the_thread_count(host_pack):
    x = np.random.default_rng(2).integers(0, 256, (700, 601), "u1")
    arguments = x, x[0], UNIT, (0, 1), (-2, 3)
    with emll_tvm.load(host_pack, threads=3) as pack:
        assert pack.meta.threads == 0
        for threads in (1, 2, 9, 0):
            pack.meta.threads = threads
            assert pack.meta.threads == threads
            assert_array_equal(pack.meta.bias_add(*arguments), reference.bias_add(*arguments))
        with pytest.raises(ValueError, match="threads is -1"):
            pack.meta.threads = -1


def test_ranges_that_overflow_float32(pack):
    x, huge = everywhere([255, 0], "u1"), (0, 3e38)
    assert_array_equal(pack.meta.bias_add(x, x, huge, huge, (0, 0)), everywhere([0, LOWEST], "i4"))
    found = pack.meta.quantize(everywhere([-1, 0, 5e-38], "f4"), (0, 1e-37))
    assert_array_equal(found, everywhere([0, 0, 255], "u1"))


def test_two_threads_keep_both_their_settings(host, monkeypatch):
    meta, read = host.meta, host.meta._settings
    other = Thread(target=setattr, args=(meta, "enabled", False))

    def read_then_let_the_other_run():
        monkeypatch.undo()
        settings = read()
        other.start()
        other.join(0.1)
        return settings

    monkeypatch.setattr(meta, "_settings", read_then_let_the_other_run)
    meta.threads = 1
    other.join()
    assert (meta.enabled, meta.threads) == (False, 1)
