"""Each bad model gets a ValueError that says what is wrong with it."""

import tracemalloc
from contextlib import suppress

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support.evaluated import run_graph
from support.onnx_text import parsed, single_node

from emll_tvm.graph.importer.conversion import import_model

HOSTILE = 'a"*/\n\x1b[2J%s{0}\\' + "x" * 5000
IMAGE = (1, 4, 5, 5)


def ones(*shape):
    return np.ones(shape, "float32")


def message_of(function, *arguments, **options):
    with pytest.raises(ValueError) as caught:
        function(*arguments, **options)
    return str(caught.value)


def dense_layer():
    return single_node("MatMul(x, w)", x=(2, 4), w=ones(4, 3))


def test_every_unsupported_operator_has_a_count_and_a_name(imported):
    graph = """(float[2] x) => (float[2] y) {
        [first] a = Det(x)
        [second] b = Det(a)
        [unused] u = Bernoulli(x)
        c = NonZero(b)
        [mine] y = my.domain.Relu(c)
    }"""
    assert message_of(imported, parsed(graph)).splitlines() == [
        "it has operators that are not supported:",
        "    Det: 2 nodes, such as 'first'",
        "    NonZero (a shape that depends on data): 1 node, 'c'",
        "    my.domain.Relu: 1 node, 'mine'",
    ]


def test_a_missing_shape_gets_the_line_to_type(imported):
    inputs = "float[batch, length] ids, float[batch, length] mask, float[2, ?] other"
    model = parsed(f"({inputs}) => (float[?, ?] y) {{ y = Add(ids, mask) }}")
    line = message_of(imported, model).splitlines()[-1]
    assert line.strip() == "--shape ids=1xLENGTH --shape other=2xSIZE1"
    assert len(imported(model, ids="1x1..8", other="2x3").symbols) == 1


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ({"z": "2x4"}, "it has no input 'z'; its inputs are 'x'"),
        ({"x": "3x4"}, "has the shape 2x4, so it cannot be 3x4"),
        ({"x": "2"}, "so it cannot be 2"),
        ({"x": "2xfour"}, "is no shape"),
        ({"x": "2x-4"}, "is no shape"),
        ({"x": "2x8..4"}, "is backwards"),
        ({"x": "2x4294967296"}, "above 2^31 - 1"),
    ],
)
def test_a_wrong_shape(imported, shapes, expected):
    assert expected in message_of(imported, dense_layer(), **shapes)


def test_a_range_that_a_weight_rules_out(imported):
    model = parsed("(float[2, k] x) => (float[2, 3] y) { y = MatMul(x, w) }", w=ones(4, 3))
    assert "needs axis 1 of the input 'x' to be 4" in message_of(imported, model, x="2x1..8")


@pytest.mark.parametrize("opset", [8, 1000])
def test_an_opset_that_we_do_not_read(imported, opset):
    assert f"it has opset {opset}" in message_of(imported, single_node("Relu(x)", opset, x=(2,)))


def test_what_is_no_model(tmp_path):
    file = tmp_path / "model.onnx"
    assert message_of(import_model, tmp_path, {}) == "it is a folder: name a file in it"
    assert message_of(import_model, file, {}) == "there is no such file"
    for data in (b"", b"version https://git-lfs.github.com/spec/v1\n", bytes(range(256))):
        file.write_bytes(data)
        assert message_of(import_model, file, {}) == "it is cut short, or not an ONNX model"


def test_a_file_that_is_cut_or_damaged_anywhere(tmp_path):
    file = tmp_path / "model.onnx"
    model = single_node("Conv<pads = [1, 0], strides = [2]>(x, w)", x=(1, 2, 5), w=ones(1, 2, 2))
    del model.opset_import[1:]
    data = model.SerializeToString()
    for n in range(len(data)):
        file.write_bytes(data[:n])
        message_of(import_model, file, {})
        for byte in (0, 0x7F, 0xFF, data[n] ^ 1):
            file.write_bytes(data[:n] + bytes([byte]) + data[n + 1 :])
            with suppress(ValueError):
                import_model(file, {})


