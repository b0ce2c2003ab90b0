"""`pack.emll`, against results recorded from EMLL and against numpy."""

import numpy as np
import pytest
from support.emll_records import QUANTIZED, RECORDS
from support.products import keeps_subnormals

from emll_tvm import UnsupportedError
from emll_tvm.reference import emll as reference
from emll_tvm.tools.check.view_cases import emll_cases

F32, NAN, INF = np.float32, np.nan, np.inf
LONG = 64 + 16 + 7  # a repeated pattern then meets both vector loops and the scalar one
REQUANTIZED = [("i4", dtype) for dtype in QUANTIZED] + [("i2", "u1"), ("i2", "i1")]


def same(found, expected):
    np.testing.assert_array_equal(found[0], expected[0])
    assert (F32(found[1]), found[2]) == (F32(expected[1]), expected[2])


def test_recorded_results(pack):
    for record in RECORDS:
        x, dtype, limits = record.input, record.output.dtype, record.limits
        name, scale = ("quantize", ()) if x.dtype == F32 else ("requantize", (record.input_scale,))
        expected = record.output, record.scale, record.zero_point
        same(getattr(pack.emll, name)(x, *scale, dtype, range=limits), expected)
        same(getattr(reference, name)(x, *scale, dtype, limits), expected)


def test_the_cases_of_check(pack):
    assert [message for case in emll_cases() if (message := case.mismatch(pack))] == []


def test_quantize_examples(pack):
    for x, dtype, limits, scale, zero_point, codes in [
        ([-1, 0, 0.5, 2], "u1", None, 0.011764707, 85, [0, 85, 128, 255]),
        ([1, 2, 3], "u1", None, 0.011764707, 0, [85, 170, 255]),
        ([-5, 0.5, 1.5, 300], "u1", (0, 255), 1, 0, [0, 1, 2, 255]),
        ([-1, 0, 0.5, 2], "u2", None, 4.5777066e-05, 21845, [0, 21845, 32768, 65535]),
        ([-1, 0, 0.5, 2], "i1", None, 0.015748031, 0, [-64, 0, 32, 127]),
        ([-2, -1, 0.5, 1], "i1", None, 0.015625, 0, [-128, -64, 32, 64]),
        ([-2.5, -0.5, 0.5, 2.5], "i1", (-128, 127), 1, 0, [-3, -1, 1, 3]),
        ([0.49999997], "i1", (-128, 127), 1, 0, [0]),
        ([-1, 0, 0.5, 2], "i2", None, 6.103702e-05, 0, [-16384, 0, 8192, 32767]),
        ([-1, NAN, 2, INF, -INF], "u1", None, 0.011764707, 85, [0, 0, 255, 255, 0]),
        ([NAN, INF, -INF, 1e30], "i1", (-128, 127), 1, 0, [0, 127, -128, 127]),
        ([0, NAN, INF], "u2", None, 1, 0, [0, 0, 0]),
        ([5, -INF], "i2", (0, 0), 1, 0, [0, 0]),
        ([-3], "u1", None, 0.011764707, 255, [0]),
    ]:
        found = pack.emll.quantize(np.resize(F32(x), LONG), dtype, range=limits)
        same(found, (np.resize(codes, LONG), scale, zero_point))


@pytest.mark.parametrize("dtype", QUANTIZED)
def test_quantize_at_every_magnitude(pack, dtype):
    rng = np.random.default_rng(1)
    among_subnormals = (1e-45, 1e-42, 1e-38, 7e-37) if keeps_subnormals(pack) else ()
    for reach in (*among_subnormals, 1e-33, 1e-5, 1, 1e20, 3.4e38):
        x = F32(rng.uniform(-reach, reach, LONG))
        for limits in (None, (float(x.min()) / 3, float(x.max()) / 2)):
            found = pack.emll.quantize(x, dtype, range=limits)
            same(found, reference.quantize(x, dtype, limits))
        codes, scale, zero_point = pack.emll.quantize(x, dtype)
        assert np.abs((codes.astype(float) - zero_point) * scale - x).max() <= scale < INF


