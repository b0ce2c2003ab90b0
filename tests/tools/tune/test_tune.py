"""`emll-tvm tune` on this computer and on the model."""

import json
import re
from itertools import chain, repeat

import pytest
import search_quality
from support.command import output_of
from support.tuning import outcomes_in, records_in, tune

from emll_tvm.tools.bench.stopwatch import NO_PLAN, Stopwatch


def test_a_stopped_run_resumes_and_tries_no_plan_twice(tmp_path):
    log, rows = tmp_path / "log.jsonl", ("s8,12,64,32,2",)
    shown = tune(tmp_path, "--trials", 4, rows=("s8,1,1,200000", *rows))
    assert re.search("Skipped s8 1x1x200000 on .*int32 sums hold only", shown)
    assert "s8 12x64x32 on 2 threads, measured on" in shown
    lines = log.read_text().splitlines(keepends=True)
    log.write_text("".join(lines[:3]) + lines[3][:100])
    assert re.search(
        r"best so far [\d.]+x, after 16 of 16", tune(tmp_path, "--trials", 16, rows=rows)
    )
    kept = log.read_text().splitlines(keepends=True)
    assert kept[:3] == lines[:3]
    *tried, chosen = map(json.loads, kept[:3] + kept[4:])
    assert [each["outcome"] for each in (*tried, chosen)] == ["right"] * 16 + ["chosen"]
    assert len({json.dumps(each["plan"]) for each in tried}) == 16
    tune(tmp_path, "--trials", 16, rows=rows)
    assert log.read_text() == "".join(kept)


def test_a_plan_that_fails_is_recorded_and_tuning_goes_on(tmp_path, faults, unrollings):
    unrollings(*faults, "no number", 7)
    tune(tmp_path, "--trials", 5)
    *tried, chosen = records_in(tmp_path / "log.jsonl")
    outcomes = {each["plan"]["tuning"]["unroll"]: each["outcome"] for each in tried}
    assert outcomes == faults | {"no number": "uncompilable", 7: "right"}
    assert chosen["plan"] is None or chosen["plan"]["tuning"]["unroll"] == 7


@pytest.fixture
def clock(monkeypatch):
    """Runs every plan, but reports the times that the test dictates."""
    real = Stopwatch.time

    def dictate(recipe, trial):
        def time(self, job, plan, *limit):
            return real(self, job, plan, *limit)._replace(
                time=next(recipe if plan == NO_PLAN else trial)
            )

        monkeypatch.setattr(Stopwatch, "time", time)

    return dictate


def test_a_trial_during_throttling_is_repeated_after_a_pause(
    tmp_path, monkeypatch, clock, unrollings
):
    unrollings(3)
    clock(recipe=chain([10, 20], repeat(10)), trial=chain([11], repeat(8)))
    assert "100% slower than before" in tune(tmp_path, "--trials", 1)
    tried, chosen = records_in(tmp_path / "log.jsonl")
    assert (tried["time"], tried["recipe_time"]) == (8, 10)
    assert (chosen["plan"], chosen["time"]) == (tried["plan"], 8)


def test_a_plan_that_was_fast_only_once_is_not_kept(tmp_path, clock, unrollings):
    unrollings(3)
    clock(recipe=repeat(10), trial=chain([5, 5], repeat(9.9)))
    shown = tune(tmp_path, "--trials", 1)
    assert "no faster plan found (10,000,000.00 us)" in shown and "nothing to use" in shown
    assert records_in(tmp_path / "log.jsonl")[-1]["plan"] is None


def test_a_plan_serves_the_neighbouring_rows_that_it_helps(tmp_path, monkeypatch, unrollings):
    real = Stopwatch.time

    def time(self, job, plan, *limit):
        helps = plan != NO_PLAN and job.workload.m != 7
        return real(self, job, plan, *limit)._replace(time=5 if helps else 10)

    unrollings(3)
    monkeypatch.setattr(Stopwatch, "time", time)
    tune(tmp_path, "--trials", 1, rows=[f"f32p,{m},64,32" for m in range(4, 9)])
    records = records_in(tmp_path / "log.jsonl")
    assert [each["workload"]["m"] for each in records if each["outcome"] == "right"] == [4, 8]
    chosen = {x["workload"]["m"]: x["plan"] for x in records if x["outcome"] == "chosen"}
    rows = {m: plan and plan["block_rows"] for m, plan in chosen.items()}
    assert rows == {4: 4, 5: 5, 6: 6, 7: None, 8: 8}


def test_a_pack_tuned_on_the_model_is_no_slower_there(tmp_path, arm64_pack):
    rows, on = ("q8p,23,96,64", "s8,16,48,64"), "model:cortex-a55"
    shown = tune(tmp_path, "--trials", 8, on=on, rows=rows)
    assert re.search(r"q8p 23x96x64, .*: [\d,]+ cycles -> [\d,]+ cycles, .*for this K alone", shown)
    command = f"emll-tvm build --device cortex-a55 --log {tmp_path / 'log.jsonl'} --out pack"
    assert "Mean gain, modelled" in shown and shown.endswith(f"To use it, run: {command}\n")
    assert outcomes_in(tmp_path / "log.jsonl") == (["right"] * 8 + ["chosen"]) * 2
    tuned, log = tmp_path / "pack", ("--log", tmp_path / "log.jsonl")
    output_of("build", "--device", "cortex-a55", "--ops", "gemm_s8", "--out", tuned, *log)

    def cycles(pack):
        report = tmp_path / "bench.json"
        output_of(
            "bench", pack, "--on", on, "--workloads", tmp_path / "layers.csv", "--json", report
        )
        return [result["cycles"] for result in json.loads(report.read_text())["results"]]

    for after, before in zip(cycles(tuned), cycles(arm64_pack), strict=True):
        assert after <= 1.005 * before


@pytest.mark.parametrize(
    ("on", "row", "options", "message"),
    [
        ("qemu:cortex-a55", "f32,4,4,4", (), "--on model:cortex-a55"),
        ("model:cortex-a55", "f32,4,4,4,2", (), "the cycle model times one core"),
        ("model:cortex-a76", "f32,4,4,4", ("--cluster", "little"), "no little cores"),
        ("local", "f32,4,4,4", ("--device", "cortex-a55"), "leave --device out"),
    ],
)
def test_what_cannot_be_timed_is_refused_before_the_log_is_made(
    tmp_path, on, row, options, message
):
    assert message in tune(tmp_path, *options, on=on, rows=(row,), status=1)
    assert not (tmp_path / "log.jsonl").exists()


def test_the_search_finds_a_recorded_space_s_best_within_a_tenth_of_its_plans():
    assert max(search_quality.shortfalls(search_quality.guided, 0.1, seeds=1)) <= 0.02
