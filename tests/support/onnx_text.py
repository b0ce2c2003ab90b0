"""ONNX models that a test spells out, in ONNX's own text format."""

import numpy as np
import onnx.parser
from onnx import numpy_helper


def parsed(graph, opset=21, **constants):
    """`graph` is as in "(float[2] x) => (float[2] y) { y = Relu(x) }"."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    model = onnx.parser.parse_model(f"{header} small {graph}")
    for name, values in constants.items():
        array = np.asarray(values)
        array = array.astype("float32") if array.dtype == "float64" else array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def single_node(call, opset=21, outputs="y", **tensors):
    """A tuple is the shape of a float input, and anything else is a constant."""
    shapes = {name: each for name, each in tensors.items() if isinstance(each, tuple)}
    inputs = ", ".join(f"float{list(shape)} {name}" for name, shape in shapes.items())
    constants = {name: each for name, each in tensors.items() if name not in shapes}
    model = parsed(f"({inputs}) => () {{ {outputs} = {call} }}", opset, **constants)
    names = filter(None, model.graph.node[0].output)
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    return model
