"""ONNX's own node tests, for the operators that the importer knows."""

import pkgutil
import warnings
from functools import cache
from importlib import import_module
from typing import NamedTuple

import numpy as np
import onnx
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case import node as published

from emll_tvm.graph.importer.conversion import OLDEST_OPSET
from emll_tvm.graph.importer.registry import CONVERTERS, EXPANDED

OPERATORS = frozenset([*CONVERTERS, *EXPANDED])
PLAIN_TYPES = {"float32", "int8", "uint8", "int32", "int64", "bool"}

# The positions of the inputs that exporters write as constants: shapes, axes, scales and the like.
_PARAMETERS = {
    **dict.fromkeys((name for name in OPERATORS if name.startswith("Reduce")), (1,)),
    **dict.fromkeys(("CenterCropPad", "CumProd", "CumSum", "Expand", "Reshape"), (1,)),
    **dict.fromkeys(("Split", "Squeeze", "Tile", "TopK", "Unsqueeze", "Upsample"), (1,)),
    **dict.fromkeys(("DequantizeLinear", "Dropout", "QuantizeLinear"), (1, 2)),
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), (2, 3)),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul"), (1, 2, 4, 5, 6, 7)),
    "ConstantOfShape": (0,),
    "OneHot": (1,),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
}


class NodeCase(NamedTuple):
    name: str
    model: onnx.ModelProto
    feeds: dict[str, np.ndarray]
    outputs: list[np.ndarray]
    rtol: float
    atol: float
    has_plain_types: bool  # whether all its inputs and outputs have one of PLAIN_TYPES

    @property
    def operator(self):
        return self.model.graph.node[0].op_type

    def check(self, results):
        """Takes the outputs in order."""
        for found, expected in zip(results, self.outputs, strict=True):
            if expected.dtype.kind == "f":
                assert_allclose(found, expected, self.rtol, self.atol, True, self.name, strict=True)
            else:
                assert_array_equal(found, expected, self.name, strict=True)


@cache
def node_cases():
    """ONNX's collect_testcases would also build every other operator's, which takes far longer."""
    wanted = {name.lower() for name in OPERATORS} | {"rangeop"}
    with warnings.catch_warnings(action="ignore"):
        for module in pkgutil.iter_modules(published.__path__):
            if module.name.replace("_", "") in wanted:
                import_module(f"{published.__name__}.{module.name}")
    return [
        _adapted(case)
        for case in sorted(published._NodeTestCases, key=lambda case: case.name)
        if "_expanded" not in case.name and case.model.graph.node[0].op_type in OPERATORS
    ]


def _array(value):
    """Sequences and empty optionals stay as they are."""
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    return value if value is None or isinstance(value, list) else np.asarray(value)


def _adapted(case):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    graph, node = model.graph, model.graph.node[0]
    for opset in model.opset_import:  # The logical operators have not changed since before that.
        opset.version = max(opset.version, OLDEST_OPSET)
    inputs, outputs = ([_array(value) for value in values] for values in case.data_sets[0])
    plain = all(isinstance(x, np.ndarray) and x.dtype.name in PLAIN_TYPES for x in inputs + outputs)
    feeds = {value.name: array for value, array in zip(graph.input, inputs, strict=True)}
    fixed = {name for n, name in enumerate(node.input) if n in _PARAMETERS.get(node.op_type, ())}
    for value in [value for value in graph.input if value.name in fixed]:
        graph.initializer.append(numpy_helper.from_array(feeds.pop(value.name), value.name))
        graph.input.remove(value)
    return NodeCase(case.name, model, feeds, outputs, case.rtol, case.atol, plain)