def test_a_tensor_with_too_little_data(imported):
    model = dense_layer()
    model.graph.initializer[0].raw_data = bytes(8)
    assert message_of(imported, model) == "the data of the tensor 'w' is damaged"


def test_a_graph_that_does_not_hang_together(imported):
    for nodes, expected in {
        "a = Relu(y)  y = Relu(a)": "its graph has a circle",
        "y = Relu(z)": "nothing gives its input 'z'",
        "z = Relu(x)": "no node gives the output 'y'",
    }.items():
        assert expected in message_of(imported, parsed(f"(float[2] x) => (float[2] y) {{{nodes}}}"))


def with_external_weights(folder, location, shape=(4, 3), offset=0):
    model = single_node("Gather(w, i)", i=[shape[0] - 1])
    w = model.graph.initializer.add(name="w", dims=shape, data_type=TensorProto.FLOAT)
    w.data_location = TensorProto.EXTERNAL
    w.external_data.add(key="location", value=location)
    w.external_data.add(key="offset", value=str(offset))
    (file := folder / "model.onnx").write_bytes(model.SerializeToString())
    return file


def test_external_data_that_is_missing_or_cut_or_elsewhere(tmp_path):
    (folder := tmp_path / "model").mkdir()
    for file in (folder / "weights", tmp_path / "outside"):
        file.write_bytes(ones(4, 3).tobytes())
    for location, offset, expected in [
        ("other", 0, "the weights' file 'other' is missing"),
        ("weights", 4, "is cut short, within the tensor 'w'"),
        ("weights", -4, "is damaged"),
        ("../outside", 0, "lies outside the model's folder"),
        (str(tmp_path / "outside"), 0, "lies outside the model's folder"),
    ]:
        file = with_external_weights(folder, location, offset=offset)
        assert expected in message_of(import_model, file, {})


def test_external_data_of_over_2_gib_is_mapped_and_not_read(tmp_path):
    rows = 3 << 20
    with (tmp_path / "weights").open("wb") as sparse:
        sparse.seek((rows - 1) * 1024)
        sparse.write(ones(256).tobytes())
    tracemalloc.start()
    try:
        graph = import_model(with_external_weights(tmp_path, "weights", (rows, 256)), {})
        assert (run_graph(graph, {})[0] == 1).all()
        assert tracemalloc.get_traced_memory()[1] < 1 << 24
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("call", ["Det(x)", "Softmax<axis = 5>(x)", "Softmax<axis = 0.5>(x)"])
def test_a_hostile_name_is_quoted_and_shortened(imported, call):
    model = single_node(call, x=(2, 2))
    model.graph.node[0].name = HOSTILE
    message = message_of(imported, model)
    assert len(message) < 500
    assert all(line.isprintable() for line in message.split("\n"))
    assert message.count("\n") == (call == "Det(x)")


def test_a_hostile_name_of_an_input_is_quoted_for_the_shell(imported):
    x = helper.make_tensor_value_info("a b;$(c)", TensorProto.FLOAT, ["n"])
    model = helper.make_model(helper.make_graph([], "empty", [x], [x]))
    model.opset_import[0].version = onnx.defs.onnx_opset_version()
    assert message_of(imported, model).endswith("--shape 'a b;$(c)=N'")


