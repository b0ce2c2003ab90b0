"""emll-tvm bench, on a pack with OpenCL kernels."""

import json

import pytest
from support.command import output_of

import emll_tvm
from emll_tvm.tools.bench.job import Job


@pytest.fixture
def pack(gpu_pack):
    return gpu_pack


@pytest.fixture
def layers(tmp_path):
    rows = ("type,m,n,k,threads", "q8p,24,96,64,1", "q8p,24,96,64,2", "f32,6,32,16,1")
    (tmp_path / "layers.csv").write_text("\n".join(rows))
    return ("--workloads", tmp_path / "layers.csv")


def test_8_bit_layers_are_timed_on_the_gpu_too(pack, layers, tmp_path):
    with emll_tvm.load(pack, gpu="opencl") as loaded:
        name = loaded.gpu
    report, plot = tmp_path / "report.json", tmp_path / "plot.svg"
    output = output_of("bench", pack, *layers, "--json", report, "--plot", plot)
    _, below = output.split(f"\n\nMeasured on local, OpenCL device {name}, copies included\n")
    assert below.count("q8p 24x96x64") == 1 and "f32" not in below
    *on_cpu, on_gpu = json.loads(report.read_text())["results"]
    assert [each["gpu"] for each in on_cpu] == [None] * 3
    assert (on_gpu["gpu"], on_gpu["outcome"], on_gpu["share_of_peak"]) == (name, "right", None)
    assert on_gpu["kernel"].startswith("emll_cl_gemm")
    assert "q8p 24x96x64, OpenCL" in plot.read_text() and "OpenCL device" in plot.read_text()


def test_the_gpu_alone_is_timed_and_checked(pack, layers, monkeypatch):
    monkeypatch.setattr(Job, "is_right", lambda *_: False)
    output = output_of("bench", pack, *layers, "--gpu", "opencl", status=1)
    assert output.count("Measured on") == output.count("OpenCL device") == 1
    assert "skipped: " in output and "1 of 2 results are wrong" in output


def test_a_missing_driver_is_an_error_only_if_the_gpu_was_asked_for(pack, layers, monkeypatch):
    monkeypatch.setenv("EMLL_OPENCL_LIBRARY", "absent.so")
    last = output_of("bench", pack, *layers).splitlines()[-1]
    assert last.startswith("The GPU was not timed: no OpenCL driver")
    output = output_of("bench", pack, *layers, "--gpu", "opencl", status=1)
    assert output.startswith("Error: no OpenCL driver")


def test_the_model_has_no_gpu(pack):
    assert "has no GPU" in output_of("bench", pack, "--on", "model:a55", "--gpu=opencl", status=1)
