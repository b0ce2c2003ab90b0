"""Runs a model through the importer and numpy, or through ONNX Runtime."""

import onnxruntime

from emll_tvm.graph.ir.evaluation import evaluate
from emll_tvm.spec.sizes import substitute
from emll_tvm.tools.check.onnx_reference import with_unsigned_weights


def symbols_of(graph, feeds):
    """Raises ValueError, as a compiled model does, for shapes that the graph does not allow."""
    extents = [
        pair
        for name, port in graph.inputs.items()
        for pair in zip(port.node.shape, feeds[name].shape, strict=True)
    ]
    symbols = {symbol: dict(extents)[symbol.size] for symbol in graph.symbols}
    if any(substitute(size, symbols) != extent for size, extent in extents):
        raise ValueError("the inputs' shapes do not agree")
    for size, message in graph.conditions.items():
        if substitute(size, symbols):
            raise ValueError(message)
    return symbols


def run_graph(graph, feeds):
    """Gives the outputs in order. A guard that holds raises ValueError with its message."""
    guards, outputs = dict(graph.guards), dict.fromkeys(graph.outputs.values())
    for node, value in evaluate(graph.roots, feeds, symbols_of(graph, feeds)):
        assert value.dtype == node.dtype, node.op
        if node in guards and value.item():
            raise ValueError(guards[node])
        if node in outputs:
            outputs[node] = value
    return [outputs[node] for node in graph.outputs.values()]


def run_onnxruntime(model, feeds):
    """Without its rewrites, which change how quantized models round."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = (
        with_unsigned_weights(model).SerializeToString() if hasattr(model, "graph") else str(model)
    )
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"]).run(None, feeds)
