"""Layers made from MatMulNBits weights, against that operator in onnxruntime."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

# MatMulNBitsQuantizer is a wrapper of this routine, and would need the onnx_ir package.
from onnxruntime.capi._pybind_state import quantize_matmul_4bits

import emll_tvm
from emll_tvm.reference.dynamic import input_error

ROWS, COLUMNS = 7, 37


def blocks_in(k, block_size):
    return -(-k // block_size)


def random_weights(random, k, block_size, scale_type, with_zero_points, bits=4):
    """The operator's inputs. The bits beyond K are random too, and must have no effect."""
    blocks = blocks_in(k, block_size)
    b = random.integers(0, 256, (COLUMNS, blocks, block_size * bits // 8), np.uint8)
    # The symmetric quantizer gives scales of either sign.
    scales = random.uniform(-0.1, 0.1, (COLUMNS, blocks)).astype(scale_type)
    zero_points = random.integers(0, 256, (COLUMNS, blocks_in(blocks, 8 // bits)), np.uint8)
    return (b, scales, zero_points) if with_zero_points else (b, scales)


def run_onnxruntime(x, arrays, block_size):
    """In the type of the scales, as the operator requires, and without quantizing x."""
    b, scales, *_ = arrays
    names = ["b", "scales", "zero_points"][: len(arrays)]
    sizes = {
        "K": x.shape[-1],
        "N": len(b),
        "bits": 8 * b.shape[-1] // block_size,
        "block_size": block_size,
    }
    node = helper.make_node(
        "MatMulNBits", ["x", *names], ["y"], domain="com.microsoft", accuracy_level=1, **sizes
    )
    element = helper.np_dtype_to_tensor_dtype(scales.dtype)
    inputs, outputs = ([helper.make_tensor_value_info(name, element, None)] for name in "xy")
    constants = list(map(numpy_helper.from_array, arrays, names))
    model = helper.make_model(
        helper.make_graph([node], "layer", inputs, outputs, constants),
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)],
        ir_version=10,
    )
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {"x": x.astype(scales.dtype)})[0].astype(np.float64)


def float_rows(random, k):
    """Rows of unlike size and offset, which float16 holds exactly."""
    x = random.standard_normal((ROWS, k)) + random.uniform(-3, 3, (ROWS, 1))
    return (x * 4.0 ** random.integers(-2, 3, (ROWS, 1))).astype(np.float16).astype(np.float32)


def whole_step_rows(random, k):
    """Rows that span exactly 255 steps, and so lose nothing in int8."""
    steps = random.integers(0, 256, (ROWS, k))
    steps[:, :2] = 0, 255
    return ((steps - random.integers(0, 256, (ROWS, 1))) / 64).astype(np.float32)


def whole_step_blocks(random, k):
    """Rows whose blocks of 16 each reach 127 steps of their block of 32, and so lose nothing."""
    steps = random.integers(-127, 128, (ROWS, k))
    steps[:, ::16] = 127
    scales = 2.0 ** random.integers(-8, -3, (ROWS, blocks_in(k, 32)))
    return (steps * scales.repeat(32, 1)[:, :k]).astype(np.float32)


def assert_agrees(pack, random, arrays, k, block_size, input_scales="row"):
    bits = 8 * arrays[0].shape[-1] // block_size
    weights = emll_tvm.MatMulNBits(*arrays, k=k, block_size=block_size, bits=bits)
    layer = pack.linear(weights, input_scales=input_scales)
    magnitudes = np.abs(run_onnxruntime(np.eye(k), arrays, block_size))

    def assert_within(x, allowed):
        expected = run_onnxruntime(x, arrays, block_size)
        # onnxruntime sums in float32, and may round weights and results to the type of the scales.
        rounding = k * 2.0**-24 + np.finfo(arrays[1].dtype).eps
        bound = allowed + rounding * np.abs(x) @ magnitudes
        np.testing.assert_array_less(np.abs(layer(x) - expected), bound)
        np.testing.assert_array_less(np.abs(layer(x[0]) - expected[0]), bound[0])

    x = float_rows(random, k)
    assert_within(x, input_error(x, weights, input_scales=input_scales))
    # That bound is a worst case, wide enough to hide a misread weight. This one is not.
    assert_within((whole_step_rows if input_scales == "row" else whole_step_blocks)(random, k), 0)


@pytest.mark.parametrize("with_zero_points", [False, True])
@pytest.mark.parametrize("scale_type", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("k", "block_size"), [(256, 32), (192, 64), (384, 128), (77, 32), (130, 64), (40, 128)]
)
def test_random_weights(pack, k, block_size, scale_type, with_zero_points):
    random = np.random.default_rng(k)
    arrays = random_weights(random, k, block_size, scale_type, with_zero_points)
    assert_agrees(pack, random, arrays, k, block_size)


@pytest.mark.parametrize("input_scales", ["row", "block"])
@pytest.mark.parametrize("with_zero_points", [False, True])
@pytest.mark.parametrize(
    ("k", "block_size", "bits"), [(77, 32, 4), (77, 16, 4), (48, 16, 8), (77, 32, 8), (130, 64, 8)]
)
def test_every_width_and_block(pack, k, block_size, bits, with_zero_points, input_scales):
    random = np.random.default_rng(k)
    arrays = random_weights(random, k, block_size, np.float32, with_zero_points, bits)
    assert_agrees(pack, random, arrays, k, block_size, input_scales)


@pytest.mark.parametrize(
    ("scale", "zero_points", "scale_dtype", "bits_a_weight"),
    [
        (0.1, 0x87, None, 5.25),
        (0.1, 0x88, None, 5),
        (2.0**-24, None, None, 4.5),
        (2.0**-25, None, None, 5),
        (65536, None, None, 5),
        (0.5, 0x87, None, 4.75),
        (0.5, None, "float32", 5),
        (0.1, None, "float16", 4.5),
        (3e-6, None, "float16", 4.5),
    ],
)
def test_only_what_is_needed_is_stored(
    pack, tmp_path, scale, zero_points, scale_dtype, bits_a_weight
):
    n, k = 64, 1024
    b, scales = np.full((n, k // 32, 16), 0x9A, np.uint8), np.full((n, k // 32), scale, np.float32)
    points = None if zero_points is None else np.full((n, k // 64), zero_points, np.uint8)
    layer = pack.linear(emll_tvm.MatMulNBits(b, scales, points, k=k), scale_dtype=scale_dtype)
    pack.save_layers(path := tmp_path / "layer", {"w": layer})
    header_and_columns = 64 + 384 + 2 * 4 * n
    assert (path.stat().st_size - header_and_columns) * 8 == bits_a_weight * n * k
    x = np.zeros(k, np.float32)
    x[32] = 1  # which meets the weight 10, in a block whose zero point is 8
    expected = 2 * float(np.dtype(scale_dtype or "float32").type(scale))
    np.testing.assert_allclose(layer(x), expected, rtol=5e-5)


@pytest.mark.parametrize("symmetric", [False, True])
def test_weights_from_the_quantizer_of_onnxruntime(pack, symmetric):
    random, k, block_size = np.random.default_rng(0), 200, 32
    weight = random.standard_normal((k, COLUMNS), np.float32)
    b, scales, zero_points = map(np.zeros_like, random_weights(random, k, block_size, "f4", True))
    quantize_matmul_4bits(b, weight, scales, zero_points, block_size, COLUMNS, k, symmetric)
    arrays = (b, scales) if symmetric else (b, scales, zero_points)
    assert np.abs(run_onnxruntime(np.eye(k), arrays, block_size) - weight).mean() < 0.1
    assert_agrees(pack, random, arrays, k, block_size)


def test_weights_without_outputs(host):
    b, scales = np.zeros((0, 2, 16), np.uint8), np.zeros((0, 2), np.float32)
    layer = host.linear(emll_tvm.MatMulNBits(b, scales, k=64))
    assert layer(np.ones((3, 64), np.float32)).shape == (3, 0)
