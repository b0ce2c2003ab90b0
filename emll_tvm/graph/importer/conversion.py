"""Walks an ONNX graph, and calls each node's converter."""

import inspect
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, TensorProto

import emll_tvm.graph.importer.converters  # noqa: F401
from emll_tvm.graph.importer.files import dtype_of, needed_nodes, read_model, tensor_node
from emll_tvm.graph.importer.registry import CONVERTERS, EXPANDED, Converter, Site
from emll_tvm.graph.importer.safety import require_sound
from emll_tvm.graph.importer.shapes import GivenShape, InputAxis, settle_shapes
from emll_tvm.graph.ir import ops, views
from emll_tvm.graph.ir.evaluation import value_of
from emll_tvm.graph.ir.nodes import (
    Graph,
    Known,
    ModelInput,
    NamedTensor,
    Node,
    Origin,
    Port,
    attribute,
    is_fixed,
)
from emll_tvm.spec.limits import MAX_RANK
from emll_tvm.spec.names import printable, shown
from emll_tvm.spec.sizes import Size, Symbol, highest, stride_of, substitute, symbols_in, terms_of

OLDEST_OPSET = 9
_LATEST_OPSET = onnx.defs.onnx_opset_version()
_MOST_FOLDED = 64  # elements
_LONGEST_REASON = 300
_OUT_OF_SCOPE = {
    "control flow": ("If", "Loop", "Scan"),
    "a recurrent layer": ("GRU", "LSTM", "RNN", "DynamicQuantizeLSTM"),
    "a shape that depends on data": ("Compress", "NonMaxSuppression", "NonZero", "Unique"),
}
# What a converter raises for a node that makes no sense.
_MISFITS: tuple[type[Exception], ...] = (ValueError, TypeError, LookupError, AttributeError)
_MISFITS += (ArithmeticError, MemoryError, RuntimeError, onnx.checker.ValidationError)


class _Dependent(Exception):
    """An extent of an input turned out to follow from others, so the walk starts again."""


def import_model(file: Path, shapes: Mapping[str, GivenShape]) -> Graph:
    """Raises ValueError for a model that cannot be compiled."""
    model = read_model(file)
    nodes, opset = needed_nodes(model.graph), _opset(model.opset_import)
    if not OLDEST_OPSET <= opset <= _LATEST_OPSET:
        raise ValueError(f"it has opset {opset}, and we read {OLDEST_OPSET} to {_LATEST_OPSET}")
    _require_supported(nodes)
    stored = {tensor.name for tensor in model.graph.initializer}
    axes = settle_shapes([x for x in model.graph.input if x.name not in stored], shapes)
    used = {name for node in nodes for name in node.input} | {x.name for x in model.graph.output}
    weights = {x.name: tensor_node(x, file) for x in model.graph.initializer if x.name in used}
    dependent: dict[Symbol, Size] = {}
    while True:
        try:
            return _Walk(model, file, axes, dependent).graph_of(nodes, weights, opset)
        except _Dependent as found:
            (change,) = found.args
            dependent = {key: substitute(size, change) for key, size in dependent.items()} | change


def _opset(imports: Iterable[onnx.OperatorSetIdProto]) -> int:
    versions = (entry.version for entry in imports if entry.domain in ("", "ai.onnx"))
    return max(versions, default=_LATEST_OPSET)


