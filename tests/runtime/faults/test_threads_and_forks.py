"""Runs c/threads.c on the host. In every condition, callers and the pool's threads have stacks of
128 KiB, as musl's do, the bits are those of one thread, and no thread's affinity may change."""

import subprocess
from pathlib import Path

import pytest
from support.hostile import link_wrapped

from emll_tvm.spec.headers import RUNTIME
from emll_tvm.spec.manifest import read_manifest


@pytest.fixture(scope="module")
def outcome(host_pack, tmp_path_factory):
    program, source = tmp_path_factory.mktemp("c") / "threads", Path(__file__).parents[2] / "c"
    kernels = [name for name in read_manifest(host_pack).kernels if "_gemm_f32_" in name]
    link_wrapped(host_pack, kernels, program, f"-I{RUNTIME}", source / "threads.c")

    def run(condition):
        finished = subprocess.run([program, condition], capture_output=True, text=True)
        return finished.returncode, finished.stderr

    return run


def test_concurrent_callers_do_not_disturb_each_other(outcome):
    assert outcome("callers") == (0, "")


def test_nothing_hangs_when_two_threads_fork_during_a_product(outcome):
    """OpenMathLib/OpenBLAS#294, #2270; apache/tvm#4355"""
    assert outcome("forks") == (0, "")


def test_four_threads_finish_on_one_permitted_cpu_and_do_not_leave_it(outcome):
    """apache/tvm#4145"""
    assert outcome("one-cpu") == (0, "")


@pytest.mark.parametrize("slow", ["caller", "helper"])
def test_a_slow_thread_holds_up_no_block_but_its_own(outcome, slow):
    """tensorflow/tensorflow#29910, where eight cores were slower than the four big ones."""
    assert outcome(f"slow-{slow}") == (0, "")


def test_helpers_flush_to_zero_just_when_their_caller_does(outcome):
    """OpenMathLib/OpenBLAS#3772, microsoft/onnxruntime#17011"""
    assert outcome("flush") == (0, "")
