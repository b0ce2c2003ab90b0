"""Finds the products in an ONNX file. Its external data is never opened."""

import math
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import onnx
from onnx import GraphProto, ModelProto, NodeProto
from onnx.shape_inference import InferenceError, infer_shapes

from emll_tvm.graph.importer.files import read_model
from emll_tvm.graph.survey.findings import FLOAT_TYPES, QUANTIZED_TYPES, Survey, WeightShape
from emll_tvm.graph.survey.onnx_values import Value, nodes_of, subgraphs_of
from emll_tvm.spec.names import shown
from emll_tvm.spec.workloads import LAYER_TYPES

_LARGEST_SHAPE_TENSOR = 64  # shape inference may need the values of a smaller tensor

# The names of layer types, by the dtypes of the input and the weight.
_INTEGER = {name: t for name, t in LAYER_TYPES.items() if t.packed and t.sums == "int32"}
_SUMS = {t[:2]: name for name, t in _INTEGER.items() if not t.requantizes and t.inputs != "int16"}
_REQUANTIZED = _SUMS | {t[:2]: name for name, t in _INTEGER.items() if t.result == t.inputs}


class _Operator(NamedTuple):
    b: int = 1  # the index of the input b; a has the index 0
    integer_types: dict[tuple[str, str], str] | None = None
    quantizes: bool = False
    a_zero_point: int = 2  # the index of that input, which has a's type


_OPERATORS = {
    "MatMul": _Operator(),
    "Gemm": _Operator(),
    "MatMulInteger": _Operator(integer_types=_SUMS),
    "QLinearMatMul": _Operator(3, _REQUANTIZED),
}
_ONNX_RUNTIME_OPERATORS = {
    "Attention": _Operator(),
    "DynamicQuantizeMatMul": _Operator(quantizes=True),
    "FusedGemm": _Operator(),
    "FusedMatMul": _Operator(),
    "MatMulIntegerToFloat": _Operator(integer_types=_SUMS, a_zero_point=4),
    "QAttention": _Operator(integer_types=_SUMS, a_zero_point=6),
    "QGemm": _Operator(3, _REQUANTIZED),
}
_DOMAINS = {"": _OPERATORS, "ai.onnx": _OPERATORS, "com.microsoft": _ONNX_RUNTIME_OPERATORS}
_UNREAD = {"Conv", "ConvInteger", "QLinearConv", "FusedConv", "ConvTranspose", "Einsum", "LSTM"}
_UNREAD |= {"DynamicQuantizeLSTM", "GRU", "RNN", "MatMulBnb4", "MoE", "QMoE"}


class _Skipped(Exception):
    pass


def survey_onnx(file: Path) -> Survey:
    survey = Survey()
    for node, inputs in nodes_of(_with_shapes(file).graph):
        name = node.name or next(iter(node.output), node.op_type)
        try:
            if operator := _DOMAINS.get(node.domain, {}).get(node.op_type):
                survey.add(name, _product(node, operator, inputs))
            elif node.op_type == "MatMulNBits":
                survey.add(name, _low_bit_product(node))
            elif node.op_type in _UNREAD:
                survey.skip(name, f"the products within {node.op_type} are not listed")
        except _Skipped as reason:
            survey.skip(name, str(reason))
    return survey


def _with_shapes(file: Path) -> ModelProto:
    model = read_model(file)
    _drop_weights(model.graph)
    try:
        return infer_shapes(model, data_prop=True)
    except (InferenceError, onnx.checker.ValidationError, RuntimeError) as error:
        raise ValueError(f"its graph is not valid ONNX: {shown(str(error))}") from None


def _drop_weights(graph: GraphProto) -> None:
    """Shape inference would copy the weights several times."""
    in_nodes = (each.t for node in graph.node for each in node.attribute if each.HasField("t"))
    for tensor in (*graph.initializer, *in_nodes):
        if math.prod(tensor.dims) > _LARGEST_SHAPE_TENSOR:
            for field in ("raw_data", "float_data", "int32_data", "int64_data", "double_data"):
                tensor.ClearField(field)
    for node in graph.node:
        for subgraph in subgraphs_of(node):
            _drop_weights(subgraph)


def _product(node: NodeProto, operator: _Operator, inputs: list[Value]) -> WeightShape:
    if len(inputs) <= operator.b:
        raise _Skipped("it lacks an operand")
    a, b = inputs[0], inputs[operator.b]
    if operator.integer_types and not a.dtype and len(inputs) > operator.a_zero_point:
        a = replace(a, dtype=inputs[operator.a_zero_point].dtype)  # ONNX cannot infer it
    if a.constant and b.constant:
        raise _Skipped("a product of two constants is computed only once")
    if b.constant:
        return WeightShape(_type(operator, a, b), *_extents(b, not _integer(node, "transB")))
    if a.constant:  # as its transpose, this is a layer too
        return WeightShape(_type(operator, b, a), *_extents(a, bool(_integer(node, "transA"))))
    if b.source and len(b.shape or ()) == 2:  # as when a model is exported without its weights
        _extents(b, k_first=True)
        raise _Skipped("its weight is an input of the model, and no constant")
    raise _Skipped("it is a product of two activations")


def _extents(weight: Value, k_first: bool) -> tuple[int, int]:
    """N and K. A stack of weights counts as one of them."""
    match weight.shape:
        case (int(k),):
            return 1, k
        case (*_, int(rows), int(columns)):
            return (columns, rows) if k_first else (rows, columns)
        case None | ():
            raise _Skipped("its weight's shape is symbolic, and known only when the model runs")
    shape = shown(", ".join(map(str, weight.shape or ())))
    raise _Skipped(f"its weight has the symbolic shape {shape}")


def _type(operator: _Operator, x: Value, weight: Value) -> str:
    if operator.quantizes:
        found: str | None = QUANTIZED_TYPES["int8"]
    elif operator.integer_types:  # without a zero point, ONNX Runtime's quantizers give uint8
        found = operator.integer_types.get((x.dtype or "uint8", weight.dtype))
    elif weight.quantized:
        weights_only = QUANTIZED_TYPES.get(weight.quantized.removeprefix("u"))
        found = _REQUANTIZED.get((x.quantized, weight.quantized), weights_only)
    else:
        found = FLOAT_TYPES.get(weight.dtype)
    if not found:
        raise _Skipped(f"no type of workload has {weight.quantized or weight.dtype} weights")
    return found


def _low_bit_product(node: NodeProto) -> WeightShape:
    bits = _integer(node, "bits") or 4
    if f"int{bits}" not in QUANTIZED_TYPES:
        raise _Skipped(f"no type of workload has weights of {bits} bits")
    return WeightShape(QUANTIZED_TYPES[f"int{bits}"], _integer(node, "N"), _integer(node, "K"))


def _integer(node: NodeProto, name: str) -> int:
    return next((attribute.i for attribute in node.attribute if attribute.name == name), 0)
