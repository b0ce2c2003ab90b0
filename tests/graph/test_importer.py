"""What the importer's graphs compute, with numpy as the executor."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper
from support.evaluated import run_graph, run_onnxruntime
from support.onnx_cases import OPERATORS, node_cases
from support.onnx_text import parsed, single_node
from support.random_graphs import QUANTIZERS, quantized_graph, random_graph

from emll_tvm.graph.ir.nodes import Contract, in_order

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape, "float32")


def assert_as_onnxruntime(graph, model, **feeds):
    for found, expected in zip(run_graph(graph, feeds), run_onnxruntime(model, feeds), strict=True):
        assert_allclose(found, expected, rtol=1e-4, atol=1e-5, strict=True)


def test_no_node_case_is_wrong_and_few_are_refused(imported):
    refused = []
    for case in node_cases():
        graph = None
        with suppress(ValueError):
            graph = imported(case.model)
        if graph:
            case.check(run_graph(graph, case.feeds))
        elif case.has_plain_types:
            refused.append(case.name)
    assert len(refused) < 0.02 * sum(case.has_plain_types for case in node_cases()), refused


def test_every_operator_of_onnx_has_node_cases():
    untested = OPERATORS - {case.operator for case in node_cases()}
    assert {name for name in untested if "." not in name} == {"SimplifiedLayerNormalization"}


@pytest.mark.parametrize("seed", range(100))
def test_random_graph(imported, seed):
    case = random_graph(seed)
    graph = imported(case.model, **case.shapes)
    for feed in case.feeds:
        case.check(feed, run_graph(graph, feed))


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("quantizer", QUANTIZERS)
def test_quantized_products_multiply_integers(imported, quantizer, seed):
    case = quantized_graph(seed, quantizer)
    graph = imported(case.model, **case.shapes)
    products = [x for x in in_order(graph.roots) if isinstance(x.op, Contract)]
    exact = {x.origin.name for x in products if x.dtype == "int32" or x.op.blocks}
    assert exact >= case.quantized_products
    for feed in case.feeds:
        case.check(feed, run_graph(graph, feed))


ROWS = {"x": (2, 3, 8), "s": (2, 3, 8), "g": floats(8), "b": floats(8), "c": floats(8)}
TABLE = {"i": [4, -1, 0], "t": RANDOM.integers(0, 256, (5, 32), "uint8")}
ZERO_POINTS = RANDOM.integers(0, 256, (5, 2), "uint8")


@pytest.mark.parametrize(
    ("call", "outputs", "tensors"),
    [
        ("SkipLayerNormalization(x, s, g, b, c)", 'y, "", "", z', ROWS),
        ("SkipLayerNormalization<epsilon = 0.1>(x, s, g)", "y", ROWS),
        ("SkipSimplifiedLayerNormalization(x, s, g, b)", 'y, "", "", z', ROWS),
        ("BiasGelu(x, b)", "y", ROWS),
        ("FastGelu(x, b)", "y", ROWS),
        ("QuickGelu(x)", "y", ROWS),
        ("FusedMatMul<alpha = 0.5, transB = 1>(x, s)", "y", ROWS),
        ("FusedMatMul<transA = 1, transBatchA = 1, transBatchB = 1>(x, s)", "y", ROWS),
        ("GatherBlockQuantized<block_size = 16>(t, i, s)", "y", TABLE | {"s": (5, 4)}),
        (
            "GatherBlockQuantized<block_size = 16>(t, i, s, z)",
            "y",
            TABLE | {"s": (5, 4), "z": ZERO_POINTS},
        ),
        ("GatherBlockQuantized<block_size = 16, bits = 8>(t, i, s)", "y", TABLE | {"s": (5, 2)}),
    ],
)
def test_operators_of_onnxruntime(imported, call, outputs, tensors):
    model = single_node(f"com.microsoft.{call}", outputs=outputs, **tensors)
    feeds = {name: floats(*each) for name, each in tensors.items() if isinstance(each, tuple)}
    assert_as_onnxruntime(imported(model), model, **feeds)


def test_dequantized_blocks_of_four_bits_stay_four_bits(imported):
    model = parsed(
        """(float[3, 64] x) => (float[3, 5] y) {
            w = DequantizeLinear<axis = 0, block_size = 32>(q, scales)
            y = MatMul(x, w)
        }""",
        scales=floats(2, 5) / 30,
    )
    steps = RANDOM.integers(-8, 8, 64 * 5).tolist()
    model.graph.initializer.append(helper.make_tensor("q", TensorProto.INT4, (64, 5), steps))
    graph, feeds = imported(model), {"x": floats(3, 64)}
    assert [x.op.blocks.bits for x in in_order(graph.roots) if isinstance(x.op, Contract)] == [4]
    assert_allclose(run_graph(graph, feeds), run_onnxruntime(model, feeds), atol=0.05)


def test_a_grouped_transposed_convolution_with_a_scale_for_each_channel(imported):
    model = parsed(
        """(int8[1, 4, 5] x) => (float[1, 6, ?] y) {
            a = DequantizeLinear(x, scale, zero)
            b = DequantizeLinear(w, scales, zeros)
            y = ConvTranspose<group = 2, strides = [2]>(a, b)
        }""",
        scale=0.01,
        zero=np.int8(3),
        w=RANDOM.integers(-128, 128, (4, 3, 3), "int8"),
        scales=[0.01, 0.02, 0.03],
        zeros=np.array([-5, 0, 9], "int8"),
    )
    graph = imported(model)
    assert [x.dtype for x in in_order(graph.roots) if isinstance(x.op, Contract)] == ["int32"]
    assert_as_onnxruntime(graph, model, x=RANDOM.integers(-128, 128, (1, 4, 5), "int8"))


def test_a_shape_computed_from_shape_cast_and_concat(imported):
    model = parsed(
        """(float[n, 6] x) => (float[?, ?] y) {
            shape = Shape<end = 1>(x)
            rows = Cast<to = 1>(shape)
            more = Mul(rows, factor)
            whole = Cast<to = 7>(more)
            wanted = Concat<axis = 0>(whole, rest)
            y = Reshape(x, wanted)
        }""",
        factor=[3.0],
        rest=[-1],
    )
    graph = imported(model, x="1..9x6")
    assert str(graph.outputs["y"].shape[0]) == "3*n0"
    assert_as_onnxruntime(graph, model, x=floats(5, 6))


def test_the_fixed_extents_of_a_shape_with_a_range_are_constants(imported):
    graph = """(float[n, 6] x) => (int64 y) { shape = Shape(x)  y = Gather(shape, one) }"""
    assert imported(parsed(graph, one=1), x="1..9x6").outputs["y"].is_constant


def test_a_window_that_would_start_in_the_padding_is_dropped(imported):
    window = "kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1"
    for operator in ("MaxPool", "AveragePool"):
        graph = imported(single_node(f"{operator}<{window}>(x)", x=(1, 1, 3, 3)))
        assert graph.outputs["y"].shape == (1, 1, 2, 2)


def test_softmax_and_squeeze_before_opset_13(imported):
    graph = "(float[1, 2, 2] x) => (float[2, 2] y) { p = Softmax(x)  y = Squeeze<axes = [0]>(p) }"
    (y,) = run_graph(imported(parsed(graph, 11)), {"x": np.zeros((1, 2, 2), "float32")})
    assert_array_equal(y, np.full((2, 2), 0.25))


def test_negative_slice_indices_that_arrive_as_data(imported):
    model = parsed("(float[7] x, int64[1] i, int64[1] j) => (float[3] y) { y = Slice(x, i, j) }")
    graph, x = imported(model), floats(7)

    def sliced(start, end):
        return run_graph(graph, {"x": x, "i": np.array([start]), "j": np.array([end])})[0]

    assert_array_equal(sliced(-3, 2**63 - 1), x[-3:])
    assert_array_equal(sliced(-(2**63), -4), x[:3])
    with pytest.raises(ValueError, match="the slice must be 3 long"):
        sliced(5, 8)


@pytest.mark.parametrize("wrong", [5, -6, 2**40, -(2**63)])
def test_an_index_beyond_the_table_fails_the_run(imported, wrong):
    table = floats(5, 3)
    graph = imported(parsed("(int64[2] i) => (float[2, 3] y) { y = Gather(t, i) }", t=table))
    assert_array_equal(run_graph(graph, {"i": np.array([-5, 4])})[0], table[[0, 4]])
    with pytest.raises(ValueError, match="an index is out of range, which is -5 to 4"):
        run_graph(graph, {"i": np.array([0, wrong])})


def test_broadcasting_from_one_element(imported):
    model = single_node("Expand(x, shape)", x=(1,), shape=[1, 1])
    assert_as_onnxruntime(imported(model), model, x=floats(1))
    model = single_node("Min(x, other)", x=(3,), other=(1,))
    assert_as_onnxruntime(imported(model), model, x=floats(3), other=floats(1))


def test_the_statistics_of_float16_do_not_overflow(imported):
    graph = "(float16[1, 2] x) => (float16[1, 2] y) { y = LayerNormalization(x, scale) }"
    graph = imported(parsed(graph, scale=np.ones(2, "float16")))
    assert_array_equal(run_graph(graph, {"x": np.array([[300, -300]], "float16")}), [[[1, -1]]])


@pytest.mark.parametrize("masked", [-np.inf, np.finfo("float32").min])
def test_a_wholly_masked_row_spoils_no_other(imported, masked):
    nodes = "{ scores = Add(x, m)  y = Softmax(scores) }"
    model = parsed(f"(float[3, 4] x, float[3, 4] m) => (float[3, 4] y) {nodes}")
    mask = np.where(np.arange(4) < [[0], [2], [4]], 0, masked).astype("float32")
    assert_as_onnxruntime(imported(model), model, x=floats(3, 4), m=mask)


def test_a_mask_is_found_to_be_as_long_as_the_past_and_the_sequence(imported):
    model = parsed(
        """(float[new] x, float[old] past, float[all] mask) => (float[all] y) {
            keys = Concat<axis = 0>(past, x)
            y = Add(keys, mask)
        }"""
    )
    graph = imported(model, x="1..4", past="0..8", mask="1..12")
    assert len(graph.symbols) == 2
    assert_as_onnxruntime(graph, model, x=floats(3), past=floats(0), mask=floats(3))
    with pytest.raises(ValueError, match="do not agree"):
        run_graph(graph, {"x": floats(3), "past": floats(2), "mask": floats(4)})


def test_an_extent_that_suits_only_some_lengths_becomes_a_condition(imported):
    model = parsed("(float[n] x) => (float[?, 4] y) { y = Reshape(x, shape) }", shape=[-1, 4])
    graph = imported(model, x="1..16")
    assert_as_onnxruntime(graph, model, x=floats(12))
    with pytest.raises(ValueError, match=r"\(Reshape\): the inputs' shapes do not suit it"):
        run_graph(graph, {"x": floats(13)})


def test_the_docs_list_exactly_these_operators():
    page = (Path(__file__).parents[2] / "docs/models.md").read_text()
    rows = re.findall(r"^\| (.+) \| (.+) \|$", page.split("## Operators")[1].split("##")[0], re.M)
    domain = {"ONNX Runtime's own": "com.microsoft."}
    listed = {domain.get(kind, "") + name for kind, names in rows[2:] for name in names.split(", ")}
    assert listed == OPERATORS
