"""`emll-tvm tune MODEL`, and `compile --log`."""

import json
import re
import shlex
from dataclasses import replace

import numpy as np
import onnx
import pytest
from support.command import output_of
from support.evaluated import run_onnxruntime
from support.servers import serving
from support.tuning import records_in, write_log
from support.typical_models import BLOCK, ENCODER

import emll_tvm
from emll_tvm.graph.planning.source import ProgramWriter
from emll_tvm.spec.recipes import shipped_recipes
from emll_tvm.tools.tune import model as model_tuning
from emll_tvm.tools.tune.step_space import StepSpace


def saved(folder, model):
    onnx.save(model, file := folder / "my model.onnx")
    return file


def test_a_model_gets_faster_and_keeps_its_results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    on, log = "model:cortex-a55", tmp_path / "log.jsonl"
    usual = shipped_recipes()["cortex-a55"].text
    slow = usual.replace("f32_fmla = { rows = 6", "f32_fmla = { rows = 2")
    monkeypatch.setattr(StepSpace, "hunches", lambda space: [space.changed(space.start, rows=6)])
    (tmp_path / "slow.toml").write_text(slow)
    command = ("tune", saved(tmp_path, ENCODER), "--shape", "ids=1x4..12", "--on", on, "--log", log)
    command += ("--recipe", "slow.toml")
    shown = output_of(*command, "--trials", 3)
    records = records_in(log)
    chosen = [record for record in records if record["outcome"] == "chosen"]
    assert [record["layer"] for record in chosen] == ["f32_fmla, gelu", "f32_fmla, add"]
    assert chosen[0]["recipe_time"] > chosen[1]["recipe_time"]
    assert len(records) == 2 * 4 and {record["version"] for record in records} == {2}
    assert output_of(*command, "--trials", 3).endswith(shown.splitlines()[-1] + "\n")
    assert records_in(log) == records

    (advice,) = re.findall("To use it, run: emll-tvm (.*)", shown)
    assert "tuned plan" in output_of(*shlex.split(advice))
    output_of("bench", "pack", "--on", on, "--json", "bench.json")
    times = re.findall(r"The whole model, .*: ([\d,]+) cycles -> ([\d,]+) cycles", shown)
    before, after = (int(text.replace(",", "")) for text in times[0])
    assert after < before
    assert json.loads((tmp_path / "bench.json").read_text())["cycles"] == pytest.approx(after, 0.01)
    inputs = {"ids": np.arange(7)[None]}
    with emll_tvm.load_model("pack", on="qemu:cortex-a55") as loaded:
        found = loaded.run(inputs)["y"]
    np.testing.assert_allclose(found, run_onnxruntime(ENCODER, inputs)[0], atol=1e-5)

    plan = next(record for record in chosen if record["plan"])
    plan["plan"]["tuning"]["order"] = 'x"; abort(); "'
    write_log(log, plan)
    assert "the plan for f32p 12x" in output_of(*shlex.split(advice), status=1)


def test_only_the_plan_that_is_to_blame_fails(tmp_path, monkeypatch):
    """Of the plans that share a run on a phone, that of the convolution with a window is broken."""
    write_program = ProgramWriter.program

    def with_faults(self, routes, ports):
        model = write_program(self, routes, ports)
        text = model.program
        for name, kernel in model.kernels.items():
            work = kernel.arguments["work"]
            if getattr(work, "taps", ()) and "depthwise" not in name:
                fault = {3: "crashed", 5: "wrong"}.get(work.settings.unroll)
                text = text.replace(name, f"(emll_step_kernel *){fault}") if fault else text
        faults = "static void crashed() { __builtin_trap(); } static void wrong() {}\n"
        return replace(model, program=faults + text)

    def propose(space, *_):
        start = space.start
        return [replace(start, settings=replace(start.settings, unroll=n)) for n in (3, 5)]

    monkeypatch.setattr(ProgramWriter, "program", with_faults)
    monkeypatch.setattr(model_tuning, "propose", propose)
    monkeypatch.setattr(model_tuning, "REPEATS", 1)
    monkeypatch.setattr(model_tuning, "SMALLEST_SHARE", 0)
    log = tmp_path / "log.jsonl"
    with serving("adb", tmp_path) as device:
        options = ("--on", device.place, "--log", log, "--trials", 2)
        assert "The whole model, measured" in output_of("tune", saved(tmp_path, BLOCK), *options)
    failed = [x for x in records_in(log) if x["outcome"] not in ("right", "chosen")]
    assert [(x["workload"]["k"], x["outcome"]) for x in failed] == [
        (288, "crashed"),
        (288, "wrong"),
    ]


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (("--on", "local", "--rows", 3), 2, "leave out --workloads"),
        (("--on", "local"), 1, "--shape"),
        (("--on", "qemu:max", "--shape", "ids=1x4"), 1, "--on model:cortex-a55"),
    ],
)
def test_a_bad_request_is_refused_before_the_log_is_made(tmp_path, options, status, message):
    log = tmp_path / "log.jsonl"
    assert message in output_of(
        "tune", saved(tmp_path, ENCODER), "--log", log, *options, status=status
    )
    assert not log.exists()
