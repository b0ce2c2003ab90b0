"""emll-tvm bench."""

import json
import os
from dataclasses import replace

import pytest
from support.command import output_of

from emll_tvm import PlaceError
from emll_tvm.places.description import Cluster
from emll_tvm.places.modelled import modelled_cores
from emll_tvm.spec.recipes import shipped_recipes
from emll_tvm.tools.bench import benchmark, stopwatch
from emll_tvm.tools.bench.job import Job
from emll_tvm.tools.bench.stopwatch import Stopwatch


@pytest.fixture
def layers(tmp_path):
    (tmp_path / "layers.csv").write_text("type,m,n,k\nq8p,24,96,64\nf16,6,32,16\n")
    return tmp_path / "layers.csv"


def test_modelled_results_say_so_everywhere(a55_pack, layers, tmp_path):
    report, plot = tmp_path / "report.json", tmp_path / "plot.svg"
    output = output_of("bench", a55_pack, "--workloads", layers, "--json", report, "--plot", plot)
    assert output.startswith("Modelled on cortex-a55; time and GOP/s assume a nominal 1.8 GHz")
    assert "GOP/s, modelled" in plot.read_text()
    found = json.loads(report.read_text())
    assert (found["format"], found["version"], found["modelled"]) == ("emll-bench", 1, True)
    first, macs = found["results"][0], 24 * 96 * 64
    assert first["workload"] == {"type": "q8p", "m": 24, "n": 96, "k": 64, "threads": 1}
    assert first["seconds"] == pytest.approx(first["cycles"] / 1.8e9)
    assert first["gops"] == pytest.approx(2 * macs / first["cycles"] * 1.8)
    assert first["share_of_peak"] == pytest.approx(macs / 16 / first["cycles"])  # one sdot a cycle
    assert f"{first['cycles']} " in output and f"{first['share_of_peak']:.0%}  recipe" in output


def test_the_modelled_time_stands_beside_the_measured_one(a55_pack, layers, tmp_path, monkeypatch):
    """qemu plays a phone with a Cortex-A55 at 900 MHz."""
    report, describe = tmp_path / "report.json", benchmark.describe
    assert "needs a real device" in output_of("bench", a55_pack, "--modelled", status=1)
    output_of("bench", a55_pack, "--workloads", layers, "--json", report)
    cycles = [each["cycles"] for each in json.loads(report.read_text())["results"]]
    cluster = Cluster((min(os.sched_getaffinity(0)),), 0x41D05, 900_000)
    phone = replace(describe("model:a55"), name="qemu:cortex-a55", clusters=(cluster,))
    monkeypatch.setattr(stopwatch, "is_emulated", lambda _: False)
    monkeypatch.setattr(benchmark, "describe", lambda x: phone if x == phone.name else describe(x))
    options = ("--on", phone.name, "--workloads", layers, "--json", report, "--modelled")
    assert "measured / modelled" in (output := output_of("bench", a55_pack, *options))
    for result, count in zip(json.loads(report.read_text())["results"], cycles, strict=True):
        assert result["modelled_seconds"] == pytest.approx(count / 9e8)
        assert f" {result['seconds'] * 9e8 / count:.2f} " in output


def test_a_core_that_is_not_modelled_is_named(host_pack):
    assert "runs arm64 packs on cortex-a53" in output_of("bench", host_pack, "--modelled", status=1)


def test_a_native_pack_is_measured_on_a_layer_of_each_product(host_pack, tmp_path):
    output = output_of("bench", host_pack, "--json", tmp_path / "report.json")
    found = json.loads((tmp_path / "report.json").read_text())
    assert output.startswith("Measured on local") and "modelled" not in output.lower()
    assert not found["modelled"] and {each["cycles"] for each in found["results"]} == {None}
    right = {each["workload"]["type"] for each in found["results"] if each["outcome"] == "right"}
    assert right >= {"f32p", "f16f32p", "q8p", "qu8p", "q16p"}


def test_a_layer_that_the_core_cannot_run_is_skipped(arm64_pack, layers):
    output = output_of("bench", arm64_pack, "--on", "model:a53", "--workloads", layers)
    assert "recipe cortex-a53" in output and "skipped: this pack has no kernel for f16" in output


def test_a_wrong_result_fails_the_command(host_pack, layers, monkeypatch):
    monkeypatch.setattr(Job, "is_right", lambda job, _: job.workload.type != "q8p")
    output = output_of("bench", host_pack, "--workloads", layers, status=1)
    assert "WRONG RESULT" in output and "1 of 2 results are wrong" in output


def test_a_broken_link_keeps_the_results_so_far(host_pack, layers, tmp_path, monkeypatch):
    def time_once(stopwatch, job, time=Stopwatch.time):
        if job.workload.type != "q8p":
            raise PlaceError("unplugged")
        return time(stopwatch, job)

    monkeypatch.setattr(Stopwatch, "time", time_once)
    report = tmp_path / "report.json"
    output = output_of("bench", host_pack, "--workloads", layers, "--json", report, status=1)
    assert "unplugged" in output and len(json.loads(report.read_text())["results"]) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--on", "qemu:max"], "--on model:"),
        (["--cluster", "little"], "no little cores"),
        (["--json", "lost/report.json"], "cannot write lost/report.json"),
        (["--json", "."], "cannot write ."),
        (["--json", "new.json", "--plot", "plot.txt"], "end its name with .png"),
        (["--json", "layers.csv"], "would be overwritten"),
    ],
)
def test_bad_options_are_refused_before_any_timing(a55_pack, layers, monkeypatch, options, message):
    monkeypatch.chdir(layers.parent)
    output = output_of("bench", a55_pack, "--workloads", layers, *options, status=1)
    assert message in output and len(output.splitlines()) == 1
    assert list(layers.parent.iterdir()) == [layers] and layers.read_text().startswith("type")


def test_a_plot_needs_matplotlib(a55_pack, tmp_path, monkeypatch):
    monkeypatch.setattr("emll_tvm.cli.bench.find_spec", lambda _: None)
    output = output_of("bench", a55_pack, "--plot", tmp_path / "plot.png", status=1)
    assert output == "Error: --plot needs matplotlib: pip install matplotlib\n"


def test_a_pack_that_no_model_runs_needs_a_device(armv7_pack):
    assert "name a device with --on" in output_of("bench", armv7_pack, status=1)


def test_the_recipes_and_the_model_agree_on_the_peaks():
    for name, core in modelled_cores().items():
        [peaks] = [each.peaks[name] for each in shipped_recipes().values() if name in each.cores]
        assert (peaks["f32"], peaks["int8"]) == (core.peak_macs["f32"], core.peak_macs["s8"])