def test_requantize_examples(pack):
    x = [-1000, 0, 500, 3000]
    for x_, source, dtype, given, limits, scale, zero_point, codes in [
        (x, "i4", "u1", 0.5, None, 7.8431377, 64, [0, 64, 96, 255]),
        (x, "i4", "i1", 0.5, None, 11.811024, 0, [-42, 0, 21, 127]),
        (x, "i4", "u2", 0.5, None, 0.030518044, 16384, [0, 16384, 24576, 65535]),
        (x, "i4", "i2", 0.5, None, 0.045777764, 0, [-10922, 0, 5461, 32767]),
        (x, "i2", "u1", 0.5, None, 7.8431377, 64, [0, 64, 96, 255]),
        (x, "i2", "i1", 0.5, None, 11.811024, 0, [-42, 0, 21, 127]),
        ([-254, -1, 1, 3, 254], "i4", "i1", 1, None, 2, 0, [-127, 0, 1, 2, 127]),
        ([-25400, 99, 100, -100, -101], "i4", "i1", 1, None, 200, 0, [-127, 0, 1, 0, -1]),
        (x, "i4", "u1", 0, None, 0, 0, [0]),
        ([0], "i2", "u1", 0.5, None, 0.5, 0, [0]),
        # EMLL gets these wrong.
        ([-32768, 0, 100], "i2", "i1", 1, None, 258.01575, 0, [-127, 0, 0]),
        ([-(2**31), 0, 100], "i4", "i1", 1, None, 16909320, 0, [-127, 0, 0]),
        ([-(2**31), 0, 100], "i4", "u1", 1, None, 8421505, 255, [0, 255, 255]),
        ([1000], "i4", "u1", 1, (-64, 0), 0.2509804, 255, [255]),
    ]:
        found = pack.emll.requantize(
            np.resize(np.array(x_, source), LONG), given, dtype, range=limits
        )
        same(found, (np.resize(codes, LONG), scale, zero_point))


@pytest.mark.parametrize(("source", "dtype"), REQUANTIZED)
def test_requantize_at_every_magnitude(pack, source, dtype):
    rng, info = np.random.default_rng(2), np.iinfo(source)
    for bits in range(info.bits):
        x = rng.integers(-(2**bits), 2**bits, LONG, source)
        same(pack.emll.requantize(x, 0.3, dtype), reference.requantize(x, 0.3, dtype))
        limits = tuple(sorted(map(int, x[:2])))
        x[[2, -2]], x[[3, -1]] = info.min, info.max
        for given in (limits, None):
            found = pack.emll.requantize(x, 0.3, dtype, range=given)
            same(found, reference.requantize(x, 0.3, dtype, given))


def test_dequantize(pack):
    x = np.resize(np.int32([3, -7, 16777217, 2**31 - 1, -(2**31)]), LONG)
    expected = np.resize([1.5, -3.5, 8388608, 2**30, -(2**30)], LONG)
    np.testing.assert_array_equal(pack.emll.dequantize(x, 0.5), expected)
    np.testing.assert_array_equal(pack.emll.dequantize(x, 0.5, out=x.view(F32)), expected)


def test_bias(pack):
    x = np.int32([[1, 2, 3], [4, 5, 6]])
    terms = {"per_column": np.int32([10, 20, 30]), "per_row": np.int32([100, 200])}
    assert pack.emll.bias(x, 7, **terms, column_scale=2, row_scale=-1, out=x) is x
    assert x.tolist() == [[-72, -51, -30], [-169, -148, -127]]

    x = np.random.default_rng(3).integers(-(2**31), 2**31, (3, LONG), "i4")
    terms = {"per_column": x[0], "column_scale": -(2**31) + 1, "per_row": x[:, 0], "row_scale": 999}
    np.testing.assert_array_equal(pack.emll.bias(x, 5, **terms), reference.bias(x, 5, **terms))

    ones = np.ones((1, LONG), F32)
    assert (pack.emll.bias(ones * 2**24, 1, per_column=ones[0]) == 2**24).all()
    factor = 1 + 2.0**-12
    fused = pack.emll.bias(-ones, per_column=ones[0] * factor, column_scale=factor)
    assert (fused == 2.0**-11 + 2.0**-24).all()


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_a_bias_that_is_off_changes_no_float(pack, dtype):
    x = np.resize(np.array([-0.0, 0.0, NAN, INF, -INF, 1], dtype), (2, LONG))
    off = {"per_column": x[0], "column_scale": 0, "per_row": x[:, 2], "row_scale": 0}
    assert pack.emll.bias(x, **off).tobytes() == x.tobytes()


def test_sums(pack):
    x = np.uint8([[1, 2, 3], [250, 251, 252]])
    assert [pack.emll.sum(x, axis).tolist() for axis in (0, 1)] == [[251, 253, 255], [6, 753]]
    rng = np.random.default_rng(4)
    for shape in [(0, 5), (5, 0), (7, LONG), (8, 1), (523, LONG), (2, 1001)]:
        for x in (rng.integers(0, 256, shape, "u1"), np.full(shape, 255, "u1")):
            for axis in (0, 1):
                np.testing.assert_array_equal(pack.emll.sum(x, axis), x.sum(axis))
    assert pack.emll.sum_squares(np.full(65537, -32768, "i2")) == (2**31 - 32768, 65537 * 2**30)


@pytest.mark.parametrize("dtype", ["f4", "f2", "i1", "u1"])
def test_gemm_examples(pack, dtype):
    a, b = np.arange(1, 7, dtype=dtype), np.arange(7, 13, dtype=dtype)
    if dtype == "f2" and "fp16" not in pack.features and "avx2" not in pack.features:
        with pytest.raises(UnsupportedError, match="f16 sums"):
            pack.emll.gemm(a.reshape(2, 3), b.reshape(3, 2))
        return
    for orders, memory in {
        "FF": [78, 102, 105, 138],
        "FC": [91, 118, 100, 130],
        "CF": [52, 124, 70, 169],
        "CC": [60, 141, 66, 156],
    }.items():
        operands = a.reshape((2, 3), order=orders[0]), b.reshape((3, 2), order=orders[1])
        c = np.ones((2, 2), pack.emll.gemm(*operands).dtype, order=orders[0])
        assert pack.emll.gemm(*operands, beta=2, out=c).ravel("F").tolist() == memory


