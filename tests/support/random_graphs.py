"""Small random ONNX models, in floats and as ONNX Runtime's quantizers write them."""

import logging
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import onnx
from numpy.testing import assert_allclose
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.capi._pybind_state import quantize_matmul_4bits, quantize_matmul_8bits
from onnxruntime.quantization import QuantFormat, QuantType

from support import graph_steps
from support.evaluated import run_onnxruntime
from support.graph_builder import GraphBuilder, Unsuitable, require

QUANTIZERS = ("QDQ", "QOperator", "dynamic", "MatMulNBits")
_FLOAT_PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm")
_INTEGER_PRODUCTS = ("QLinearConv", "QLinearMatMul", "QGemm", "ConvInteger", "MatMulInteger")
_MOST_NODES, _MOST_ELEMENTS = 25, 20_000


class RandomModel(NamedTuple):
    model: onnx.ModelProto
    shapes: dict[str, str]
    feeds: list[dict[str, np.ndarray]]
    tolerance: float  # as a share of an output's largest magnitude, or of `magnitude` if larger
    magnitude: float = 1

    def check(self, feed, results):
        """Compares the outputs, in order, with ONNX Runtime's."""
        for found, expected in zip(results, run_onnxruntime(self.model, feed), strict=True):
            atol = self.tolerance * max(np.abs(expected).max(), self.magnitude)
            assert_allclose(found, expected, rtol=0, atol=atol, strict=True)

    @property
    def quantized_products(self):
        """The names of the nodes that must not multiply floats."""
        nodes = self.model.graph.node
        dequantized = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
        return {
            node.name
            for node in nodes
            if node.op_type in (*_INTEGER_PRODUCTS, "MatMulNBits")
            or (node.op_type in _FLOAT_PRODUCTS and dequantized.issuperset(node.input[:2]))
        }


def random_graph(seed, opset=None):
    """It has 5 to 25 nodes. A third of the graphs have an axis with a range, and three feeds."""
    random = np.random.default_rng(seed)
    drawn = int(random.integers(9, 22))
    g, shapes = _started(random, opset or drawn, random.choice([2, 3, 3, 4, 4, 4, 5]))
    _grow(g, graph_steps.STEPS, g.between(5, 20))
    return RandomModel(_finished(g), shapes, g.feeds, 1e-4)


def convolution_graph(seed, opset):
    """One convolution, with enough channels for several tiles, and often with an activation."""
    random = np.random.default_rng(seed)
    g, shapes = _started(
        random, opset, random.choice([3, 4, 4, 4]), channels=random.integers(1, 41)
    )
    _grow(g, [*[graph_steps.convolution] * 4, graph_steps.transposed_convolution], 1)
    _grow(g, [graph_steps.activation, graph_steps.clip], g.between(1, 2))
    return RandomModel(_finished(g), shapes, g.feeds, 1e-4)


def quantized_graph(seed, quantizer, opset=None):
    """Its tolerance allows for a few values that round the other way, and for what follows."""
    random = np.random.default_rng([seed, QUANTIZERS.index(quantizer)])
    of_matrices = quantizer == "MatMulNBits" or random.random() < 0.3
    drawn = int(random.integers(13, 22))
    g, shapes = _started(random, opset or drawn, 3 if of_matrices else 4, of_matrices)
    products = graph_steps.PRODUCTS[:3] if quantizer == "dynamic" else graph_steps.PRODUCTS
    _grow(g, [_dense] if of_matrices else products, 1)
    _grow(g, (*graph_steps.PRODUCTS, *graph_steps.LAYERS), g.between(3, 8))
    # A step of a large tensor can reach a small output whole, as through a Clip.
    magnitude = max(np.abs(value).max() for name in g.tensors for value in g.values[name]) / 2
    if quantizer == "MatMulNBits":
        return RandomModel(_in_blocks(g, _finished(g)), shapes, g.feeds, 0.04, magnitude)
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "quantized.onnx")
        onnx.save(_finished(g), source)
        logging.disable(logging.WARNING)  # the quantizers give advice on every model
        try:
            _quantize(g, quantizer, source, target)
        finally:
            logging.disable(logging.NOTSET)
        return RandomModel(onnx.load(target), shapes, g.feeds, 0.04, magnitude)


def _dense(g, x):
    k = g.shape(x)[-1]
    return g.add("MatMul", x, g.weights(k, g.between(8, 70), summed=k))


