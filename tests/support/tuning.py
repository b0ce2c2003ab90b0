"""Writes and reads tuning logs as plain JSON, without the product's own classes."""

import json

from support.command import output_of

TUNING = {
    "rows": 6,
    "unroll": 4,
    "order": "plain",
    "a_load": "whole",
    "b_load": "whole",
    "prefetch": 0,
    "lookahead": 0,
    "up_to": 0,
}


def plan(path, rows, columns, depth, /, pack_a=False, threads=1, **tuning):
    blocks = {"block_rows": rows, "block_columns": columns, "block_depth": depth}
    rest = {"pack_a": pack_a, "threads": threads, "transposed": False}
    return {"path": path, "tuning": TUNING | tuning, **blocks, **rest}


def record(workload, plan, recipe="cortex-a55", part=0x41D05, modelled=False, outcome="chosen"):
    """A line of version 1."""
    return {
        "format": "emll-tuning",
        "version": 1,
        "workload": dict(zip(("type", "m", "n", "k", "threads"), (*workload, 1), strict=False)),
        "core": {"recipe": recipe, "part": part, "max_khz": 0, "modelled": modelled},
        "outcome": outcome,
        "plan": plan,
        "time": 4.0,
        "recipe_time": 5.0,
    }


def line_of(record):
    return json.dumps(record, separators=(",", ":")) + "\n"


def write_log(path, *records):
    path.write_text("".join(map(line_of, records)))
    return path


def records_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def outcomes_in(path):
    return [record["outcome"] for record in records_in(path)]


def write_workloads(folder, *rows):
    (folder / "layers.csv").write_text("\n".join(["type,m,n,k,threads", *rows]))
    return folder / "layers.csv"


def tune(folder, *options, on="local", rows=("f32p,12,64,32",), status=0):
    """Into `folder`/log.jsonl."""
    files = ("--workloads", write_workloads(folder, *rows), "--log", folder / "log.jsonl")
    return output_of("tune", "--on", on, *files, *options, status=status)
