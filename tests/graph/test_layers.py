"""The command `workloads`, and models as --workloads."""

import json
import pickle
import struct
import sys
import zipfile
from itertools import pairwise

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import save_file
from support.command import output_of

import emll_tvm
from emll_tvm.cli.main import main
from emll_tvm.spec.manifest import read_manifest
from emll_tvm.spec.workloads import Workload
from emll_tvm.spec.workloads_file import read_workloads
from emll_tvm.tools.tune import tuner

K, N = 8, 24
MICROSOFT = {"domain": "com.microsoft"}
BFLOAT16, INT4 = map(helper.tensor_dtype_to_np_dtype, (TensorProto.BFLOAT16, TensorProto.INT4))


def node(op, inputs, output="y", **attributes):
    return helper.make_node(op, inputs.split(), [output], **attributes)


def graph_of(nodes, inputs=(), **constants):
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        for name, dtype, shape in inputs
    ]
    tensors = [numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items()]
    result = helper.make_empty_tensor_value_info(nodes[-1].output[0])
    return helper.make_graph(nodes, "graph", declared, [result], tensors)


def model_of(nodes, x="f4", inputs=(), functions=(), **constants):
    constants = {"s": np.float32(1), "zs": np.int8(0), "zu": np.uint8(0)} | constants
    graph = graph_of(nodes, [("x", x, ["rows", K]), *inputs], **constants)
    domains = (("", 21), ("com.microsoft", 1), ("local", 1))
    opsets = [helper.make_opsetid(*domain) for domain in domains]
    return helper.make_model(graph, opset_imports=opsets, functions=functions)


def kn(dtype="f4"):
    return np.zeros((K, N), dtype)


