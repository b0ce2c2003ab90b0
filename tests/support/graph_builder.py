"""Grows an ONNX graph. ONNX Runtime runs each new node, which tells its shapes and its values."""

import numpy as np
from onnx import helper, numpy_helper, shape_inference

from support.evaluated import run_onnxruntime

_IR_VERSION = 10


class Unsuitable(Exception):
    """A step cannot follow this tensor."""


def require(condition):
    if not condition:
        raise Unsuitable


def _has_inferred_shapes(model, results):
    """They differ for some pools with ceil_mode, and ONNX Runtime then refuses the next node."""
    outputs = shape_inference.infer_shapes(model).graph.output
    return all(
        dim.dim_value in (0, extent)
        for output, result in zip(outputs, results, strict=True)
        for dim, extent in zip(output.type.tensor_type.shape.dim, result.shape, strict=False)
    )


class GraphBuilder:
    """A tensor is its name. It has a value for each feed."""

    def __init__(self, random, opset, feeds):
        self.random, self.opset, self.feeds = random, opset, feeds
        self.nodes, self.constants = [], {}
        self.values = {name: [feed[name] for feed in feeds] for name in feeds[0]}
        self.tensors = list(feeds[0])  # those that a step may read

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def between(self, low, high, count=None):
        """Both ends can come."""
        return self.random.integers(low, high + 1, count).tolist()

    def chance(self, share=0.5):
        return bool(self.random.random() < share)

    def shape(self, x):
        """An extent that has a range is None."""
        extents = zip(*(value.shape for value in self.values[x]), strict=True)
        return [each[0] if len(set(each)) == 1 else None for each in extents]

    def fixed_axis(self, x):
        axes = [axis for axis, extent in enumerate(self.shape(x)) if extent]
        require(axes)
        return self.pick(*axes)

    def axis(self, x):
        """Negative only in the opsets that allow that everywhere."""
        rank = len(self.shape(x))
        require(rank)
        return self.between(-rank * (self.opset >= 11), rank - 1)

    def alike(self, x):
        """Some tensor with the shape of x, which may be x."""
        shapes = {y: [value.shape for value in self.values[y]] for y in (*self.tensors, x)}
        return self.pick(*(y for y in shapes if shapes[y] == shapes[x]))

    def constant(self, values, dtype="int64"):
        name = f"c{len(self.constants)}"
        self.constants[name] = numpy_helper.from_array(np.asarray(values, dtype), name)
        return name

    def weights(self, *shape, summed=1):
        """A sum of `summed` products with them stays about as large as its terms."""
        require(None not in shape)
        return self.constant(self.random.standard_normal(shape) / np.sqrt(summed), "float32")

    def positive(self, *shape):
        require(None not in shape)
        return self.constant(self.random.uniform(0.5, 1.5, shape), "float32")

    def add(self, operator, *inputs, outputs=1, **attributes):
        names = [f"t{len(self.nodes)}_{n}" for n in range(outputs)]
        node = helper.make_node(operator, inputs, names, f"n{len(self.nodes)}", **attributes)
        read = [name for name in dict.fromkeys(inputs) if name in self.values]
        model = self.model([node], read, names, declares_outputs=False)
        feeds = [{name: self.values[name][n] for name in read} for n in range(len(self.feeds))]
        try:
            results = [run_onnxruntime(model, feed) for feed in feeds]
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise Unsuitable from error
        require(_has_inferred_shapes(model, results[0]))
        self.nodes.append(node)
        self.values.update(zip(names, zip(*results, strict=True), strict=True))
        return names if outputs > 1 else names[0]

    def add_since(self, opset, operator, x, **arguments):
        """The arguments are inputs from that opset on, and attributes before it."""
        if self.opset < opset:
            return self.add(operator, x, **arguments)
        lists = [name for name, value in arguments.items() if isinstance(value, list)]
        return self.add(operator, x, *(self.constant(arguments.pop(n)) for n in lists), **arguments)

    def reshape(self, x, shape):
        return self.add("Reshape", x, self.constant([-1 if n is None else n for n in shape]))

    def model(self, nodes, inputs, outputs, declares_outputs=True):
        def declared(name, open_axis=None):
            number = helper.np_dtype_to_tensor_dtype(self.values[name][0].dtype)
            shape = [open_axis if n is None else n for n in self.shape(name)]
            return helper.make_tensor_value_info(name, number, shape)

        read = dict.fromkeys(name for node in nodes for name in node.input)
        output = declared if declares_outputs else helper.make_empty_tensor_value_info
        graph = helper.make_graph(
            nodes,
            "random",
            [declared(name, "length" if declares_outputs else None) for name in inputs],
            [output(name) for name in outputs],
            [self.constants[name] for name in read if name in self.constants],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
