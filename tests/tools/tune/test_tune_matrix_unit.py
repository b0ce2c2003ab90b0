"""Tuning where there is SME2. qemu stands for the phone, so the times here mean nothing."""

from dataclasses import replace

import pytest
from support.command import output_of
from support.tuning import records_in, tune

from emll_tvm.compiler.devices import recipes_for
from emll_tvm.places.description import Description
from emll_tvm.spec.recipe_files import read_recipes
from emll_tvm.tools.bench import stopwatch
from emll_tvm.tools.tune import core, drafts, recipes, tuner


@pytest.fixture
def place(sme2_cpu, monkeypatch):
    monkeypatch.setattr(stopwatch, "is_emulated", lambda _: False)
    for module in (tuner, recipes):
        monkeypatch.setattr(module, "describe", lambda name: Description(name, "", "linux", (), ()))
    return f"qemu:{sme2_cpu}"


def test_the_threshold_moves_to_the_best_one(place, tmp_path, monkeypatch):
    """The trials run, and must be right. Their gains are made up, and highest for 2^18."""
    speedups = core.CoreTuner._speedups

    def made_up(search, stage):
        found = speedups(search, stage)
        return {d: 1 + (dict(d.settings)["f32_fmopa"].least_work == 1 << 18) for d in found}

    monkeypatch.setattr(core.CoreTuner, "_speedups", made_up)
    monkeypatch.setattr(recipes, "_tune_core", lambda *_: ())
    monkeypatch.setattr(drafts, "_SMALL_SHAPES", ((32, 48, 64),))
    stages = lambda unit: [drafts.unit_stages(unit)[0]._replace(effort=1)]  # noqa: E731
    monkeypatch.setattr(recipes, "unit_stages", stages)
    options = ("--device", "c1-ultra", "--recipe-out", tmp_path, "--trials", 8)
    assert "least_work 32768 -> 262144" in output_of("tune", "--on", place, *options)
    assert {each["outcome"] for each in records_in(tmp_path / "trials.jsonl")} == {"right"}
    neon, unit = recipes_for(["c1-ultra"], read_recipes([tmp_path]))
    assert (neon.name, unit.name) == ("cortex-x2", "sme2")
    ours = recipes_for(["c1-ultra"])[1].settings["f32_fmopa"]
    assert replace(unit.settings["f32_fmopa"], unroll=4) == replace(ours, least_work=1 << 18)


def test_a_layer_is_tuned_where_it_runs(place, tmp_path):
    tune(tmp_path, "--device", "c1-ultra", "--trials", 3, on=place, rows=["f32p,40,64,48"])
    trials = [each for each in records_in(tmp_path / "log.jsonl") if each["outcome"] != "chosen"]
    assert {(each["outcome"], each["plan"]["path"]) for each in trials} == {("right", "f32_fmopa")}