@pytest.mark.parametrize(
    ("call", "constants", "expected"),
    [
        ("Relu<alpha = 1.0>(x)", {}, "alpha"),
        ("Transpose<perm = [0, 1, 1, 2]>(x)", {}, "is no order of 4 axes"),
        ("Softmax<axis = -5>(x)", {}, "there is no axis -5 among 4"),
        ("Add(x, c)", {"c": ones(4)}, "does not fit"),
        ("Add(x, c)", {"c": [1]}, "it mixes float32 and int64"),
        ("Not(x)", {}, "it takes integers or bools, and not float32"),
        ("Neg(c)", {"c": [True]}, "it takes numbers, and not bools"),
        ("Concat<axis = 1>(x, c)", {"c": ones(1, 4, 5, 6)}, "does not fit"),
        ("MatMul(x, c)", {"c": ones(6, 2)}, "does not fit"),
        ("Reshape(x, c)", {"c": [3, -1]}, "cannot be reshaped"),
        ("Reshape(x, c)", {"c": [-10, -10]}, "is no shape"),
        ("Reshape(x, x)", {}, "depends on data"),
        ("Expand(x, c)", {"c": [2, 5]}, "does not fit"),
        ("Expand(x, c)", {"c": [2**62, 1, 1, 1]}, "is too large"),
        ("Tile(x, c)", {"c": [1, 1, -1, 1]}, "is no shape"),
        ("Squeeze(x, c)", {"c": [1]}, "cannot be reshaped"),
        ("Split<axis = 1>(x, c)", {"c": [5]}, "does not fit"),
        ("Split<axis = 1>(x, c)", {"c": [6, -2]}, "it splits into [6, -2]"),
        ("Split<num_outputs = 1000000000000>(x)", {}, "it splits into"),
        ("Slice(x, c, c, c, c)", {"c": [0]}, "the steps [0]"),
        ("Pad(x, c)", {"c": [0, 0, -4, 0, 0, 0, -2, 0]}, "it cuts off more than there is"),
        ("Pad(x, c)", {"c": [1, 1]}, "it has 2 pads"),
        ('Pad<mode = "mirror">(x, c)', {"c": [0] * 8}, "its mode is 'mirror'"),
        ("Gather<axis = 1>(x, c)", {"c": [4]}, "an index is out of range"),
        ("GatherElements(x, c)", {"c": np.zeros((1, 4, 6, 5), int)}, "more elements than its data"),
        ("GatherND(x, c)", {"c": [0] * 5}, "5 coordinates for 4 axes"),
        ("OneHot(x, c, v)", {"c": 3, "v": [1.0]}, "cannot be reshaped"),
        ("OneHot(x, c, v)", {"c": -3, "v": [0.0, 1.0]}, "a negative extent"),
        ("Conv(x, c)", {"c": ones(2, 4, 6, 1)}, "its input is smaller than its window"),
        ("Conv(x, c)", {"c": ones(2, 3, 1, 1)}, "do not suit 4 channels"),
        ("Conv<group = 0>(x, c)", {"c": ones(2, 4, 1, 1)}, "in 0 groups"),
        ("Conv<strides = [0, 1]>(x, c)", {"c": ones(2, 4, 1, 1)}, "its strides are [0, 1]"),
        ("Conv<pads = [0, 0, -1, 0]>(x, c)", {"c": ones(2, 4, 1, 1)}, "its pads are"),
        ("ConvTranspose<pads = [3, 0, 3, 0]>(x, c)", {"c": ones(4, 1, 1, 1)}, "its whole result"),
        ("ConvTranspose<strides = [1, 9999999]>(x, c)", {"c": ones(4, 1, 1, 1)}, "a stride"),
        ("MaxPool<kernel_shape = [2]>(x)", {}, "does not suit 2 axes"),
        ("MaxPool<kernel_shape = [2, 2], dilations = [5, 1]>(x)", {}, "smaller than its window"),
        ("LRN<size = -1>(x)", {}, "its size is -1"),
        ("DepthToSpace<blocksize = 3>(x)", {}, "cannot be reshaped"),
        ('Resize(x, "", c)', {"c": [1.0, 1, 0, 1]}, "above 0"),
        ('Resize(x, "", "", c)', {"c": [1, 4, -5, 5]}, "a negative extent"),
    ],
)
def test_a_node_that_makes_no_sense(imported, call, constants, expected):
    message = message_of(imported, single_node(call, x=IMAGE, **constants))
    assert message.startswith(f"node 'y' ({call.partition('(')[0].partition('<')[0]}): ")
    assert expected in message


def test_a_window_that_outgrows_a_short_input_fails_the_run(imported):
    model = parsed("(float[1, 1, n] x) => (float[1, 1, ?] y) { y = Conv(x, w) }", w=ones(1, 1, 3))
    graph = imported(model, x="1x1x1..8")
    assert "smaller than its window" in message_of(run_graph, graph, {"x": ones(1, 1, 2)})