def _operator(node: NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def _name(node: NodeProto) -> str:
    return str(node.name or next(iter(node.output), ""))


def _require_supported(nodes: Sequence[NodeProto]) -> None:
    unsupported = defaultdict[str, list[NodeProto]](list)
    for node in nodes:
        if _operator(node) not in CONVERTERS and _operator(node) not in EXPANDED:
            unsupported[_operator(node)].append(node)
    lines = []
    for operator, (first, *more) in sorted(unsupported.items()):
        count = f"{len(more) + 1} nodes, such as" if more else "1 node,"
        why = [f" ({kind})" for kind, names in _OUT_OF_SCOPE.items() if first.op_type in names]
        lines.append(f"    {printable(operator)}{''.join(why)}: {count} {shown(_name(first))}")
    if lines:
        raise ValueError("\n".join(["it has operators that are not supported:", *lines]))


class _Walk:
    def __init__(
        self,
        model: ModelProto,
        file: Path,
        axes: Mapping[str, Sequence[InputAxis]],
        dependent: Mapping[Symbol, Size],
    ) -> None:
        self._model, self._file = model, file
        self._graph = Graph([], {}, {})
        self._declared = {x.name: x.type for x in (*model.graph.value_info, *model.graph.output)}
        symbols: dict[object, Symbol] = {}

        def extent(axis: InputAxis, place: tuple[str, int]) -> Size:
            if len(axis.extents) == 1:
                return axis.extents[0]
            new = Symbol(f"n{len(symbols)}", axis.extents[0], axis.extents[-1])
            return substitute(symbols.setdefault(axis if axis.name else place, new).size, dependent)

        for value in (x for x in model.graph.input if x.name in axes):
            shape = tuple(extent(axis, (value.name, n)) for n, axis in enumerate(axes[value.name]))
            dtype = dtype_of(value.type.tensor_type.elem_type)
            node = Node(ModelInput(value.name), (), shape, dtype)
            self._graph.inputs[value.name] = Port(node, tuple(x.extents for x in axes[value.name]))
        self._graph.symbols = [symbol for symbol in symbols.values() if symbol not in dependent]

    def graph_of(self, nodes: Sequence[NodeProto], weights: dict[str, Node], opset: int) -> Graph:
        given = weights | {name: port.node for name, port in self._graph.inputs.items()}
        values = {name: _widened(x) for name, x in given.items()}
        for number, node in enumerate(nodes):
            origin = Origin(number, _name(node), node.op_type)
            subject = f"node {shown(origin.name)} ({origin.operator})"
            site, guards = Site(self._graph, subject, opset), len(self._graph.guards)
            try:
                results = self._convert(node, values, site)
                for x in (*results.values(), *(x for x, _ in self._graph.guards[guards:])):
                    for new in attribute(x, origin):
                        require_sound(site, new)
                        self._note_assumptions(new, subject)
            except _MISFITS as error:
                reason = printable(str(error).strip().partition("\n")[0][:_LONGEST_REASON])
                raise ValueError(f"{subject}: {reason}") from error
            for name, x in results.items():
                values[name] = _folded(x)
                attribute(values[name], origin)
                self._name_tensor(name, values[name], origin)
        for output in self._model.graph.output:
            self._graph.outputs[output.name] = self._output(output, values)
        if not self._graph.outputs:
            raise ValueError("it has no output")
        return self._graph

    def _output(self, output: onnx.ValueInfoProto, values: Mapping[str, Node]) -> Node:
        if (x := values.get(output.name)) is None:
            raise ValueError(f"no node gives the output {shown(output.name)}")
        if x.rank > MAX_RANK:
            raise ValueError(f"the output {shown(output.name)} has more than {MAX_RANK} axes")
        declared = output.type.tensor_type.elem_type
        return ops.cast(x, dtype_of(declared)) if declared else x

    def _convert(self, node: NodeProto, values: Mapping[str, Node], at: Site) -> dict[str, Node]:
        if missing := [name for name in node.input if name and name not in values]:
            raise ValueError(f"nothing gives its input {shown(missing[0])}")
        inputs = [values[name] if name else None for name in node.input]
        if onnx.defs.has(_operator(node), at.opset) and not _holds_tensor(node):
            onnx.checker.check_node(node, _checker_context(at.opset))
        if _operator(node) in EXPANDED:
            results = self._expand(node, inputs, at)
        else:
            converter = CONVERTERS[_operator(node)]
            wanted = max((n + 1 for n, name in enumerate(node.output) if name), default=0)
            site = replace(at, outputs=wanted, declared_shape=self._declared_shape(node.output[0]))
            attributes = {each.name: self._attribute(each) for each in node.attribute}
            results = _call(converter, site, inputs, attributes)
        if any(node.output[len(results) :]):
            raise ValueError(f"only its first {len(results)} outputs are supported")
        return {name: _widened(x) for name, x in zip(node.output, results, strict=False) if name}

    def _expand(self, node: NodeProto, inputs: Sequence[Node | None], at: Site) -> list[Any]:
        if not onnx.defs.has(node.op_type, at.opset):
            raise ValueError(f"opset {at.opset} has no such operator")
        schema: Any = onnx.defs.get_schema(node.op_type, at.opset)
        if schema.has_context_dependent_function:
            types = [_type_proto(x).SerializeToString() for x in inputs]
            text = schema.get_context_dependent_function(node.SerializeToString(), types)
            function = FunctionProto.FromString(text)
        else:
            function = schema.function_body
        given = {name: each.default_value for name, each in schema.attributes.items()}
        given |= {each.name: each for each in node.attribute}
        values = {name: x for name, x in zip(function.input, inputs, strict=False) if x}
        for inner in function.node:
            for each in [each for each in inner.attribute if each.ref_attr_name]:
                name = each.name
                each.CopyFrom(given[each.ref_attr_name])
                each.name = name
            inner.input[:] = [name if name in values else "" for name in inner.input]
            if _operator(inner) not in CONVERTERS and inner.op_type not in EXPANDED:
                raise ValueError(f"with these arguments it needs {inner.op_type}, which we lack")
            values |= self._convert(inner, values, replace(at, opset=_opset(function.opset_import)))
        return [values.get(name) for name in function.output]

    def _attribute(self, given: AttributeProto) -> Any:
        value = onnx.helper.get_attribute_value(given)
        if isinstance(value, TensorProto):
            return tensor_node(value, self._file)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _declared_shape(self, name: str) -> list[int | None] | None:
        if name not in self._declared or not self._declared[name].tensor_type.HasField("shape"):
            return None
        dims = self._declared[name].tensor_type.shape.dim
        return [dim.dim_value if dim.HasField("dim_value") else None for dim in dims]

    def _note_assumptions(self, node: Node, subject: str) -> None:
        for gap in node.assumes:
            for symbol in sorted(symbols_in(gap), key=str, reverse=True):
                stride = stride_of(gap, symbol)
                if stride is None or stride not in (1, -1):
                    continue
                equal = symbol.size - gap * stride
                if isinstance(equal, int):
                    raise ValueError(f"it needs {self._axis_of(symbol)} to be {equal}, not a range")
                if all(n > 0 for atoms, n in terms_of(equal) if atoms):
                    raise _Dependent({symbol: equal})
            self._graph.conditions.setdefault(gap, f"{subject}: the inputs' shapes do not suit it")

    def _axis_of(self, symbol: Symbol) -> str:
        name, node = next(
            (name, x) for name, (x, _) in self._graph.inputs.items() if symbol.size in x.shape
        )
        return f"axis {node.shape.index(symbol.size)} of the input {shown(name)}"

    def _name_tensor(self, name: str, x: Node, origin: Origin) -> None:
        order = views.order_of(x)
        held = views.under_reshapes(x.inputs[0] if order else x)
        held = held.inputs[0] if held.applies("flip") else held
        if not held.is_view and not held.is_constant:
            tensor = NamedTensor(name, origin, order and views.inverse(order))
            self._graph.tensors.setdefault(held, tensor)


def _holds_tensor(node: NodeProto) -> bool:
    """ONNX's checker would look for such a tensor's external data in the current folder."""
    return any(each.HasField("t") for each in node.attribute)


def _folded(x: Node) -> Node:
    """A constant, if x comes from a shape with a range, but only from its fixed extents."""
    if x.known != Known.WITH_SHAPES or not is_fixed(x.shape) or highest(x.size) > _MOST_FOLDED:
        return x
    try:
        value = value_of(x)
    except _MISFITS:
        return x
    return x if value.dtype == object else ops.constant(value)


def _widened(x: Node) -> Node:
    """All arithmetic on float16 tensors is in float32."""
    return ops.cast(x, "float32") if x.dtype == "float16" else x


def _call(
    converter: Converter, site: Site, inputs: list[Node | None], attributes: Mapping[str, Any]
) -> list[Node]:
    parameters = inspect.signature(converter).parameters
    takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
    if not takes_any and (unknown := attributes.keys() - parameters.keys()):
        raise ValueError(f"its attribute {shown(min(unknown))} is not supported")
    while inputs and inputs[-1] is None:
        inputs.pop()
    result = converter(*[site] * ("at" in parameters), *inputs, **attributes)
    return [result] if isinstance(result, Node) else list(result)


@cache
def _checker_context(opset: int) -> Any:
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset, "ai.onnx": opset}
    return context


def _type_proto(x: Node | None) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    number = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype))
    shape = [n if isinstance(n, int) else str(n) for n in x.shape]
    return onnx.helper.make_tensor_type_proto(number, shape)
