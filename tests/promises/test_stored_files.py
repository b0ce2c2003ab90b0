"""The second promise: what a user stored with a release opens whole."""

import json
import platform
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from support.command import output_of
from support.saved_layers import check_layers, make_layers, pattern
from support.tuning import records_in

import emll_tvm
from emll_tvm.reference.gemm import gemm as reference_gemm

A55 = "qemu:cortex-a55"
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="runs an x86-64 pack")


def manifest_of(pack):
    return json.loads((pack / "manifest.json").read_text())


@pytest.fixture(scope="module", params=[pytest.param("local", marks=on_x86), A55])
def released_pack(request, release):
    folder = release / ("x86" if request.param == "local" else "arm")
    with emll_tvm.load(folder, on=request.param, threads=2) as pack:
        yield pack


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "uint8"])
def test_a_pack_multiplies(released_pack, dtype):
    a, b = pattern(dtype, 2, 13, 35), pattern(dtype, 35, 67)
    expected = reference_gemm(a, b)
    for weights in (b, np.asfortranarray(b), released_pack.pack_weights(b)):
        assert not expected.mismatches(released_pack.gemm(a, weights)).any()


def test_a_pack_makes_saves_and_opens_every_kind_of_layer(released_pack, tmp_path):
    layers = make_layers(released_pack)
    check_layers(layers)
    released_pack.save_layers(tmp_path / "saved", layers)
    check_layers(released_pack.load_layers(tmp_path / "saved"))


def test_a_pack_runs_the_interfaces_of_other_libraries(released_pack):
    pack, a, b = released_pack, pattern("uint8", 5, 9), pattern("uint8", 9, 7)
    sums = a.astype(int) @ b
    matrices = pack.tflite.Matrix(a), pack.tflite.Matrix(b)
    np.testing.assert_array_equal(pack.emll.gemm(a, b), sums)
    np.testing.assert_array_equal(pack.tflite.gemm(*matrices, dtype=np.int32), sums)
    np.testing.assert_array_equal(pack.acl.gemmlowp().run(a, b), sums)
    np.testing.assert_array_equal(pack.meta.gemm(a, b), sums)
    np.testing.assert_array_equal(pack.onnx.dequantize_linear(a, np.float32(0.5)), a / 2)
    scaled = pack.requantize(sums.astype(np.int32), emll_tvm.Requantize(2**-11, dtype=np.uint8))
    np.testing.assert_array_equal(scaled, np.minimum((sums + 2**10) >> 11, 255))


@on_x86
def test_a_pack_runs_on_the_gpu(release):
    a, b = pattern("int8", 13, 35), pattern("int8", 35, 67)
    with emll_tvm.load(release / "x86", gpu="opencl") as pack:
        np.testing.assert_array_equal(pack.gemm(a, b), a.astype(int) @ b)


def test_check_passes_a_pack(release):
    output = output_of("check", release / "arm", "--on", A55)
    assert f"match the reference on {A55}" in output and "skipped" not in output


@pytest.mark.parametrize("name", ["arm", "x86"])
def test_inspect_shows_all_that_a_pack_holds(release, name):
    manifest, summary = manifest_of(release / name), output_of("inspect", release / name)
    plans = [*manifest["plans"], *manifest["gpu_plans"]]
    origins = [plan["origin"] for plan in plans if plan["plan"]]
    paths = [variant["path"] for variant in manifest["variants"]]
    assert origins and all(fact in summary for fact in (*origins, *paths, *manifest["operators"]))
    kernels = output_of("inspect", release / name, "--kernels").split()
    assert set(kernels) == {*manifest["kernels"], *manifest["gpu_kernels"]}


def test_bench_times_a_pack_and_writes_the_released_fields(release, tmp_path):
    options = ("--on", "model:cortex-a55", "--workloads", release / "layers.csv")
    output_of("bench", release / "arm", *options, "--json", tmp_path / "bench.json")
    released, now = (json.loads((f / "bench.json").read_text()) for f in (release, tmp_path))
    assert released.keys() <= now.keys()
    assert (now["format"], now["version"]) == (released["format"], released["version"])
    [before], [after] = released["results"], now["results"]
    for field, value in before.items():
        # The kernels are the same, but the cycle model may have been corrected since.
        expected = pytest.approx(value, rel=0.1) if isinstance(value, int | float) else value
        assert after[field] == expected, field


def test_a_weights_file_opens(release, pack):
    check_layers(pack.load_layers(release / "layers.weights"))


def test_recipes_and_logs_build_a_pack(release, tmp_path):
    """Runs a copy of today's compiler, which has the release's recipes and ships no logs."""
    shutil.copytree(Path(emll_tvm.__file__).parent, tmp_path / "emll_tvm")
    shutil.copytree(release / "schedules", tmp_path / "schedules")
    logs = [release / "cpu.jsonl", release / "gpu.jsonl", release / "tuning_logs/cortex-a55.jsonl"]
    command = [sys.executable, "-m", "emll_tvm", "build", "--device", "cortex-a55", "--out", "pack"]
    command += ["--gpu", "opencl", "--workloads", release / "layers.csv"]
    subprocess.run([*command, *(f"--log={log}" for log in logs)], cwd=tmp_path, check=True)

    manifest, recipe = manifest_of(tmp_path / "pack"), release / "schedules/cortex-a55.toml"
    assert manifest["recipes"] == {"cortex-a55": recipe.read_text()}
    rows = {variant["path"]: variant["rows"] for variant in manifest["variants"]}
    assert rows["s8_sdot"] == tomllib.loads(recipe.read_text())["kernels"]["s8_sdot"]["rows"]

    chosen = [r for log in logs for r in records_in(log) if r["outcome"] == "chosen" and r["plan"]]
    wanted = [record for record in chosen if record["workload"]["type"] == "q8p"]
    held = [*manifest["plans"], *manifest["gpu_plans"]]
    assert {"gpu" in record["core"] for record in wanted} == {False, True}
    for record in wanted:
        [plan] = [p["plan"] for p in held if all(p[k] == record[k] for k in ("workload", "core"))]
        assert record["plan"].items() <= plan.items()
    shape = "{m}x{n}x{k}".format(**wanted[-1]["workload"])
    shown = output_of("inspect", tmp_path / "pack", "--shape", shape, "--type", "q8p", "--on", A55)
    assert f"in {logs[-1].name}" in shown


def test_a_pack_refuses_an_activation_that_it_does_not_know(released_pack, host, tmp_path):
    x = pattern("float32", 3, 3)
    with pytest.raises(emll_tvm.UnsupportedError, match="too old"):
        released_pack.linear(x, activation="gelu")(x)
    host.save_layers(tmp_path / "newer", {"layer": host.linear(x, activation="gelu")})
    with pytest.raises(ValueError, match="has version 2"):
        released_pack.load_layers(tmp_path / "newer")
