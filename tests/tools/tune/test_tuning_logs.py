"""Logs as a stopped run, an editor or another release leaves them, and which choice wins."""

import os

import pytest
from support.command import output_of
from support.tuning import line_of, plan, record, records_in, write_log, write_workloads

from emll_tvm.compiler.devices import recipes_for
from emll_tvm.compiler.tuned_plans import winners
from emll_tvm.spec import logs
from emll_tvm.spec.logs import Log, choices_in, read_log, why_unused

LAYER = ("q8p", 23, 64, 128)


def choice(columns, **options):
    return record(LAYER, plan("s8_sdot", 23, columns, 128), **options)


def columns_in(records):
    return [each.plan and each.plan.block_columns for each in records]


FIRST, SECOND, THIRD = (line_of(choice(columns)) for columns in (16, 32, 48))


def test_a_line_of_version_1_is_read_and_written_back_unchanged(tmp_path):
    [read] = read_log(write_log(tmp_path / "old.jsonl", choice(16)))
    assert (read.workload, read.speedup, read.plan.settings.unroll) == ((*LAYER, 1), 1.25, 4)
    with Log(tmp_path / "new.jsonl") as log:
        log.append(read)
    assert records_in(tmp_path / "new.jsonl") == [choice(16)]


def test_a_line_torn_at_any_byte_costs_only_itself(tmp_path):
    path, [third] = tmp_path / "log", read_log(write_log(tmp_path / "third", choice(48)))
    for length in range(len(SECOND) - 1):
        path.write_text(FIRST + SECOND[:length])
        with Log(path) as log:
            log.append(third)
        assert columns_in(read_log(path)) == [16, 48]
        assert path.read_text().startswith(FIRST + SECOND[:length])


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(FIRST + SECOND[:90] + THIRD, id="joined on to a torn line"),
        pytest.param(FIRST + SECOND[:90] + "\0" * 500 + "\n" + THIRD, id="a power cut's zeros"),
        pytest.param(f"\ufeff{FIRST}\n\n{THIRD}".replace("\n", "\r\n"), id="saved on Windows"),
        pytest.param(f"\ufeff{FIRST}\ufeff{THIRD}", id="joined, each with a byte-order mark"),
        pytest.param(FIRST.replace(":", ": ") + THIRD.strip(), id="spaced, with no last newline"),
    ],
)
def test_whole_records_survive(tmp_path, text):
    (tmp_path / "log").write_bytes(text.encode())
    assert columns_in(read_log(tmp_path / "log")) == [16, 48]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("type,m,n,k\n", "is not a tuning record"),
        ('{"other": 1}\n', "is not a tuning record"),
        (SECOND.replace('"version":1', '"version":3'), "has version 3.*upgrade emll-tvm"),
        (SECOND.replace('"q8p"', '"q9p"'), "'q9p' is no type"),
        (SECOND.replace("s8_sdot", "s8_other"), "names no path"),
        (SECOND.replace('"m":23', '"m":"23};"'), "whole numbers"),
        (SECOND.replace('"block_rows":23', '"block_rows":0'), "whole numbers"),
        (SECOND.replace('"rows":6', '"rows":6.0'), "rows is 6.0"),
        (SECOND.replace('"rows":6', '"rows":9'), "rows must be"),
        (SECOND.replace('false,"threads":1', 'false,"threads":999'), "more threads"),
        (SECOND.replace('"core"', '"cores"'), "it has no 'core'"),
    ],
)
def test_a_bad_line_is_named_and_its_file_is_left_alone(tmp_path, line, message):
    path = tmp_path / "log"
    path.write_text(FIRST + line)
    with pytest.raises(ValueError, match=f"line 2 of the log {path} .*{message}"):
        Log(path)
    assert path.read_text() == FIRST + line


def test_a_missing_or_huge_log_is_refused_before_anything_is_built(tmp_path, monkeypatch):
    build = ("build", "--device", "cortex-a55", "--out", tmp_path / "pack", "--log")
    assert "No such file" in output_of(*build, tmp_path / "none.jsonl", status=1)
    monkeypatch.setattr(logs, "MAX_LOG_BYTES", 1 << 20)
    (tmp_path / "huge").write_text(FIRST * 4000)
    assert "over 1 MiB" in output_of(*build, tmp_path / "huge", status=1)
    tune = ("tune", "--on", "local", "--workloads", write_workloads(tmp_path, "f32,4,4,4"))
    os.mkfifo(tmp_path / "pipe")
    for name in ("no/log", "pipe", "long" * 100):
        assert "cannot write the log" in output_of(*tune, "--log", tmp_path / name, status=1)


@pytest.mark.parametrize(
    ("first", "second", "winner"),
    [
        (choice(16), choice(32, modelled=True), [16]),
        (choice(16, modelled=True), choice(32), [32]),
        (choice(16), choice(32), [32]),
        (choice(16), choice(32, outcome="right"), [16]),
        (choice(16, modelled=True), record(LAYER, None), [None]),
        (choice(16), choice(32, recipe="cortex-a76", part=0x41D0B), [16, 32]),
        (choice(16), choice(32, recipe="cortex-a53", part=0x41D03), [16]),
    ],
    ids=["measured", "measured later", "later", "trial", "recipe's", "each core", "other core"],
)
def test_which_choice_a_pack_takes(tmp_path, first, second, winner):
    files = write_log(tmp_path / "a", first), write_log(tmp_path / "b", second)
    taken = winners(choices_in(files), recipes_for(["cortex-a55", "cortex-a76"]))
    assert columns_in(each.record for each in taken) == winner


def test_a_piped_log_is_judged_by_what_it_held(tmp_path):
    reading, writing = os.pipe()
    with open(writing, "w") as pipe:
        pipe.write(FIRST)
    with open(reading):
        options = ["--ops", "clamp", "--out", tmp_path / "pack", "--log", f"/dev/fd/{reading}"]
        assert "was tuned on cortex-a55" in output_of("build", "--device", "host", *options)


def test_a_log_that_gives_a_pack_nothing_is_explained(tmp_path):
    log = write_log(tmp_path / "log", choice(16))
    assert why_unused(choices_in([log]), ["cortex-a55"], [choice(16)]) is None
    assert "tuned on cortex-a55" in why_unused(choices_in([log]), ["cortex-a76"], [])
    assert "lacks its types" in why_unused(choices_in([log]), ["cortex-a55"], [])
    write_log(log, choice(16, outcome="right"))
    assert "no search has ended" in why_unused(choices_in([log]), ["cortex-a55"], [])
