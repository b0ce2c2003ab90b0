"""emll-tvm compile, and check, bench and inspect on what it makes."""

import json
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.command import output_of

from emll_tvm.spec.manifest import read_manifest
from emll_tvm.tools.check.onnx_reference import OnnxReference

X = "x=in:0"
HOSTILE = "[bold]third\x1b[2J"
MARK = np.float32(0.123456)  # the second convolution's bias, to find that in the packed weights
CONVOLUTIONS = {"first": (8, 4, 3, 3), "second": (16, 8, 3, 3), HOSTILE: (8, 16, 1, 1)}
HEIGHT, WIDEST = 6, 12


def model_of(nodes, weights, input_name, input_shape, output):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(input_name, TensorProto.FLOAT, input_shape)],
        [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.float32(x), name) for name, x in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def convolutions(doubled=None):
    """Their tensors are stored transposed and, before a padded window, with margins."""
    rng, nodes, weights, last = np.random.default_rng(0), [], {}, X
    for n, (name, shape) in enumerate(CONVOLUTIONS.items()):
        weights[f"w{n}"] = rng.standard_normal(shape) * (0.4 if name == doubled else 0.2)
        weights[f"b{n}"] = np.full(shape[0], MARK if name == "second" else 0.5)
        operands, last = [last, f"w{n}", f"b{n}"], f"y{n}"
        nodes.append(helper.make_node("Conv", operands, [last], name, pads=[shape[2] // 2] * 4))
    return model_of(nodes, weights, X, [1, 4, HEIGHT, "width"], last)


def compiled(folder, model, *options):
    file, pack = folder / "model.onnx", folder / "pack"
    onnx.save(model, file, save_as_external_data=True, location="model.data", size_threshold=0)
    output = output_of("compile", file, "--out", pack, *options)
    return SimpleNamespace(file=file, pack=pack, output=output)


@pytest.fixture(scope="module")
def floats(tmp_path_factory):
    folder = tmp_path_factory.mktemp("floats")
    (log := folder / "empty.jsonl").touch()
    shape = f"{X}=1x4x{HEIGHT}x2..{WIDEST}"
    return compiled(folder, convolutions(), "--device", "host", "--shape", shape, "--log", log)


@pytest.fixture(scope="module")
def narrowed(tmp_path_factory):
    """One list of layers uses sdot, and the other does not."""
    weights = {"w": np.random.default_rng(0).standard_normal((64, 32))}
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"], "product")]
    options = "--device", "cortex-a53,cortex-a55", "--weights", "int8"
    model = model_of(nodes, weights, "x", [8, 64], "y")
    return compiled(tmp_path_factory.mktemp("narrowed"), model, *options)


def test_starting_imports_neither_onnx_nor_tvm():
    code = "import sys, emll_tvm.cli.main; print({'onnx', 'onnxruntime', 'tvm'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_compile_names_each_stage_once_and_sums_up(floats):
    lines = floats.output.splitlines()
    assert lines.count("Reading the model") == lines.count("Compiling kernels") == 1
    assert re.search(r"^Compiled .*pack for host: \d+ layers, \d+ kernels$", floats.output, re.M)
    size = (floats.pack / "model.weights").stat().st_size
    assert f"weights   {size / 1000:.1f} KB" in lines
    assert "libemll_kernels.so" in floats.output and "alive at once" in floats.output
    assert "Warning: the pack holds no plan from" in floats.output


def test_compile_says_how_far_narrow_weights_move_the_outputs(narrowed):
    percent = float(re.search(r"int8 moved the output 'y' by ([\d.]+)%", narrowed.output)[1])
    assert 0.3 < percent < 2  # rounding normal values to 8 bits, in both operands


@pytest.mark.parametrize(
    ("shapes", "status", "message"),
    [
        ([], 1, f"--shape {X}=1x4x6xWIDTH"),
        (["1x4x6x6"], 2, "is not NAME=SHAPE"),
        ([f"{X}=1x4x6x6", f"{X}=1x4x6x7"], 2, f"{X!r} is given twice"),
    ],
)
def test_compile_refuses_bad_shapes(floats, tmp_path, shapes, status, message):
    options = ["--device=host", f"--out={tmp_path}/pack", *(f"--shape={x}" for x in shapes)]
    assert message in output_of("compile", floats.file, *options, status=status)
    assert not any(tmp_path.iterdir())


def test_check_runs_both_ends_of_a_range(floats):
    output = output_of("check", floats.pack)
    assert f"ok       {X}=1x4x6x2\n" in output and f"ok       {X}=1x4x6x12\n" in output
    errors = re.findall(r"'y2': relative error (\S+), within 0.001", output)
    assert len(errors) == 3 and max(map(float, errors)) < 1e-5
    assert "on local matches onnxruntime" in output


def test_check_takes_the_users_inputs(floats, tmp_path):
    x = np.ones((1, 4, HEIGHT, 5), np.float32)
    np.save(tmp_path / "a=b.npy", x)
    np.savez(tmp_path / "all.npz", **{X: x})
    for option in (f"--input={X}={tmp_path}/a=b.npy", f"--inputs={tmp_path}/all.npz"):
        output = output_of("check", floats.pack, option)
        assert f"{X}=1x4x6x5" in output and output.endswith("in 1 run\n")


@pytest.mark.parametrize(
    ("option", "message"),
    [
        (f"--input={X}=doubles.npy", "is float64; it must be float32"),
        (f"--input={X}=wide.npy", "13"),
        (f"--input={X}=objects.npy", "as numpy.save writes"),
        (f"--input={X}=none.npy", "cannot read none.npy"),
        ("--input=z=wide.npy", "has no input 'z'"),
        ("--inputs=wide.npy", "as numpy.savez writes"),
        (f"--shape={X}=1x4x6x13", "was compiled for 1x4x6x2..12"),
        (f"--shape={X}=1x4x6x2..3", "may hold no range"),
        ("--model=wide.npy", "not an ONNX model"),
    ],
)
def test_check_explains_bad_inputs(floats, tmp_path, monkeypatch, option, message):
    monkeypatch.chdir(tmp_path)
    np.save("doubles.npy", np.ones((1, 4, HEIGHT, 5)))
    np.save("wide.npy", np.ones((1, 4, HEIGHT, WIDEST + 1), np.float32))
    np.save("objects.npy", np.array([{}]))
    assert message in output_of("check", floats.pack, option, status=1)


def test_check_names_the_node_whose_weights_are_damaged(floats, tmp_path):
    pack = shutil.copytree(floats.pack, tmp_path / "pack")
    weights = (pack / "model.weights").read_bytes()
    (pack / "model.weights").write_bytes(weights.replace(MARK.tobytes(), b"AAAA", 1))
    output = output_of("check", pack, status=1)
    assert "first node that differs is 'second' (Conv)" in output
    assert "last node that matches is 'first' (Conv)" in output


@pytest.mark.parametrize(
    ("changed", "before"), [("first", None), ("second", "first"), (HOSTILE, "second")]
)
def test_check_names_the_node_that_the_file_changed(floats, tmp_path, changed, before):
    onnx.save(convolutions(doubled=changed), tmp_path / "changed.onnx")
    options = "--model", tmp_path / "changed.onnx", "--shape", f"{X}=1x4x6x7"
    output = output_of("check", floats.pack, *options, status=1)
    assert f"first node that differs is {changed!r}" in output
    assert (f"last node that matches is {before!r}" if before else "No earlier node") in output
    output_of("check", floats.pack, *options, "--tolerance", 0.9)  # it is half of the reference


def test_a_moved_model_is_asked_for(floats, tmp_path):
    pack = shutil.copytree(floats.pack, tmp_path / "pack")
    manifest = json.loads((pack / "manifest.json").read_text())
    manifest["model"]["source"] = str(tmp_path / "gone.onnx")
    (pack / "manifest.json").write_text(json.dumps(manifest))
    assert "with --model" in output_of("check", pack, status=1)
    output_of("check", pack, "--model", floats.file)


def test_the_reference_runs_an_opset_that_onnxruntime_refuses(tmp_path):
    model = model_of([helper.make_node("Neg", ["x"], ["y"])], {}, "x", [2], "y")
    model.opset_import[0].version = 999
    onnx.save(model, tmp_path / "new.onnx")
    reference = OnnxReference(tmp_path / "new.onnx", ["y"])
    assert "evaluator" in reference.engine
    assert reference.run({"x": np.float32([1, -2])})["y"].tolist() == [-1, 2]


def test_the_reference_follows_the_links_of_a_download_cache(floats, tmp_path):
    for name in ("model.onnx", "model.data"):
        (tmp_path / name).symlink_to(floats.file.with_name(name))
    assert "matches onnxruntime" in output_of(
        "check", floats.pack, f"--model={tmp_path}/model.onnx"
    )


def test_check_runs_each_list_of_layers_that_the_place_can(narrowed):
    output = output_of("check", narrowed.pack, "--on", "qemu:cortex-a55")
    assert re.search(r"^ok +x=8x64, with .*dotprod", output, re.M)
    assert re.search(r"^ok +x=8x64, with no optional feature", output, re.M)
    output = output_of("check", narrowed.pack, "--on=qemu:cortex-a53", "--tolerance=1e-4", status=1)
    assert re.search(r"^skipped .*dotprod", output, re.M)
    assert "first node that differs is 'product' (MatMul)" in output


def test_bench_ranks_the_layers(floats, tmp_path):
    output = output_of("bench", floats.pack, "--json", tmp_path / "bench.json")
    report = json.loads((tmp_path / "bench.json").read_text())
    assert (report["format"], report["version"]) == ("emll-model-bench", 1)
    assert report["shapes"] == {X: [1, 4, HEIGHT, WIDEST]}
    assert report["seconds"] > 0 and report["cycles"] is None and not report["modelled"]
    multiplies = {x["node"]: x["multiplies"] for x in report["layers"] if x["multiplies"]}
    assert multiplies == {name: HEIGHT * WIDEST * np.prod(x) for name, x in CONVOLUTIONS.items()}
    rows = output.split("\n\n")[1].splitlines()[1:]
    shares = [float(row.partition("%")[0]) for row in rows]
    assert shares == sorted(shares, reverse=True) and sum(shares) == pytest.approx(100, abs=1)
    assert "GMAC/s" in output and repr(HOSTILE)[1:-1] in output


def test_bench_gives_no_rates_for_a_smaller_shape(floats):
    output = output_of("bench", floats.pack, "--shape", f"{X}=1x4x6x3", "--threads", 2)
    assert f"for {X}=1x4x6x3" in output
    assert set(re.findall(r"^ *[\d.]+% +\S+ +(\S+)", output, re.M)) == {"-"}


def test_bench_counts_modelled_cycles(narrowed, tmp_path):
    options = narrowed.pack, "--on", "model:cortex-a55"
    output = output_of("bench", *options, "--json", tmp_path / "bench.json")
    report = json.loads((tmp_path / "bench.json").read_text())
    assert output.startswith("Modelled on") and f"{report['cycles']:,} modelled cycles" in output
    assert report["cycles"] == sum(layer["cycles"] for layer in report["layers"])
    (product,) = (layer for layer in report["layers"] if layer["multiplies"])
    assert 1 < 8 * 64 * 32 / product["cycles"] < 16  # the A55 issues one sdot in a cycle
    assert "one core" in output_of("bench", *options, "--threads", 2, status=1)
    assert "cycle model" in output_of("bench", narrowed.pack, "--on", "qemu:max", status=1)


@pytest.mark.parametrize(
    "words",
    ["bench --plot=a.png", "bench --workloads=a.csv", "bench --rows=1", "inspect --type=s8"],
)
def test_options_for_kernels_are_refused(floats, words):
    assert "holds a model from `compile`" in output_of(*words.split(), floats.pack, status=2)


@pytest.mark.parametrize(
    "words", ["check --tolerance=1", "check --inputs=a", "bench --threads=1", "inspect --model=a"]
)
def test_options_for_models_are_refused(floats, tmp_path, words):
    manifest = json.loads((floats.pack / "manifest.json").read_text())
    del manifest["model"]
    (tmp_path / "manifest.json").write_text(json.dumps(manifest | {"version": 1}))
    assert "holds kernels from `build`" in output_of(*words.split(), tmp_path, status=2)


def test_inspect_lists_the_ports_and_the_layers(floats):
    output = output_of("inspect", floats.pack)
    assert re.search(rf"^{X} +float32 +1x4x6x2\.\.12$", output, re.M)
    assert re.search(r"^y2 +float32 +1x8x6x2\.\.12$", output, re.M)
    assert output.index("first\n") < output.index("second\n") < output.index(repr(HOSTILE)[1:-1])
    assert re.search(r"^arena .* alive at once$", output, re.M)


def test_inspect_shows_the_layers_of_a_place(narrowed):
    assert "s8_sdot" in output_of("inspect", narrowed.pack)
    assert "s8_sdot" not in output_of("inspect", narrowed.pack, "--on", "qemu:cortex-a53")


def test_inspect_shows_a_models_assembly(narrowed, floats):
    kernels = output_of("inspect", narrowed.pack, "--kernels").split()
    assert kernels == read_manifest(narrowed.pack).kernels
    kernel = next(name for name in kernels if name.endswith("sdot"))
    assert re.search(r"\bsdot\s+v\d", output_of("inspect", narrowed.pack, "--asm", kernel))
    output_of("inspect", narrowed.pack, "--tir", kernel, "--model", floats.file, status=1)
