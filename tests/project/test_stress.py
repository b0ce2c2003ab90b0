"""A slice of scripts/stress.py."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import stress_cases
from stress_cases import models

from emll_tvm import Pack, load
from emll_tvm.api.session import Session
from emll_tvm.spec.structs import GemmPlan

SCRIPT = Path(__file__).parents[2] / "scripts/stress.py"


def run(*command):
    finished = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    return finished.returncode, finished.stdout.splitlines()


def test_a_slice_on_every_core(host_pack, arm64_pack, armv7_pack):
    outcome = run(sys.executable, SCRIPT, "--cases", 350, "--packs", host_pack.parent)
    assert outcome == (0, ["0 of 350 cases failed"])


def test_a_case_that_is_compiled(host_pack):
    options = ("--first", 3 * models.PERIOD - 1, "--cases", 1, "--core", "host")
    outcome = run(sys.executable, SCRIPT, *options, "--packs", host_pack.parent)
    assert outcome == (0, ["0 of 1 cases failed"])


def test_a_failure_prints_the_command_that_repeats_it(host_pack, tmp_path):
    """The pack is made to disown an operator."""
    kernels = shutil.copytree(host_pack, tmp_path / "host") / "lib/libemll_kernels.so"
    kernels.write_bytes(kernels.read_bytes().replace(b",add_mul_add", b",add_mul_sub"))
    options = ("--cases", 100, "--core", "host", "--packs", tmp_path)
    status, lines = run(sys.executable, SCRIPT, *options)
    assert status == 1 and lines[-1] == f"{len(lines) // 2} of 100 cases failed"
    assert lines[0].startswith("seed ") and "acl.add_mul_add" in lines[0]
    assert run(*shlex.split(lines[1])) == (1, [*lines[:2], "1 of 1 cases failed"])


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_one_wrong_element_is_noticed(host, monkeypatch, dtype):
    gemm, spoiled = Pack.gemm, []

    def faulty(*arguments, **options):
        c = gemm(*arguments, **options)
        if c.size and c.dtype == dtype:
            c.flat[-1] += 1
            spoiled.append(seed)
        return c

    monkeypatch.setattr(Pack, "gemm", faulty)
    noticed = []
    for seed in range(100):
        noticed += [seed] if stress_cases.mismatch(seed, host) else []
    assert noticed == spoiled != []


def test_large_products_use_threads(host_pack, monkeypatch):
    call, threads = Session.call, []

    def planning(session, function, *arguments):
        if function == "emll_gemm":
            call(session, "emll_plan_gemm", *arguments, plan := GemmPlan())
            threads.append(plan.threads)
        call(session, function, *arguments)

    monkeypatch.setattr(Session, "call", planning)
    with load(host_pack, threads=3) as pack:
        assert not any(stress_cases.mismatch(seed, pack, large_share=1) for seed in range(20))
    assert np.median(threads) >= 2 and max(threads) == 3
