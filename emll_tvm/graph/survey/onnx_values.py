"""Works out which of an ONNX graph's values are constant, and how they are stored."""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto

Shape = tuple[int | str, ...]  # a name, or "?", stands for an extent that is not fixed

# The operators whose result holds the elements of their first input.
_REARRANGING = {"Identity", "Cast", "CastLike", "Transpose", "Reshape", "Flatten", "Squeeze"}
_REARRANGING |= {"Unsqueeze", "Expand", "Slice", "Split", "DequantizeLinear"}
_RANDOM = ("Random", "Bernoulli", "Multinomial")
_DTYPES = {number: name.lower() for name, number in TensorProto.DataType.items()}
_DTYPES |= {TensorProto.FLOAT: "float32", TensorProto.UNDEFINED: ""}


@dataclass(frozen=True)
class Value:
    dtype: str = ""  # if it is known
    shape: Shape | None = None
    constant: bool = False
    quantized: str = ""  # the type that it was dequantized from
    source: str = ""  # the initializer, or the model's input, whose elements it holds


Scope = ChainMap[str, Value]


def nodes_of(
    graph: GraphProto, outer: Scope | None = None
) -> Iterator[tuple[NodeProto, list[Value]]]:
    """Each node of the graph and of its subgraphs, with its inputs."""
    scope: Scope = ChainMap() if outer is None else outer.new_child()
    inferred = {info.name: _declared(info) for info in (*graph.value_info, *graph.output)}
    for info in graph.input:
        scope[info.name] = replace(_declared(info), source=info.name if outer is None else "")
    for tensor in graph.initializer:
        scope[tensor.name] = _stored(tensor, tensor.dims)
    for sparse in graph.sparse_initializer:
        scope[sparse.values.name] = _stored(sparse.values, sparse.dims)
    for node in graph.node:
        inputs = [scope.get(name, Value(constant=not name)) for name in node.input]
        yield node, inputs
        for subgraph in subgraphs_of(node):
            yield from nodes_of(subgraph, scope)
        for name in filter(None, node.output):
            scope[name] = _result(node, inputs, inferred.get(name, Value()))


def subgraphs_of(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _result(node: NodeProto, inputs: list[Value], inferred: Value) -> Value:
    if node.op_type not in _REARRANGING or not inputs:
        varies = subgraphs_of(node) or node.op_type.startswith(_RANDOM)
        return replace(inferred, constant=not varies and all(value.constant for value in inputs))
    first = inputs[0]
    if node.op_type == "DequantizeLinear":  # ONNX cannot infer ONNX Runtime's version of it
        stored = first.dtype or next((zero_point.dtype for zero_point in inputs[2:]), "")
        return replace(first, dtype=inferred.dtype or "float32", quantized=stored)
    return replace(first, dtype=inferred.dtype or first.dtype, shape=inferred.shape)


def _stored(tensor: TensorProto, shape: Sequence[int]) -> Value:
    return Value(_DTYPES.get(tensor.data_type, ""), tuple(shape), True, source=tensor.name)


def _declared(info: ValueInfoProto) -> Value:
    tensor = info.type.tensor_type
    shape = tuple(
        extent.dim_value if extent.HasField("dim_value") else extent.dim_param or "?"
        for extent in tensor.shape.dim
    )
    return Value(_DTYPES.get(tensor.elem_type, ""), shape if tensor.HasField("shape") else None)
