"""ACL's operators against gemmlowp and onnxruntime."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx import helper

from emll_tvm.tools.check.case import COLUMNS, random_array


def fields(ctype, names):
    return [(name, ctype) for name in names.split()]


class Product(ctypes.Structure):
    _fields_ = (
        *fields(ctypes.c_void_p, "a b bias"),
        *fields(ctypes.c_int32, "m n k a_offset b_offset"),
        *fields(ctypes.c_int32, "multiplier right_shift result_offset min_bound max_bound"),
    )


@pytest.fixture(scope="session")
def gemmlowp(tmp_path_factory):
    source = Path(__file__).parents[2] / "c/acl_gemmlowp_oracle.cpp"
    library = tmp_path_factory.mktemp("gemmlowp") / "oracle.so"
    flags = ["-shared", "-fPIC", "-pthread", "-DGEMMLOWP_ALLOW_SLOW_SCALAR_FALLBACK"]
    subprocess.run(["g++", *flags, source, "-o", library], check=True)
    return ctypes.CDLL(library)


def run_onnx(nodes, inputs, outputs):
    """A node is (operator, inputs, output)."""
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    nodes = [helper.make_node(kind, names.split(), [output]) for kind, names, output in nodes]
    graph = helper.make_graph(
        nodes, "oracle", declared, list(map(helper.make_empty_tensor_value_info, outputs))
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(outputs, inputs)


def test_sums_and_the_fixed_point_stage_match_gemmlowp(pack, gemmlowp):
    rng = np.random.default_rng(1)
    for right_shift in range(-2, 12):
        m, n, k = map(int, rng.integers(1, (30, 70, 90)))
        reach = 2 if right_shift < 5 else 128  # so that few results saturate
        a, b = (rng.integers(128 - reach, 128 + reach, s, np.uint8) for s in ((m, k), (k, n)))
        bias = rng.integers(-20, 20, n, np.int32)
        offsets = [int(x) - 128 for x in rng.integers(-reach // 2, reach // 2 + 1, 2)]
        multiplier = int(rng.integers(2**30, 2**31)) if right_shift % 2 else 2**30  # makes ties
        how = {"multiplier": multiplier, "right_shift": right_shift, "result_offset": 120}
        how |= {"min_bound": 3, "max_bound": 250}
        product = Product(a.ctypes.data, b.ctypes.data, bias.ctypes.data, m, n, k, *offsets, **how)
        sums, result = np.empty((m, n), np.int32), np.empty((m, n), np.uint8)
        gemmlowp.sums(ctypes.byref(product), sums.ctypes)
        gemmlowp.fixed_point(ctypes.byref(product), result.ctypes)

        stage = pack.acl.OutputStage("quantize_down_fixedpoint", **how, dtype="uint8")
        options = {"a_added_offset": offsets[0], "b_added_offset": offsets[1], "bias": bias}
        np.testing.assert_array_equal(pack.acl.gemmlowp(**options).run(a, b), sums)
        np.testing.assert_array_equal(pack.acl.gemmlowp(**options, stage=stage).run(a, b), result)
        np.testing.assert_array_equal(pack.acl.quantize_down(sums, stage), result)


@pytest.mark.parametrize(("a_type", "b_type"), [("u1", "u1"), ("i1", "i1"), ("u1", "i1")])
@pytest.mark.parametrize("b_batch", [(), (3,)])
def test_sums_match_matmul_integer(pack, a_type, b_type, b_batch):
    rng = np.random.default_rng(2)
    a, b = random_array(rng, a_type, 3, 13, 75), random_array(rng, b_type, *b_batch, 75, 41)
    if b_type == "i1":
        b //= 2  # on AVX2, onnxruntime saturates the sum of two larger products
    a_zero, b_zero = np.array(101, a_type), np.array(37 * (a_type == b_type), b_type)
    inputs = {"a": a, "b": b, "a_zero": a_zero, "b_zero": b_zero}
    (expected,) = run_onnx([("MatMulInteger", " ".join(inputs), "c")], inputs, ["c"])
    product = pack.acl.gemmlowp(a_added_offset=-int(a_zero), b_added_offset=-int(b_zero))
    np.testing.assert_array_equal(product.run(a, b), expected, strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_quantized_add_mul_add_is_within_a_step_of_an_onnx_graph(pack, dtype):
    rng = np.random.default_rng(3)
    shapes = {"x1": (40, COLUMNS), "x2": (40, COLUMNS), "mul": (COLUMNS,), "add": (COLUMNS,)}
    tensors = {name: random_array(rng, dtype, *shape) for name, shape in shapes.items()}
    quantization, parameters = {}, {}
    for name in (*tensors, "sum", "out"):
        scale, zero = rng.uniform(0.01, 0.02), rng.integers(100, 156) + np.iinfo(dtype).min
        quantization[name] = (scale, zero)
        parameters |= {
            f"{name}_scale": np.array(scale, "f4"),
            f"{name}_zero": np.array(zero, dtype),
        }
    nodes = [
        *(("DequantizeLinear", f"{x} {x}_scale {x}_zero", f"real_{x}") for x in tensors),
        ("Add", "real_x1 real_x2", "real_sum"),
        ("Mul", "real_sum real_mul", "product"),
        ("Add", "product real_add", "real_out"),
        *(("QuantizeLinear", f"real_{x} {x}_scale {x}_zero", x) for x in ("sum", "out")),
    ]
    expected = np.array(run_onnx(nodes, tensors | parameters, ["sum", "out"]), int)
    found = pack.acl.add_mul_add(**tensors, quantization=quantization, return_sum=True)
    errors = np.abs(found - expected)
    assert errors.max() <= 1 and errors.mean() < 0.001
