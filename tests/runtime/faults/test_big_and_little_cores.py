"""Two of this computer's CPUs, described to qemu as two kinds of core."""

import os
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support.chips import A53, A55, A73, A76, cpuinfo
from support.products import Problem, kinds_on

from emll_tvm import load
from emll_tvm.spec.manifest import read_manifest

SMALL = np.ones((2, 2), np.float32)
THREADED = np.ones((170, 170), np.float32)


def agent_of(pack):
    return pack._session._place._process.pid


def threads_of(process):
    return {int(task.name) for task in Path(f"/proc/{process}/task").iterdir()}


@pytest.mark.parametrize(
    ("cpu", "cores", "recipes"),
    [
        ("cortex-a76", (A55, A76), ("cortex-a55", "cortex-a76")),
        ("cortex-a53", (A53, A53._replace(part=0x41D08)), ("cortex-a53", "cortex-a72")),
    ],
)
@pytest.mark.parametrize("prepared", [False, True], ids=["plain", "prepared"])
def test_each_core_runs_its_own_order_on_shared_weights_with_the_same_bits(
    arm64_pack, two_cpus, describe_chip, qemu_log, cpu, cores, recipes, prepared
):
    chip = dict(zip(two_cpus, cores, strict=True))
    describe_chip(chip, cpuinfo(chip))
    variants, results, seen = read_manifest(arm64_pack).variants, [], set()
    with load(arm64_pack, on=f"qemu:{cpu}", threads=1) as pack:
        problems = [Problem(kind, 23, 35, 221) for kind in kinds_on(pack)]
        packed = [pack.pack_weights(each.b, sums=each.kind.sums) for each in problems]
        calls = [partial(pack.gemm, b=b) for b in packed]
        if prepared:  # on the first core, and then they run on the second too
            calls = [pack.linear(each.b.T, sums=each.kind.sums) for each in problems]
        for number, recipe in zip(two_cpus, recipes, strict=True):
            os.sched_setaffinity(agent_of(pack), {number})
            products = (call(p.a) for p, call in zip(problems, calls, strict=True))
            results.append([each.tobytes() for each in products])
            ran = set(re.findall(r"^IN: emll_gemm_(\w+)_\d+x\d+_[a-z]+_(\w+)_p", qemu_log(), re.M))
            own = {(v.path, v.settings.rpartition("_p")[0]) for v in variants if v.recipe == recipe}
            assert ran - seen and ran - seen <= own, recipe
            seen = ran
        assert results[0] == results[1] == [each.verify(pack).tobytes() for each in problems]


def core(kind, capacity="", clock=""):
    return kind._replace(capacity=capacity, clock=clock)


@pytest.mark.parametrize(
    ("cores", "big"),
    [
        pytest.param([core(A76, 1024, 1), core(A76, 400, 2)], [0], id="capacity before clock"),
        pytest.param([core(A55, 1024), core(A76, 400)], [0], id="capacity before design"),
        pytest.param([core(A53, "", 2), core(A73, "", 1)], [1], id="design before clock"),
        pytest.param([core(A53, 9, 1), core(A53, 9, 2)], [1], id="clock"),
        pytest.param([core(A55, 9, 1), core(A55, 9, 1)], [0, 1], id="all alike"),
        pytest.param([core(A55, 400), core(A76, "")], [1], id="a capacity is missing"),
        pytest.param([core(A53._replace(part=0)), core(A53)], [0, 1], id="a part is missing"),
        pytest.param(
            [core(A76, 870), core(A76, 1024), core(A55, 400)], [0, 1], id="little is left out"
        ),
    ],
)
def test_asking_for_big_cores_picks_no_little_one_and_drops_no_big_one(
    arm64_pack, two_cpus, describe_chip, cores, big
):
    """apache/tvm#4747 ran on the wrong kind. A third core is one that the caller may not use."""
    chip = dict(zip([*two_cpus, two_cpus[1] + 1], cores, strict=False))
    describe_chip(chip, cpuinfo(chip))
    with load(arm64_pack, on="qemu:cortex-a76", cores="big") as pack:
        assert pack.threads == len(big)
    with load(arm64_pack, on="qemu:cortex-a76", cores="big", threads=2) as pack:
        before = threads_of(agent_of(pack))
        np.testing.assert_array_equal(pack.gemm(THREADED, THREADED), len(THREADED))
        (helper,) = threads_of(agent_of(pack)) - before
        assert os.sched_getaffinity(helper) == {two_cpus[n] for n in big}
        assert os.sched_getaffinity(agent_of(pack)) == set(two_cpus)


@pytest.mark.parametrize(("device", "cpu"), [("arm64", "cortex-a76"), ("armv7", "cortex-a7")])
def test_a_caller_that_is_moved_to_a_big_core_gets_its_affinity_back(
    built_pack, two_cpus, describe_chip, qemu_log, monkeypatch, device, cpu
):
    """apache/tvm#4145 left its callers pinned."""
    little, big = two_cpus
    chip = {little: core(A55, 400), big: core(A76, 1024)}
    describe_chip(chip, cpuinfo(chip))
    monkeypatch.setenv("QEMU_LOG", "strace")
    with load(built_pack(device), on=f"qemu:{cpu}", cores="big") as pack:
        for _ in range(1000):  # until the system has left it on the little core
            for permitted in ({little}, {little, big}):
                os.sched_setaffinity(agent_of(pack), permitted)
                np.testing.assert_array_equal(pack.gemm(SMALL, SMALL), 2)
                assert os.sched_getaffinity(agent_of(pack)) == permitted
            if "sched_setaffinity" in qemu_log():
                break
        assert qemu_log().count("sched_setaffinity") == 2