def _in_blocks(g, model):
    """ONNX Runtime's tool for this needs another package, so we call the function beneath it."""
    block, is_symmetric, bits = g.pick(16, 32, 64), g.chance(), g.pick(4, 4, 8)
    for node in (node for node in model.graph.node if node.op_type == "MatMul"):
        (stored,) = (each for each in model.graph.initializer if each.name == node.input[1])
        weights = numpy_helper.to_array(stored)
        (k, n), blocks = weights.shape, -(-len(weights) // block)
        parts = {
            "values": np.zeros((n, blocks, block * bits // 8), "uint8"),
            "scales": np.zeros((n, blocks), "float32"),
            "zero_points": np.zeros((n, -(-blocks * bits // 8)), "uint8"),
        }
        values, scales, zero_points = parts.values()
        quantize = quantize_matmul_4bits if bits == 4 else quantize_matmul_8bits
        quantize(values, weights, scales, zero_points, block, n, k, is_symmetric)
        names = [f"{stored.name}_{part}" for part in parts][: 2 if is_symmetric else 3]
        model.graph.initializer.remove(stored)
        model.graph.initializer.extend(map(numpy_helper.from_array, parts.values(), names))
        node.op_type, node.domain, node.input[1:] = "MatMulNBits", "com.microsoft", names
        sizes = {"K": k, "N": n, "bits": bits, "block_size": block}
        node.attribute.extend(helper.make_attribute(*pair) for pair in sizes.items())
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def _trips(node):
    """Whether the quantizer would fail to find a scale for each channel of the node's bias."""
    grouped = any(each.name == "group" and each.i > 1 for each in node.attribute)
    return node.op_type == "ConvTranspose" and grouped and len(node.input) == 3


def _quantize(g, quantizer, source, target):
    # On x86 without VNNI, ONNX Runtime's sums of full-range uint8 times int8 saturate.
    u8, s8 = QuantType.QUInt8, QuantType.QInt8
    activations, weights = g.pick((u8, u8), (u8, s8), (s8, s8))
    options = {"weight_type": weights, "per_channel": g.chance() and not any(map(_trips, g.nodes))}
    options["reduce_range"] = quantizer != "QDQ" and weights == s8
    if quantizer == "dynamic":
        untyped = {"DefaultTensorType": TensorProto.FLOAT}
        return quantization.quantize_dynamic(source, target, extra_options=untyped, **options)
    feeds = iter(g.feeds)
    return quantization.quantize_static(
        source,
        target,
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        QuantFormat[quantizer],
        activation_type=activations,
        extra_options={"ActivationSymmetric": g.chance(0.3), "WeightSymmetric": g.chance(0.7)},
        **options,
    )


def _started(random, opset, rank, has_long_rows=False, channels=0):
    """A builder that has only inputs, and the shapes of those."""
    shape = [random.choice([1, 1, 2, 3]), *random.integers(2, 6 if rank == 5 else 14, rank - 1)]
    shape[1] = channels or shape[1]
    if has_long_rows:
        shape[-1] = random.integers(20, 150)
    samples, texts = [shape], list(map(str, shape))
    if random.random() < 1 / 3:
        may_vary = rank < 4 and not channels
        axis = random.choice([n for n in range(rank - has_long_rows) if n != 1 or may_vary])
        low = random.integers(1, 7)
        high = low + random.integers(3, 18)
        lengths = (random.integers(low + 1, high), low, high)
        samples = [[*shape[:axis], length, *shape[axis + 1 :]] for length in lengths]
        texts[axis] = f"{low}..{high}"
    names = ["x", "y"][: random.integers(1, 3)]
    feeds = [{name: random.standard_normal(each, "float32") for name in names} for each in samples]
    return GraphBuilder(random, opset, feeds), dict.fromkeys(names, "x".join(texts))


def _grow(g, steps, count):
    """Until there are `count` nodes. Most steps follow the last, so that chains are long."""
    while len(g.nodes) < count:
        before = len(g.nodes)
        try:
            x = g.pick(*steps)(g, g.tensors[-1] if g.chance(0.75) else g.pick(*g.tensors))
            require(len(g.nodes) <= _MOST_NODES and all(map(_is_tame, g.values[x])))
            g.tensors.append(x)
        except Unsuitable:
            del g.nodes[before:]


def _is_tame(value):
    small = 0 < value.ndim <= 5 and 0 < value.size <= _MOST_ELEMENTS
    return small and 0.05 < np.abs(value).max() < 30


def _finished(g):
    """Its outputs are the tensors that nothing reads, and sometimes one that something does."""
    read = {name for node in g.nodes for name in node.input}
    made = [name for name in g.tensors if name not in g.feeds[0]]
    also = g.pick(*made) if g.chance(0.3) else None
    return g.model(g.nodes, g.feeds[0], [name for name in made if name not in read or name == also])
