"""Timing in the agent, on this computer's clock and on the cycle model."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import compare
import numpy as np
import pytest

import emll_tvm
from emll_tvm import PackError, PlaceError
from emll_tvm.places.description import Cluster
from emll_tvm.places.names import describe
from emll_tvm.spec.manifest import read_manifest
from emll_tvm.spec.workloads import LAYER_TYPES, Workload
from emll_tvm.tools.bench.job import Job
from emll_tvm.tools.bench.stopwatch import Stopwatch


@pytest.fixture(scope="module", params=["local", "model:cortex-a55"])
def stopwatch(request):
    pack = request.getfixturevalue("host_pack" if request.param == "local" else "arm64_pack")
    with Stopwatch(read_manifest(pack), request.param) as opened:
        yield opened


def cycles(pack, place, *workloads):
    with Stopwatch(read_manifest(pack), place) as stopwatch:
        return [stopwatch.time(Job(workload)).time for workload in workloads]


@pytest.mark.parametrize("name", LAYER_TYPES)
def test_every_kind_gives_its_result_and_a_changed_one_is_noticed(stopwatch, name):
    job = Job(Workload(name, 7, 37, 45))
    time, output = stopwatch.time(job)
    assert time > 0 and job.is_right(output)
    assert len(np.unique(output)) > 50, "the results should not saturate"
    output[-1, -1] = output[-1, -1] ^ 1 if output.dtype.kind != "f" else output[-1, -1] + 1
    assert not job.is_right(output)


def test_a_job_is_the_layer_that_it_describes(stopwatch):
    job = Job(Workload("s16s8p", 3, 20, 50))
    expected = job.a.astype(np.int64) @ job.w.T + job.bias
    np.testing.assert_array_equal(stopwatch.time(job).output, expected)


def test_weights_are_packed_once_and_freed_with_their_job(stopwatch):
    job, handles = Job(Workload("q8p", 2, 16, 16)), stopwatch.session._handles
    before = set(handles)
    stopwatch.time(job)
    (handle,) = set(handles) - before
    stopwatch.time(job)
    assert set(handles) - before == {handle}
    del job
    assert handle not in handles


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_a_workload_limits_the_threads(host_pack):
    with Stopwatch(read_manifest(host_pack), "local") as stopwatch:
        for threads in (1, 2):
            job = Job(Workload("f32", 256, 256, 256, threads))
            assert stopwatch.plan(job).threads == threads
            assert job.is_right(stopwatch.time(job).output)


def test_the_agent_keeps_to_its_cluster(host_pack):
    cpu = max(os.sched_getaffinity(0))
    with Stopwatch(read_manifest(host_pack), "local", Cluster((cpu,), 0, 0)) as stopwatch:
        assert os.sched_getaffinity(stopwatch._place._process.pid) == {cpu}
        assert stopwatch.plan(Job(Workload("f32", 256, 256, 256, 4))).threads == 1
    with pytest.raises(ValueError, match="offline"):
        Stopwatch(read_manifest(host_pack), "local", Cluster((1023,), 0, 0))


def test_a_call_past_its_limit_ends_the_agent(arm64_pack):
    with Stopwatch(read_manifest(arm64_pack), "model:a55") as stopwatch:
        with pytest.raises(PlaceError, match="past its time limit"):
            stopwatch.time(Job(Workload("f16", 4096, 4096, 1024)), limit_seconds=1)
        assert stopwatch._place._process.returncode is not None


def test_what_has_no_clock_is_refused(arm64_pack, host_pack):
    with pytest.raises(ValueError, match="model:"):
        Stopwatch(read_manifest(arm64_pack), "qemu:cortex-a55")
    with pytest.raises(ValueError, match="times one core"):
        cycles(arm64_pack, "model:a55", Workload("f32", 8, 8, 8, 2))
    with pytest.raises(ValueError, match=r"no core 'a72'.*cortex-a53"):
        describe("model:a72")
    with pytest.raises(PackError, match="only arm64"):
        emll_tvm.load(host_pack, on="model:a55")


@pytest.mark.parametrize("core", ["a53", "a55", "a520", "a76", "x2"])
def test_the_model_is_the_core_that_it_describes(arm64_pack, core):
    a = np.arange(-60, 60, dtype=np.int8).reshape(6, 20)
    with emll_tvm.load(arm64_pack, on=f"model:{core}") as pack:
        assert pack.recipes == (f"cortex-{core}",)
        assert set(pack.features) == set(describe(f"model:Cortex-{core}").features)
        np.testing.assert_array_equal(pack.gemm(a, a.T), a.astype(int) @ a.T)


@pytest.mark.parametrize("place", ["model:a55", "model:a76"])
def test_cycles_do_not_depend_on_what_ran_before_or_beside(arm64_pack, place):
    layers = [Workload("q8p", 23, 512, 320), Workload("f32", 7, 512, 192), Workload("s8", 9, 9, 9)]
    with ThreadPoolExecutor() as threads:
        twice = threads.submit(cycles, arm64_pack, place, *layers, *layers)
        backwards = cycles(arm64_pack, place, *reversed(layers))
    assert twice.result() == backwards[::-1] * 2


@pytest.mark.parametrize(
    ("core", "layer"),
    [
        ("a55", Workload("q8p", 23, 1536, 320)),
        ("a520", Workload("f16p", 23, 512, 320)),
        ("x2", Workload("f32p", 49, 512, 64)),
        ("a55", Workload("s8", 768, 768, 768)),  # too long for the plugin to record
    ],
    ids=str,
)
def test_cycles_agree_with_a_program_that_runs_both_passes(arm64_pack, tmp_path, core, layer):
    compare.link_bench(arm64_pack, tmp_path / "bench")
    case = compare.Case(core, layer.type, f"{layer.m}x{layer.n}x{layer.k}")
    expected = compare.cycles_of(str(tmp_path / "bench"), case)
    assert cycles(arm64_pack, f"model:{core}", layer) == [pytest.approx(expected, rel=0.01)]


def test_a_qemu_without_plugins_gets_a_message(arm64_pack, tmp_path, monkeypatch):
    qemu = tmp_path / "qemu-aarch64"
    qemu.write_text("#!/bin/sh\necho \"qemu: unknown option 'plugin'\" >&2; exit 1\n")
    qemu.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with pytest.raises(PlaceError, match=r"needs a qemu-aarch64 from 6\.0 to 11\.0"):
        emll_tvm.load(arm64_pack, on="model:a55")


def test_the_loader_in_a_pack_says_that_it_has_no_model(arm64_pack, tmp_path):
    shutil.copytree(arm64_pack / "python/emll_tvm", tmp_path / "emll_tvm")
    code = f"import emll_tvm; emll_tvm.load({str(arm64_pack)!r}, on='model:a55')"
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert b"PlaceError: the loader in a pack has no cycle model" in result.stderr


def test_a_32_bit_agent_takes_the_same_requests(armv7_pack, monkeypatch):
    monkeypatch.setattr("emll_tvm.tools.bench.stopwatch.require_clock", lambda _: None)
    job, cluster = Job(Workload("q8p", 5, 20, 30)), Cluster(tuple(os.sched_getaffinity(0)), 0, 0)
    with Stopwatch(read_manifest(armv7_pack), "qemu:cortex-a7", cluster) as stopwatch:
        time, output = stopwatch.time(job)
        assert time > 0 and job.is_right(output)
        assert stopwatch.plan(job).kernel.startswith(b"emll_gemm_s8_vmlal")
