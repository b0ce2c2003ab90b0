"""Products on OpenCL have the bits of the CPU's kernels, and of the reference."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.products import assert_matches

from emll_tvm import Requantize, load
from emll_tvm.api.views.tflite_matrix import Matrix
from emll_tvm.reference.gemm import gemm as reference_gemm
from emll_tvm.tools.check.case import random_array

EDGES = (0, 1, 3, 4, 5, 15, 16, 17, 31, 33, 64, 65)


@pytest.fixture(params=["", "cl_arm_integer_dot_product_int8", "cl_khr_integer_dot_product"])
def gpu(request, gpu_pack, mock, monkeypatch):
    dot, before = bool(request.param), mock["dot_kernels"].value
    if dot:
        monkeypatch.setenv("MOCK_DOT", request.param)
    with load(gpu_pack, gpu="opencl") as pack:
        assert pack.gpu and pack.features == (("dotprod",) if dot else ())
        yield pack
    assert (mock["dot_kernels"].value > before) == dot


@pytest.fixture(scope="module")
def cpu(gpu_pack):
    with load(gpu_pack) as pack:
        assert pack.gpu is None
        yield pack


def random_stage(rng, n):
    rounding = rng.choice(["none", "single", "double", "float", "floor", "float_away"])
    dtype, count = rng.choice(["int8", "uint8", "int16"]), rng.choice([None, n])
    scale = 2.0 ** rng.uniform(-14, 1, count)
    if rounding == "none":
        return None
    if rounding == "floor":
        multiplier = np.ceil(scale * 4096).astype(np.int32)
        return Requantize(multiplier=multiplier, shift=-12, offset=9, dtype=dtype, rounding="floor")
    extra = {"offset": 9} if rounding == "float_away" else {"zero_point": 5}
    return Requantize(scale, dtype=dtype, rounding=str(rounding), **extra)


def test_random_products(gpu, cpu):
    for seed in range(300):
        rng = np.random.default_rng(seed)
        m, n, k = (int(rng.choice([rng.choice(EDGES), rng.integers(1, 200)])) for _ in range(3))
        a_type, b_type = rng.choice(["int8", "uint8"], 2)
        a_batch, b_batch = [((), ()), ((), ()), ((3,), ()), ((2,), (2,)), ((), (2,))][seed % 5]
        a, b = (
            random_array(rng, a_type, *a_batch, m, k + 2)[..., :k],
            random_array(rng, b_type, *b_batch, k, n),
        )
        a, b = (
            x.swapaxes(-1, -2).copy().swapaxes(-1, -2) if rng.random() < 0.3 else x for x in (a, b)
        )
        options = {
            "bias": random_array(rng, "int32", n) if rng.random() < 0.7 else None,
            "a_zero_point": int(rng.integers(0, 128)),
            "b_zero_point": rng.integers(0, 128, rng.choice([None, n])),
            "requantize": random_stage(rng, n),
            "clamp": (3, 100) if rng.random() < 0.3 else None,
        }
        expected = cpu.gemm(a, b, **options)
        out = np.zeros_like(expected, order="F" if expected.ndim == 2 and seed % 3 else "C")
        weights = gpu.pack_weights(b) if not b_batch and seed % 2 else b
        np.testing.assert_array_equal(gpu.gemm(a, weights, out=out, **options), expected, str(seed))
        assert_matches(out, reference_gemm(a, b, **options))


def test_sums_that_wrap_around_and_ties(gpu, cpu):
    a, b = np.full((2, 40000), 255, np.uint8), np.full((40000, 3), 255, np.uint8)
    options = {"bias": np.int32([2**31 - 1, -(2**31), 0]), "wrap_around": True}
    assert_matches(gpu.gemm(a, b, **options), reference_gemm(a, b, **options))
    a, b = np.arange(-128, 128).astype(np.int8)[:, None], np.ones((1, 1), np.int8)
    for rounding in ("single", "double", "float", "float_away"):
        how = Requantize(0.25, rounding=rounding)
        assert_matches(gpu.gemm(a, b, requantize=how), reference_gemm(a, b, requantize=how))


@pytest.mark.parametrize("most", [1, 24])
def test_a_driver_may_allow_only_small_work_groups(gpu_pack, mock, monkeypatch, most):
    monkeypatch.setenv("MOCK_GROUP", str(most))
    rng = np.random.default_rng(0)
    a, b = random_array(rng, "int8", 37, 21), random_array(rng, "int8", 21, 70)
    with load(gpu_pack, gpu="opencl") as pack:
        assert_matches(pack.gemm(a, b, a_zero_point=3), reference_gemm(a, b, a_zero_point=3))


def test_a_layer_on_many_threads(gpu):
    rng = np.random.default_rng(0)
    weight, bias = random_array(rng, "int8", 70, 90), random_array(rng, "int32", 70)
    options = {"requantize": Requantize(1e-3, dtype="uint8")}
    layer = gpu.linear(weight, bias, x_zero_point=9, **options)
    inputs = [random_array(rng, "uint8", rows, 90) for rows in range(1, 25)]
    with ThreadPoolExecutor(4) as threads:
        for x, y in zip(inputs, threads.map(layer, inputs), strict=True):
            assert_matches(y, reference_gemm(x, weight.T, bias=bias, a_zero_point=9, **options))


def test_gemmlowp_with_added_offsets(gpu):
    a, b = np.uint8([[1, 2, 3], [4, 5, 6]]), np.uint8([[7, 8], [9, 10], [11, 12]])
    found = gpu.acl.gemmlowp(a_added_offset=-1, b_added_offset=-8).run(a, b)
    assert found.tolist() == [[7, 10], [16, 28]]


def test_other_libraries_products_run_on_the_device(gpu_pack, mock):
    a, b = np.uint8([[1, 2, 3], [4, 5, 6]]), np.uint8([[7, 8], [9, 10], [11, 12]])
    with load(gpu_pack, gpu="opencl") as pack:
        cached = Matrix(a, cache_policy="always")
        for multiply in (
            pack.meta.gemm,
            pack.emll.gemm,
            *[lambda _, b: pack.tflite.gemm(cached, b)] * 2,
        ):
            before = mock["calls_left"].value
            assert multiply(a, b).tolist() == [[58, 64], [139, 154]]
            assert mock["calls_left"].value < before
        assert pack.tflite.cache_info().entries == 1
