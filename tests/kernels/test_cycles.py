"""Holds the modelled cycles of typical calls and models to those recorded in data/cycles.csv.

A gain fails too, so that it is recorded, and a later loss cannot hide behind it. To add a case,
add its row with any count, and renew the counts. The bench programs also check each result.
"""

import csv
import os
from pathlib import Path
from unittest import mock

import compare
import compare_models
import numpy as np
import onnx
from listed_models import Trial
from support.typical_models import BLOCK, ENCODER

import emll_tvm

RECORDED = Path(__file__).parents[1] / "data/cycles.csv"
RENEW = "EMLL_RENEW_CYCLES=1 pytest tests/kernels/test_cycles.py"
TOLERANCE = 0.02
ADAPTERS = {"benchmark": compare.ADAPTER, "plain": Path(__file__).with_name("plain_adapter.c")}
FIXED_ADDRESSES = (Path(__file__).with_name("fixed_addresses.c"), "-static", "-Wl,--wrap=main")
MODELS = {"block": (BLOCK, "x", "float32"), "encoder": (ENCODER, "ids", "int64")}


def model_cycles(folder, core, name, shape):
    model, port, dtype = MODELS[name]
    onnx.save(model, file := folder / "model.onnx")
    extents = [*map(int, shape.split("x"))]
    feed = {port: np.arange(np.prod(extents), dtype=dtype).reshape(extents) % 7}
    arguments = compare_models.bench_arguments(Trial(name, file, {}, [feed], 1e-5), folder)
    pack = emll_tvm.compile(file, f"cortex-{core}", folder / "pack", shapes={port: shape})
    program = compare_models.link_bench(pack, folder / "model", *FIXED_ADDRESSES)
    with mock.patch("os.cpu_count", return_value=4):
        return compare_models.cycles_of(core, [str(program), str(pack), *arguments])


def modelled_cycles(pack, folder, adapter, core, kind, shape):
    if adapter == "model":
        return model_cycles(folder, core, kind, shape)
    program = folder / f"{adapter}_{compare.bench_of(kind)}"
    if not program.exists():
        compare.link_bench(pack, program, kind, (ADAPTERS[adapter], *FIXED_ADDRESSES))
    # The model shows the program as many CPUs as we have, and the runtime keeps a table of them.
    with mock.patch("os.cpu_count", return_value=4):
        cycles = compare.cycles_of(str(program), compare.Case(core, kind, shape))
    assert cycles, f"the {adapter} adapter refuses {kind} {shape} on the {core}"
    return cycles


def test_modelled_cycles_stay_as_recorded(arm64_pack, tmp_path):
    header, *rows = csv.reader(RECORDED.read_text().splitlines())
    recorded = {tuple(case): int(cycles) for *case, cycles in rows}
    found = {case: modelled_cycles(arm64_pack, tmp_path, *case) for case in recorded}
    changes = [
        f"{' '.join(case)}: from {before} to {found[case]} ({found[case] / before - 1:+.1%})"
        for case, before in recorded.items()
        if abs(found[case] - before) > TOLERANCE * before
    ]
    if os.environ.get("EMLL_RENEW_CYCLES"):
        lines = [header, *((*case, str(cycles)) for case, cycles in found.items())]
        RECORDED.write_text("".join(",".join(line) + "\n" for line in lines))
        print(*changes, sep="\n")
    else:
        assert not changes, "\n".join([*changes, f"If you meant these changes, run: {RENEW}"])


def test_the_counts_do_not_depend_on_where_they_are_taken(arm64_pack, tmp_path, monkeypatch):
    case = ("benchmark", "a53", "f32", "49x96x64")  # whose operands overflow L1
    expected = modelled_cycles(arm64_pack, tmp_path, *case)
    folder = tmp_path / ("a longer name " * 15)
    folder.mkdir()
    monkeypatch.setenv("PADDING", "x" * 3000)
    monkeypatch.setattr(os, "cpu_count", lambda: 200)
    assert modelled_cycles(arm64_pack, folder, *case) == expected
