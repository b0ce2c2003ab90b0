"""pack.onnx and pack.gemm, against the onnx package's node test cases and against onnxruntime."""

from importlib import import_module

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case import node as node_cases

from emll_tvm import Requantize
from emll_tvm.tools.check.case import random_array

OFFERED_TYPES = {"float32", "int8", "uint8", "int16", "uint16", "int32"}
# How many of an operator's cases have only types that we offer, and how many have others.
CASE_COUNTS = {
    "QuantizeLinear": (6, 7),
    "DequantizeLinear": (5, 9),
    "DynamicQuantizeLinear": (4, 0),
    "MatMulInteger": (1, 0),
    "QLinearMatMul": (4, 4),
}


def matmul_integer(pack, a, b, a_zero_point, b_zero_point, **options):
    b_zero_point = b_zero_point.squeeze()
    return pack.gemm(a, b, a_zero_point=a_zero_point.item(), b_zero_point=b_zero_point, **options)


def qlinear_matmul(pack, a, a_scale, a_zero_point, b, b_scale, b_zero_point, scale, zero_point):
    factor = (a_scale * b_scale / scale).squeeze()
    how = Requantize(factor, zero_point=zero_point.item(), dtype=zero_point.dtype, rounding="float")
    return matmul_integer(pack, a, b, a_zero_point, b_zero_point, requantize=how)


def run_node(pack, node, inputs):
    options = {field.name: helper.get_attribute_value(field) for field in node.attribute}
    if "output_dtype" in options:
        options["output_dtype"] = helper.tensor_dtype_to_np_dtype(options["output_dtype"])
    results = {
        "QuantizeLinear": pack.onnx.quantize_linear,
        "DequantizeLinear": pack.onnx.dequantize_linear,
        "DynamicQuantizeLinear": pack.onnx.dynamic_quantize_linear,
        "MatMulInteger": lambda *inputs: matmul_integer(pack, *inputs),
        "QLinearMatMul": lambda *inputs: qlinear_matmul(pack, *inputs),
    }[node.op_type](*inputs, **options)
    return results if isinstance(results, tuple) else (results,)


def assert_node_gives(pack, node, inputs, outputs):
    for found, expected in zip(run_node(pack, node, inputs), outputs, strict=True):
        assert_array_equal(found, expected, str(node), strict=True)


def as_arrays(tensors):
    return [numpy_helper.to_array(t) if isinstance(t, TensorProto) else t for t in tensors]


@pytest.fixture(scope="session")
def published():
    """(node, inputs, outputs). collect_testcases would also build every other operator's."""
    for operator in CASE_COUNTS:
        import_module(f"{node_cases.__name__}.{operator.lower()}")
    return [
        (case.model.graph.node[0], *map(as_arrays, data))
        for case in node_cases._NodeTestCases
        if "_expanded" not in case.name
        for data in case.data_sets
    ]


def split_by_types(published, operator):
    offered, others = [], []
    for node, inputs, outputs in published:
        if node.op_type == operator:
            types = {array.dtype.name for array in (*inputs, *outputs)}
            (offered if types <= OFFERED_TYPES else others).append((node, inputs, outputs))
    return offered, others


@pytest.mark.parametrize("operator", CASE_COUNTS)
def test_published_cases(pack, published, operator):
    offered, others = split_by_types(published, operator)
    for case in offered:
        assert_node_gives(pack, *case)
    assert (len(offered), len(others)) == CASE_COUNTS[operator]


@pytest.mark.parametrize("operator", ["QuantizeLinear", "DequantizeLinear"])
def test_published_cases_of_other_types_are_refused(host, published, operator):
    for node, inputs, _ in split_by_types(published, operator)[1]:
        with pytest.raises(TypeError, match=r"^(x|zero_point|output_dtype) is \w+; it must be"):
            run_node(host, node, inputs)


def asked_of_onnxruntime(operator, *inputs, **attributes):
    names = [f"input{n}" for n in range(len(inputs))]
    results = ["y", "scale", "zero_point"] if operator == "DynamicQuantizeLinear" else ["y"]
    node = helper.make_node(operator, names, results, **attributes)
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in zip(names, inputs, strict=True)
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in results]
    graph = helper.make_graph([node], operator, declared, outputs)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return node, inputs, session.run(None, dict(zip(names, inputs, strict=True)))


def linear_cases(rng, dtype, granularity):
    shape, axis = rng.integers(2, [5, 12, 70]).tolist(), int(rng.integers(-3, 3))
    scales, attributes = [], {}
    if granularity == "axis":
        scales, attributes = [shape[axis]], {"axis": axis}
    elif granularity == "blocked":
        scales, attributes = [*shape], {"axis": axis, "block_size": int(rng.integers(1, 20))}
        scales[axis] = -(-shape[axis] // attributes["block_size"])
    scale = np.array(rng.uniform(0.5, 3, scales) / np.iinfo(dtype).max, "f4")
    zero_point = np.zeros(scales, dtype) if dtype == "i4" else random_array(rng, dtype, *scales)
    q, x = random_array(rng, dtype, *shape), random_array(rng, "f4", *shape)
    yield asked_of_onnxruntime("DequantizeLinear", q, scale, zero_point, **attributes)
    if dtype != "i4":
        # Half of the values lie near a tie, at least for the first scale.
        ties = ((rng.integers(-100, 100, shape) + 0.5) * scale.flat[0]).astype("f4")
        x = np.where(rng.random(shape) < 0.5, x, ties)
        yield asked_of_onnxruntime("QuantizeLinear", x, scale, zero_point, **attributes)


def matmul_cases(rng):
    """uint8 only: with int8 weights, onnxruntime's sums saturate on some x86 CPUs."""
    m, n, k = rng.integers(2, 60, 3)
    a, b = random_array(rng, "u1", m, k), random_array(rng, "u1", k, n)
    a_zero, b_zero, zero = (np.array(rng.integers(100, 156, size), "u1") for size in ((), n, ()))
    a_scale, b_scale = (np.array(rng.uniform(0.01, 0.03, size), "f4") for size in ((), n))
    yield asked_of_onnxruntime("MatMulInteger", a, b, a_zero, b_zero)
    inputs = a, a_scale, a_zero, b, b_scale, b_zero, np.array(0.3, "f4"), zero
    yield asked_of_onnxruntime("QLinearMatMul", *inputs)


@pytest.fixture(scope="session")
def answered():
    rng, cases = np.random.default_rng(0), []
    for _ in range(8):
        for dtype in ("i1", "u1", "i2", "u2", "i4"):
            for granularity in ("tensor", "axis", "blocked"):
                cases += linear_cases(rng, dtype, granularity)
        for centre in (-2, -0.5, 0, 0.3, 2):
            x = (rng.uniform(-1, 1, rng.integers(1, 500)) + centre) * 10 ** rng.uniform(-4, 4)
            cases.append(asked_of_onnxruntime("DynamicQuantizeLinear", x.astype("f4")))
        cases += matmul_cases(rng)
    return cases


def test_random_cases_give_onnxruntimes_bits(pack, answered):
    assert len(answered) == 8 * (27 + 5 + 2)
    for case in answered:
        assert_node_gives(pack, *case)
