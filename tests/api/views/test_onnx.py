"""pack.onnx: granularities, special values and bad input."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import emll_tvm
from emll_tvm.reference import onnx as reference
from emll_tvm.tools.check.case import random_array
from emll_tvm.tools.check.view_cases import onnx_cases

each_type = pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
X, Q = np.ones((2, 6), "f4"), np.ones((2, 6), "u1")
LARGEST = np.finfo("f4").max


def everywhere(values, dtype):
    """Repeats values so that each meets the long vectors, the short ones and the scalar tail."""
    return np.resize(np.array(values, dtype), 63)


def assert_both_directions(pack, rng, dtype, shape, axis, block_size, symmetric):
    scales = list(shape) if block_size else [shape[axis]]
    if block_size:
        scales[axis] = -(-shape[axis] // block_size)
    scale = (rng.uniform(0.5, 3, scales) / np.iinfo(dtype).max).astype("f4")
    given = scale, None if symmetric else random_array(rng, dtype, *scales)
    x, q = random_array(rng, "f4", *shape), random_array(rng, dtype, *shape)
    options = {"axis": axis, "block_size": block_size}
    assert_array_equal(
        pack.onnx.quantize_linear(x, *given, output_dtype=dtype, **options),
        reference.quantize_linear(x, *given, output_dtype=dtype, **options),
        strict=True,
    )
    assert_array_equal(
        pack.onnx.dequantize_linear(q, *given, **options),
        reference.dequantize_linear(q, *given, **options),
        strict=True,
    )


@each_type
def test_every_axis_and_kind_of_block(pack, dtype):
    rng = np.random.default_rng(0)
    for shape in ((55,), (4, 6, 102), (3, 51, 1), (1, 1, 5)):
        for axis in range(-1, len(shape) - 1):
            for block_size in (0, 1, 2, 4, 51, 2**31 - 1):
                assert_both_directions(pack, rng, dtype, shape, axis, block_size, block_size == 2)


@pytest.mark.parametrize(
    ("shape", "axis", "block_size"),
    [((700, 601), 0, 0), ((700, 601), 1, 32), ((700, 601), 0, 32), ((2, 700, 601), 1, 0)],
)
def test_threads_share_large_tensors(host_pack, shape, axis, block_size):
    with emll_tvm.load(host_pack, threads=3) as pack:
        assert_both_directions(pack, np.random.default_rng(1), "i1", shape, axis, block_size, False)


def test_the_cases_of_check(pack):
    assert not list(filter(None, (case.mismatch(pack) for case in onnx_cases())))


@each_type
@pytest.mark.parametrize("scales", [1, 63], ids=["per tensor", "per axis"])
def test_ties_extremes_and_nan(pack, dtype, scales):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = everywhere([0.5, 1.5, 2.5, -0.5, -1.5, np.nan, np.inf, -np.inf, 2**31, -3e38, 7e4], "f4")
    steps = everywhere([0, 2, 2, 0, -2, 0, 1e6, -1e6, 1e6, -1e6, 1e6], "i8")
    for zero in (low, 3, high):
        given = np.ones(scales, "f4"), np.full(scales, zero, dtype)
        found = pack.onnx.quantize_linear(x, *given, axis=0)
        assert_array_equal(found, np.clip(steps + zero, low, high))
        found = pack.onnx.dequantize_linear(everywhere([low, high], dtype), *given, axis=0)
        assert_array_equal(found, everywhere([low - zero, high - zero], "f4"))


def test_it_divides_and_does_not_multiply_by_the_reciprocal(pack):
    scale = np.float32(0.3)
    x = ((np.arange(-125, 130) + 0.5) * scale).astype("f4")
    assert (np.rint(x / scale) != np.rint(x * (1 / scale))).any()
    assert_array_equal(pack.onnx.quantize_linear(x, scale, np.int16(0)), np.rint(x / scale))


@pytest.mark.parametrize(
    ("scale", "quantized", "dequantized"),
    [
        (0.0, (0, 9, 255), (0, 0, 0)),
        (-2.0, (11, 9, 7), (8, 0, -8)),
        (np.inf, (9, 9, 9), (-np.inf, np.nan, np.inf)),
        (np.nan, (9, 9, 9), (np.nan,) * 3),
    ],
)
def test_any_scale_has_a_result(pack, scale, quantized, dequantized):
    found = pack.onnx.quantize_linear(everywhere((-4, 0, 4), "f4"), scale, 9)
    assert_array_equal(found, everywhere(quantized, "u1"), strict=True)
    found = pack.onnx.dequantize_linear(everywhere((5, 9, 13), "u1"), scale, 9)
    assert_array_equal(found, everywhere(dequantized, "f4"), strict=True)


def test_int32_may_be_dequantized_in_place(pack):
    x = everywhere([-(2**31), 2**31 - 1, 2**24 + 1], "i4")
    found = pack.onnx.dequantize_linear(x, 0.5, 0, out=x.view("f4"))
    assert_array_equal(found, everywhere([-(2**30), 2**30, 2**23], "f4"))


@pytest.mark.parametrize(
    ("x", "y", "scale", "zero_point"),
    [
        ((0, 0), (0, 0), 1, 0),
        ((510, 510), (255, 255), 2, 0),
        ((-510, -510), (0, 0), 2, 255),
        ((-2.5, 252.5), (0, 254), 1, 2),
        ((-5, 250, np.nan, np.inf, -np.inf), (0, 255, 5, 255, 0), 1, 5),
        ((np.nan, np.inf), (0, 255), 1, 0),
        ((1e-45, -1e-45), (0, 0), 1, 0),
        ((-LARGEST, LARGEST), (0, 255), LARGEST / 255 * 2, 128),
    ],
)
def test_dynamic_quantization_of_special_tensors(pack, x, y, scale, zero_point):
    for library in (pack.onnx, reference):
        found, *parameters = library.dynamic_quantize_linear(everywhere(x, "f4"))
        assert parameters == [scale, zero_point]
        assert_array_equal(found, everywhere(y, "u1"), strict=True)


def test_empty_tensors_and_single_numbers(pack):
    onnx, nothing = pack.onnx, np.empty((0, 3), "f4")
    assert onnx.quantize_linear(nothing, [1, 2, 3]).shape == (0, 3)
    assert onnx.quantize_linear(nothing, [], axis=0).shape == (0, 3)
    assert onnx.dequantize_linear(nothing.astype("i1"), nothing, axis=0, block_size=2).size == 0
    y, scale, zero_point = onnx.dynamic_quantize_linear(nothing)
    assert (y.shape, scale, zero_point) == ((0, 3), 1, 0)
    assert_array_equal(onnx.quantize_linear(np.float32(7), 2), np.array(4, "u1"), strict=True)


def test_strided_arrays(pack):
    x, out = np.arange(6, dtype="f4").reshape(2, 3).T, np.zeros((3, 4), "i2")
    pack.onnx.quantize_linear(x, np.array([1, 9, 0.5], "f4")[::2], [-1, 1], out=out[:, ::2])
    assert out.tolist() == [[-1, 0, 7, 0], [0, 0, 9, 0], [1, 0, 11, 0]]


@pytest.mark.parametrize(
    ("name", "arguments", "options", "error", "message"),
    [
        ("quantize", (X.astype("f2"), 1), {}, TypeError, "x is float16; it must be float32"),
        ("quantize", (X, np.float64(1)), {}, TypeError, "scale is float64"),
        ("quantize", (X, 1, np.int32(0)), {}, TypeError, "zero_point is int32"),
        ("quantize", (X, 1, np.int8(0)), {}, TypeError, "out is uint8; it must be int8"),
        ("quantize", (X, 1, 256), {}, ValueError, "zero_point does not fit in uint8"),
        ("quantize", (X, 1, 0.5), {}, TypeError, "zero_point must hold integers"),
        ("quantize", (X, 1), {"output_dtype": "f2"}, TypeError, "output_dtype is float16"),
        ("quantize", (X, [1, 2]), {}, ValueError, r"scale has the shape \(2,\)"),
        ("quantize", (X, [1, 2]), {"axis": 2}, ValueError, "axis is 2"),
        ("quantize", (X, [1, 2], 0), {"axis": 0}, ValueError, "zero_point has the shape"),
        ("quantize", (X, X[:, :2]), {"block_size": 2}, ValueError, r"the shape \(2, 3\)"),
        ("quantize", (X, 1), {"block_size": -1}, ValueError, "block_size is negative"),
        ("dequantize", (X, 1), {}, TypeError, "x is float32"),
        ("dequantize", (Q, 1, np.int8(0)), {}, TypeError, "zero_point is int8; it must be uint8"),
        ("dequantize", (Q.astype("i4"), 1, 5), {}, ValueError, "that of int32 must be 0"),
        ("dynamic_quantize", (Q,), {}, TypeError, "x is uint8"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(host, name, arguments, options, error, message):
    out = np.full(X.shape, 77, "f4" if name == "dequantize" else "u1")
    with pytest.raises(error, match=message):
        getattr(host.onnx, f"{name}_linear")(*arguments, **options, out=out)
    assert (out == 77).all()


def test_one_blocked_scale_must_fit_the_shape(host):
    x, scale = np.float32([[2, 4, 6, 8]]), np.float32([[2]])
    with pytest.raises(ValueError, match=r"the shape \(1, 2\)"):
        host.onnx.quantize_linear(x, scale, block_size=2)
    with pytest.raises(ValueError, match="axis is 7"):
        host.onnx.quantize_linear(x, scale, axis=7, block_size=4)
    for one, block_size in ((scale, 4), (scale, 0), (2.0, 2)):
        assert_array_equal(host.onnx.quantize_linear(x, one, block_size=block_size), [[1, 2, 3, 4]])