def listed(*arguments):
    """The rows under the header, and the notes."""
    result = CliRunner().invoke(main, ["workloads", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    header, *rows = result.stdout.splitlines()
    assert header == "type,m,n,k"
    return rows, result.stderr


@pytest.fixture
def saved(tmp_path):
    def save(model):
        onnx.save(model, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save


MATMUL, BY_V = node("MatMul", "x w"), node("MatMul", "x v")
DEQUANTIZE = node("DequantizeLinear", "w s", "v")
BRANCH = graph_of([node("MatMul", "x w", "inner")])
DENSE = helper.make_function(
    "local", "Dense", ["x", "w"], ["y"], [MATMUL], [helper.make_opsetid("", 21)]
)
LAYERS = {
    "MatMul": ("f32p", model_of([MATMUL], w=kn())),
    "fp16": ("f16f32p", model_of([MATMUL], "f2", w=kn("f2"))),
    "bf16": ("f32p", model_of([MATMUL], BFLOAT16, w=kn(BFLOAT16))),
    "Gemm": ("f32p", model_of([node("Gemm", "x w")], w=kn())),
    "transB": ("f32p", model_of([node("Gemm", "x w", transB=1)], w=kn().T)),
    "weight first": ("f32p", model_of([node("Gemm", "w x", transB=1)], w=kn().T)),
    "transA": ("f32p", model_of([node("Gemm", "w x", transA=1, transB=1)], w=kn())),
    "stacked": ("f32p", model_of([MATMUL], w=kn()[None])),
    "Constant": (
        "f32p",
        model_of([node("Constant", "", "w", value=numpy_helper.from_array(kn())), MATMUL]),
    ),
    "Identity, Cast, Transpose": (
        "f32p",
        model_of(
            [
                node("Identity", "w", "same"),
                node("Cast", "same", "wide", to=TensorProto.FLOAT),
                node("Transpose", "wide", "v"),
                BY_V,
            ],
            w=kn("f2").T,
        ),
    ),
    "Reshape, Mul": (
        "f32p",
        model_of(
            [node("Reshape", "w shape", "matrix"), node("Mul", "matrix s", "v"), BY_V],
            w=kn().ravel(),
            shape=[K, -1],
        ),
    ),
    "subgraph": (
        "f32p",
        model_of([node("If", "c", then_branch=BRANCH, else_branch=BRANCH)], w=kn(), c=True),
    ),
    "function": (
        "f32p",
        model_of([node("Dense", "x w", domain="local")], functions=[DENSE], w=kn()),
    ),
    "int8 weights": ("f32s8p", model_of([DEQUANTIZE, BY_V], w=kn("i1"))),
    "int4 weights": ("f32s4p", model_of([DEQUANTIZE, BY_V], w=kn(INT4))),
    "QDQ": (
        "qu8s8p",
        model_of(
            [DEQUANTIZE, node("DequantizeLinear", "x s", "real"), node("MatMul", "real v")],
            "u1",
            w=kn("i1"),
        ),
    ),
    "MatMulInteger": ("s8u8p", model_of([node("MatMulInteger", "x w")], "i1", w=kn("u1"))),
    "QLinearMatMul": (
        "q8p",
        model_of([node("QLinearMatMul", "x s zs w s zs s zs")], "i1", w=kn("i1")),
    ),
    "DynamicQuantizeMatMul": (
        "f32s8p",
        model_of([node("DynamicQuantizeMatMul", "x w s", **MICROSOFT)], w=kn("i1")),
    ),
    "MatMulNBits": (
        "f32s4p",
        model_of(
            [node("MatMulNBits", "x w s", K=K, N=N, bits=4, block_size=32, **MICROSOFT)],
            w=np.zeros((N, 1, 16), "u1"),
        ),
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_found_however_onnx_writes_it(saved, name):
    kind, model = LAYERS[name]
    assert listed(saved(model)) == ([f"{kind},1,{N},{K}"], "")


def test_each_shape_is_listed_once_for_each_count_of_rows(saved, tmp_path):
    nodes = [node("MatMul", "x w", "a"), node("MatMul", "x w", "b"), node("MatMul", "a v")]
    model = saved(model_of(nodes, w=kn(), v=np.zeros(N, "f4")))
    (tmp_path / "layers.csv").write_text(output_of("workloads", model, "--rows", "7, 62 .. 64,7"))
    expected = [Workload("f32p", m, n, k) for n, k in ((N, K), (1, N)) for m in (7, 62, 63, 64)]
    assert read_workloads(tmp_path / "layers.csv") == expected


@pytest.mark.parametrize(("weights", "kind"), [("int8", "f32s8p"), ("INT4", "f32s4p")])
def test_only_float_weights_will_be_quantized(saved, weights, kind):
    nodes = [node("MatMul", "x w", "a"), node("MatMulInteger", "q v")]
    model = saved(model_of(nodes, inputs=[("q", "u1", [1, K])], w=kn(), v=kn("i1")))
    assert listed(model, "--weights", weights)[0] == [f"{kind},1,{N},{K}", f"u8s8p,1,{N},{K}"]


def test_products_of_two_activations_are_noted(saved):
    nodes = [MATMUL, node("Gemm", "y y", "scores", transB=1), node("MatMul", "scores y", "z")]
    rows, notes = listed(saved(model_of(nodes, w=kn())))
    assert rows == [f"f32p,1,{N},{K}"]
    assert notes == "Note: skipped 'scores' and 1 more: it is a product of two activations\n"


def test_a_subgraph_s_input_hides_a_weight_of_that_name(saved):
    body = graph_of([node("MatMul", "x w", "inner")], [("w", "f4", [K, N])])
    model = saved(model_of([node("Scan", "x", body=body, num_scan_inputs=1)], w=kn()))
    assert "two activations" in output_of("workloads", model, status=1)


def test_external_data_is_not_opened(tmp_path):
    model = model_of([node("Transpose", "w", "v"), BY_V], w=kn().T)
    options = {"save_as_external_data": True, "location": "data", "size_threshold": 0}
    onnx.save(model, tmp_path / "model.onnx", **options)
    (tmp_path / "data").unlink()
    assert listed(tmp_path / "model.onnx")[0] == [f"f32p,1,{N},{K}"]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (model_of([node("Relu", "x")]), "no matrix product"),
        (model_of([MATMUL], inputs=[("w", "f4", [K, "width"])]), "symbolic shape '8, width'"),
        (model_of([MATMUL], inputs=[("w", "f4", [K, N])]), "is an input of the model"),
        (
            model_of([node("Reshape", "w to", "v"), BY_V], inputs=[("to", "i8", [2])], w=kn()),
            "symbolic",
        ),
        (model_of([MATMUL], "f8", w=kn("f8")), "no type of workload has double weights"),
        (model_of([node("Relu", "x", domain="unknown")]), "not valid ONNX"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_model_without_a_layer_says_why(saved, model, message):
    assert message in output_of("workloads", saved(model), status=1)


def test_safetensors_lists_weights_and_no_tables(tmp_path):
    tables = ("embeddings.word_embeddings", "wte", "shared", "model.embed_tokens", "tok_emb")
    tensors = {f"{name}.weight": np.zeros((99, K), "f4") for name in tables} | {
        "a.weight": np.zeros((N, K), "f4"),
        "a.bias": np.zeros(N, "f4"),
        "b.weight": np.zeros((N, K), "f2"),
        "c.weight": np.zeros((N, K), "i1"),
        "c.weight_scale": np.zeros((N, 1), "f4"),
        "conv.weight": np.zeros((4, 3, 3, 3), "f4"),
        "embed_out.weight": np.zeros((50, K), "f4"),
        "embeddings.position_ids": np.zeros((1, 9), "i8"),
    }
    save_file(tensors, tmp_path / "hash")
    rows, notes = listed(tmp_path / "hash")
    assert rows == [f"f32p,1,{N},{K}", f"f16f32p,1,{N},{K}", f"f32s8p,1,{N},{K}", f"f32p,1,50,{K}"]
    assert "and 4 more: it is an embedding table" in notes and "'conv.weight'" in notes
    assert listed(tmp_path / "hash", "--layout", "kn")[0][0] == f"f32p,1,{K},{N}"


def test_safetensors_data_is_not_loaded(tmp_path):
    """16 GiB of bfloat16, which numpy has no type for, in a sparse file."""
    size, side = 2**29, 2**14
    header = json.dumps(
        {
            f"{n}.weight": {
                "dtype": "BF16",
                "shape": [side, side],
                "data_offsets": [n * size, (n + 1) * size],
            }
            for n in range(32)
        }
    ).encode()
    with (tmp_path / "large.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        file.truncate(8 + len(header) + 32 * size)
    assert listed(tmp_path / "large.safetensors")[0] == [f"f32p,1,{side},{side}"]


def test_shards_are_read_through_their_index_or_folder(tmp_path):
    for name, n in (("a", 3), ("b", 5), ("unlisted", 7)):
        save_file({f"{name}.weight": np.zeros((n, K), "f4")}, tmp_path / f"{name}.safetensors")
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {f"{n}.weight": f"{n}.safetensors" for n in "ab"}}))
    assert listed(index)[0] == listed(tmp_path)[0] == [f"f32p,1,3,{K}", f"f32p,1,5,{K}"]
    (tmp_path / "b.safetensors").unlink()
    assert "shard 'b.safetensors' is missing" in output_of("workloads", index, status=1)
    index.write_text('{"weight_map": [')
    assert "no index of safetensors shards" in output_of("workloads", index, status=1)


@pytest.mark.parametrize("name", ["model.onnx", "model.safetensors"])
def test_a_model_that_is_cut_short_anywhere_is_refused(saved, tmp_path, name):
    saved(helper.make_model(graph_of([MATMUL], [("x", "f4", [1, K])], w=kn())))
    save_file({"w": kn()}, tmp_path / "model.safetensors")
    whole = (tmp_path / name).read_bytes()
    for length in (*range(0, len(whole), 23), *range(len(whole) - 8, len(whole))):
        (tmp_path / name).write_bytes(whole[:length])
        assert "cut short" in output_of("workloads", tmp_path / name, status=1)


def test_foreign_files_are_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        archive.writestr("data.pkl", pickle.dumps({}))
    (tmp_path / "empty").mkdir()
    for name, data, message in (
        ("model.pt", None, "a zip archive"),
        ("model.onnx", pickle.dumps({}), "a pickle"),
        ("model.gguf", b"GGUF\3\0\0\0", "a GGUF file"),
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("notes.txt", b"type,m,n,k", "neither an ONNX model nor safetensors"),
        ("lost.onnx", None, "No such file"),
        ("empty", None, "holds no .safetensors or .onnx file"),
    ):
        if data:
            (tmp_path / name).write_bytes(data)
        assert message in output_of("workloads", tmp_path / name, status=1)


def test_a_missing_package_is_named(saved, monkeypatch):
    model = saved(model_of([MATMUL], w=kn()))
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert output_of("workloads", model, status=1).endswith("package onnx: pip install onnx\n")


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        *((("--rows", rows), 2, "as in 1,7,32") for rows in ("", "0", "4..2", "1,x", "-1", "1.5")),
        (("--rows", 2**27), 1, "rows are too many"),
        (("--layout", "kn"), 1, "--layout is for safetensors"),
    ],
)
def test_bad_options_are_refused(saved, options, status, message):
    model = saved(model_of([MATMUL], w=kn()))
    assert message in output_of("workloads", model, *options, status=status)


def test_build_bench_and_tune_take_a_model(saved, tmp_path, monkeypatch):
    model = saved(model_of([MATMUL], w=kn()))
    pack = emll_tvm.build("host", tmp_path / "pack", workloads=model)
    assert read_manifest(pack).operators == ["gemm_f32"]
    report = output_of("bench", pack, "--workloads", model, "--rows", "3,5")
    assert f"3x{N}x{K}" in report and f"5x{N}x{K}" in report

    searched = []  # a search takes long, and has tests of its own
    monkeypatch.setattr(
        tuner.Tuner, "on_cores", lambda _, layers, *__: searched.extend(layers) or []
    )
    options = ("--on", "local", "--log", tmp_path / "log", "--workloads", model, "--rows", 3)
    output_of("tune", *options, status=1)
    assert searched == [Workload("f32p", 3, N, K)]


def test_python_builds_for_weights_that_will_be_quantized(saved, tmp_path):
    model, out = saved(model_of([MATMUL], w=kn())), tmp_path / "pack"
    with pytest.raises(ValueError, match="weights is 'int2'; it can be int8 or int4"):
        emll_tvm.build("host", out, workloads=model, weights="int2")
    with pytest.raises(ValueError, match="weights needs a model"):
        emll_tvm.build("host", out, weights="int8")
    emll_tvm.build("host", out, workloads=model, weights="int4")
    assert read_manifest(out).operators == ["linear_int4"]


def test_a_workloads_file_takes_no_option_of_a_model(tmp_path):
    (tmp_path / "layers.csv").write_text("type,m,n,k\nf32,1,2,3\n")
    options = ("--device", "host", "--out", tmp_path / "pack", "--weights", "int8")
    for file in ((), ("--workloads", tmp_path / "layers.csv")):
        assert "need a model" in output_of("build", *options, *file, status=2)


def test_a_zero_point_gives_the_type_that_onnx_cannot_infer(saved):
    names = ["x", "first", "second", "y"]
    chain = [node("QGemm", f"{x} s zs w s zs b s zs", y, **MICROSOFT) for x, y in pairwise(names)]
    model = model_of(chain, "i1", w=np.zeros((K, K), "i1"), b=np.zeros(K, "i4"))
    rows, notes = listed(saved(model), "--weights", "int4")
    assert rows == [f"q8p,1,{K},{K}"] and "--weights int4 does nothing here" in notes


def test_a_folder_from_hugging_face(tmp_path):
    (tmp_path / "onnx").mkdir()
    onnx.save(model_of([MATMUL], w=kn()), tmp_path / "onnx/model.onnx")
    onnx.save(model_of([MATMUL], "f2", w=kn("f2")), tmp_path / "onnx/model_fp16.onnx")
    assert listed(tmp_path)[0] == [f"f32p,1,{N},{K}"]


@pytest.mark.parametrize(
    ("kind", "ties", "is_tied"),
    [("LlamaForCausalLM", True, 1), ("LlamaForCausalLM", False, 0), ("XLMRobertaModel", True, 0)],
)
def test_a_head_that_shares_the_table_of_tokens(tmp_path, kind, ties, is_tied):
    tensors = {"model.embed_tokens.weight": np.zeros((99, K), "f4"), "a.weight": kn().T.copy()}
    save_file(tensors, tmp_path / "model.safetensors")
    config = {"architectures": [kind], "tie_word_embeddings": ties}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert set(listed(tmp_path)[0]) == {f"f32p,1,{N},{K}", *[f"f32p,1,99,{K}"] * is_tied}


@pytest.mark.parametrize("command", ["workloads", "compile"])
def test_an_operator_s_name_that_is_not_utf_8(tmp_path, command):
    data = model_of([MATMUL], w=kn()).SerializeToString().replace(b"MatMul", b"Mat\xfful")
    (file := tmp_path / "model.onnx").write_bytes(data)
    options = ("--device", "host", "--out", tmp_path / "pack") if command == "compile" else ()
    [line] = output_of(command, file, *options, status=1).splitlines()[-1:]
    assert "a name in it is not UTF-8" in line
