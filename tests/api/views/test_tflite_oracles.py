"""TFLite's GEMM against LiteRT and gemmlowp, bit for bit."""

import ctypes
import subprocess
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.litert import convolve
from support.tflite import Matrix, factor_options, random_call

SHAPES = [(1, 1, 1), (37, 50, 1), (16, 7, 5), (70, 33, 45)]


def litert_calls(types, per_row):
    """Powers of two give many ties, which is where the roundings part."""
    rng = np.random.default_rng(2)
    for shape, ties in product(SHAPES, (False, True)):
        lhs, rhs, options = random_call(rng, types, shape)
        lhs = Matrix(np.maximum(lhs.data, -127)) if types[0] == "int8" else lhs
        if ties:
            lhs = Matrix((lhs.data // 64).astype(types[0]), lhs.zero_point // 64)
            rhs = Matrix(rhs.data // 16, rhs.zero_point // 16)
        exponents = rng.uniform(-4, 0, shape[0] if per_row else None)
        lhs_scale = np.float32(2 ** np.floor(exponents) if ties else 2**exponents / 100)
        scales = (lhs_scale, *np.float32((0.5, 0.5) if ties else rng.uniform(0.5, 1, 2)))
        yield lhs, rhs, options["bias"] >> 8 * ties, scales, options["dst_zero_point"]


@pytest.mark.parametrize(
    ("types", "per_row"),
    [
        (("int8",) * 3, True),
        (("int8",) * 3, False),
        (("uint8",) * 3, False),
        (("int8", "int16", "int16"), True),
    ],
)
def test_double_is_litert_s_reference_kernel(pack, types, per_row):
    for lhs, rhs, bias, scales, zero_point in litert_calls(types, per_row):
        # LiteRT multiplies the scales in float32 for uint8, and in float64 for the others.
        wide = np.float32 if types[0] == "uint8" else np.float64
        factor = np.float64(wide(scales[0]) * wide(scales[1])) / np.float64(scales[2])
        options = factor_options(factor, "double") | {"bias": bias, "dst_zero_point": zero_point}
        expected = convolve("BUILTIN_REF", lhs, rhs, bias, scales, zero_point)
        found = pack.tflite.gemm(lhs, rhs, rounding="double", **options)
        assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(("dtype", "per_row"), [("int8", True), ("int8", False), ("uint8", False)])
def test_float_is_litert_s_xnnpack_delegate(pack, dtype, per_row):
    for lhs, rhs, bias, scales, zero_point in litert_calls((dtype,) * 3, per_row):
        options = {"scale": scales[0] * scales[1] / scales[2], "dst_zero_point": zero_point}
        expected = convolve("BUILTIN", lhs, rhs, bias, scales, zero_point)
        found = pack.tflite.gemm(lhs, rhs, bias=bias, rounding="float", **options)
        assert_array_equal(found, expected, strict=True)


def test_floats_are_near_litert_s(pack):
    for shape in SHAPES:
        lhs, rhs, options = random_call(np.random.default_rng(3), ("float32",) * 3, shape)
        expected = convolve("BUILTIN_REF", lhs, rhs, options["bias"])
        assert_allclose(pack.tflite.gemm(lhs, rhs, **options), expected, atol=1e-5)


@pytest.fixture(scope="session")
def gemmlowp(tmp_path_factory):
    source = Path(__file__).parents[2] / "c/gemmlowp_oracle.cpp"
    library = tmp_path_factory.mktemp("gemmlowp") / "oracle.so"
    flags = ["-std=c++14", "-shared", "-fPIC", "-pthread", "-DGEMMLOWP_ALLOW_SLOW_SCALAR_FALLBACK"]
    subprocess.run(["g++", *flags, source, "-o", library], check=True)
    return ctypes.CDLL(str(library)).gemmlowp_gemm


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32"])
def test_double_is_gemmlowp(pack, gemmlowp, dtype):
    rng = np.random.default_rng(4)
    for shape, per_row, ties in product(SHAPES, (False, True), (False, True)):
        types = ("uint8", "uint8", dtype)
        lhs, rhs, options = random_call(rng, types, shape, rounding="double", per_row=per_row)
        if ties and dtype != "int32":
            options["multiplier_fixedpoint"] &= 2**30
        multipliers, exponents = (
            np.full(shape[0], options.get(f"multiplier_{part}", 0), "i4")
            for part in ("fixedpoint", "exponent")
        )
        expected = np.empty(shape[::2], dtype, "F")
        zero_points = lhs.zero_point, rhs.zero_point, options.get("dst_zero_point", 0)
        call = np.int32([*shape, *zero_points, expected.itemsize])
        arrays = call, lhs.data, rhs.data, options["bias"], multipliers, exponents, expected
        gemmlowp(*(array.ctypes for array in arrays))
        assert_array_equal(pack.tflite.gemm(lhs, rhs, **options), expected, strict=True)