@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
def test_long_fp16_sums_do_not_stall(host, orders):
    def gemm(a, b, **options):
        return host.emll.gemm(
            np.asarray(a, "f2", orders[0]), np.asarray(b, "f2", orders[1]), **options
        )

    ones = np.ones((1, 4096))
    assert gemm(ones, ones.T, out=np.float16([[NAN]])).item() == 4096
    assert gemm(ones / 10, ones.T).item() == pytest.approx(409.5, rel=0.03)
    rng = np.random.default_rng(0)
    a, b, c = (rng.integers(-1, 2, shape) for shape in [(5, 700), (700, 19), (5, 19)])
    np.testing.assert_array_equal(gemm(a, b, beta=3, out=c.astype("f2")), a @ b + 3 * c)


def test_gemm_edges(pack):
    a = np.full((1, 140000), 255, "u1")
    c = pack.emll.gemm(a, a.T, beta=2**32 - 1, out=np.uint32([[5]]))
    assert c.item() == (255 * 255 * 140000 - 5) % 2**32
    a = np.full((1, 140000), -128, "i1")
    assert pack.emll.gemm(a, a.T).item() == 128 * 128 * 140000 - 2**32
    ones = np.ones((2, 2), F32)
    assert (pack.emll.gemm(ones, ones, out=ones * NAN) == 2).all()
    assert (pack.emll.gemm(ones[:, :0], ones[:0], beta=3, out=ones.copy()) == 3).all()


def test_fc_examples(pack):
    src, weight = np.arange(1, 7, dtype=F32), np.arange(7, 13, dtype=F32)
    for orders, memory in {
        "CC": [158, 264, 239, 354],
        "CF": [150, 268, 222, 367],
        "FC": [189, 298, 216, 328],
        "FF": [176, 303, 200, 336],
    }.items():
        operands = src.reshape((2, 3), order=orders[0]), weight.reshape((3, 2), order=orders[1])
        out = np.full((2, 2), NAN, F32)
        assert pack.emll.fc(*operands, F32([100, 200]), out=out).ravel().tolist() == memory


def test_empty_tensors(pack):
    same(pack.emll.quantize(F32([]), "u1"), ([], 1, 0))
    same(pack.emll.requantize(np.int16([]), 0.5, "i1"), ([], 0.5, 0))
    assert pack.emll.dequantize(np.int32([]), 2).shape == (0,)
    assert pack.emll.bias(np.empty((0, 3), F32), 1).shape == (0, 3)
    assert pack.emll.sum_squares(np.int16([])) == (0, 0)


def test_invalid_calls_name_the_argument_and_leave_the_output(host):
    emll, x, out = host.emll, np.int32([[1, 2]]), np.int8([[9, 9]])
    for error, message, call in [
        (TypeError, "x is int32", lambda: emll.quantize(x, "i1", out=out)),
        (TypeError, "dtype is int16", lambda: emll.requantize(x.astype("i2"), 1, "i2")),
        (ValueError, "range is", lambda: emll.requantize(x, 1, "i1", range=(1, 0), out=out)),
        (ValueError, "values of s32", lambda: emll.requantize(x, 1, "i1", range=(0, 0.5), out=out)),
        (ValueError, "constant is 0.5", lambda: emll.bias(x, 0.5, out=x)),
        (ValueError, "per_row has the shape", lambda: emll.bias(x, per_row=np.int32([1, 2]))),
        (ValueError, "axis is 2", lambda: emll.sum(x.astype("u1"), 2)),
        (ValueError, "a has 2 columns", lambda: emll.gemm(out, out)),
        (ValueError, "beta scales out", lambda: emll.gemm(out, out.T, beta=1)),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert (x.tolist(), out.tolist()) == ([[1, 2]], [[9, 9]])


def test_infinities_alone_and_scales_that_are_not_finite(pack):
    for dtype in ("u1", "i1"):
        same(pack.emll.quantize(F32([INF, -INF, 0]), dtype), ([0, 0, 0], 1, 0))
    x = np.int32([1000, 4000])
    for scale, expected in ((NAN, NAN), (3e38, INF)):
        found = pack.emll.requantize(x, scale, "u1")
        np.testing.assert_equal((found.values.tolist(), found.scale), ([64, 255], expected))


def test_lists_are_converted(host):
    assert host.emll.fc(F32([[2]]), F32([[3]]), [1.0]).item() == 7
    assert host.emll.bias(np.float16([[2]]), per_column=[1], per_row=[0.5]).item() == 3.5
