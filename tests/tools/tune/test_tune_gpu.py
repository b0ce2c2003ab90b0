"""Tuning on an OpenCL device, and the packs that hold its plans."""

import random

import numpy as np
import pytest
from support.command import output_of
from support.tuning import plan, record, records_in, tune, write_log

import emll_tvm
from emll_tvm.spec.gpu_plans import GpuPlan
from emll_tvm.spec.logs import choices_in, read_log, why_unused
from emll_tvm.spec.workloads import LAYER_TYPES, Workload
from emll_tvm.tools.layers import plan_for
from emll_tvm.tools.tune import layer
from emll_tvm.tools.tune.gpu_space import GpuSpace
from emll_tvm.tools.tune.search import propose

LAYER = ("s8", 40, 72, 33)
TILE = {"rows": 8, "columns": 4, "group_rows": 2, "group_columns": 16, "dot": False}


def gpu_record(workload, gpu, tile=TILE):
    return record(workload, tile) | {"core": {"gpu": gpu}}


@pytest.fixture(scope="module")
def device(gpu_pack):
    with emll_tvm.load(gpu_pack, gpu="opencl") as loaded:
        return loaded.gpu


@pytest.fixture(scope="module")
def tuned_pack(device, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    log = write_log(
        folder / "gpu.jsonl",
        gpu_record(LAYER, device, TILE | {"rows": 16}),  # which the next outranks
        gpu_record(LAYER, device),
        gpu_record(("s8", 41, 72, 33), 'Mali "G72"'),
        gpu_record(("s8", 42, 72, 33), device, TILE | {"dot": True}),
        gpu_record(("s8", 43, 72, 33), device),
        gpu_record(("s8", 43, 72, 33), device, None),
        gpu_record(("u8", 40, 72, 33), device),  # which the pack cannot run
    )
    options = ("--device", "host", "--gpu", "opencl", "--ops", "gemm_s8", "--log", log)
    assert "3 tuned plans\n" in output_of("build", *options, "--out", folder / "pack")
    return folder / "pack"


def test_a_refused_plan_is_recorded_and_a_run_resumes(tmp_path, device, monkeypatch):
    monkeypatch.setenv("POCL_MAX_WORK_GROUP_SIZE", "64")
    plans = [GpuPlan(group_rows=16, group_columns=16), GpuPlan(**TILE), GpuPlan(group_rows=1)]
    monkeypatch.setattr(layer, "propose", lambda *_: plans)
    of_a_core = record(LAYER, plan("s8_sdot", 6, 16, 33))
    log, rows = write_log(tmp_path / "log.jsonl", of_a_core), ("f32,4,4,4", "s8,40,72,33,2")

    shown = tune(tmp_path, "--gpu", "opencl", "--trials", 2, rows=rows)
    assert "Skipped f32 4x4x4: the GPU multiplies only 8-bit" in shown
    assert f"s8 40x72x33, measured on {device}: " in shown
    tune(tmp_path, "--gpu", "opencl", "--trials", 3, rows=rows)
    first, *added = records_in(log)
    assert first == of_a_core and all(each["core"] == {"gpu": device} for each in added)
    assert [each["outcome"] for each in added] == ["refused", "right", "chosen", "right", "chosen"]
    assert added[1]["plan"] == TILE


def test_a_plan_serves_its_own_device_and_layer(tuned_pack, device):
    with emll_tvm.load(tuned_pack, gpu="opencl", disable="dotprod") as pack:
        found = plan_for(pack, LAYER_TYPES["s8"], *LAYER[1:])
        assert found.kernel == b"emll_cl_gemm_mad_8x4_s32"
        assert (found.block_rows, found.block_columns) == (16, 64)
        assert found.origin == f"measured on {device}, in gpu.jsonl".encode()[:63]
        for name, m in (("s8", 41), ("s8", 42), ("s8", 43), ("s8p", 40), ("q8", 40), ("u8s8", 40)):
            assert plan_for(pack, LAYER_TYPES[name], m, 72, 33).origin == b"the default for OpenCL"
        rng = np.random.default_rng(0)
        a, w = (rng.integers(-128, 128, (lines, 33), np.int8) for lines in (40, 72))
        np.testing.assert_array_equal(pack.gemm(a, w.T), a.astype(np.int32) @ w.T)


def test_inspect_says_where_a_plan_came_from(tuned_pack):
    shown = output_of("inspect", tuned_pack)
    assert 'mad_8x4 in groups of 2x16  1.25x  measured on Mali "G72", in gpu.jsonl' in shown
    shape = ("inspect", tuned_pack, "--shape", "40x72x33", "--type", "s8")
    assert "measured on" in output_of(*shape, "--gpu", "opencl")
    assert "measured on" not in output_of(*shape)


def test_check_runs_the_plans_of_this_device(tuned_pack, device):
    shown = output_of("check", tuned_pack)
    assert f"ok       s8 40x72x33, tuned for {device}\n" in shown
    assert 'skipped  s8 41x72x33, tuned for Mali "G72": needs that device' in shown


@pytest.mark.parametrize("has_dot", [False, True])
def test_the_space_holds_what_the_driver_offers_and_the_layer_fills(has_dot):
    space, tried = GpuSpace(Workload("s8", 1, 16, 64), has_dot), set()
    plans = set(propose(space, {}, 8, random.Random(0)))
    while plans:
        tried |= plans
        plans = {other for each in plans for other in space.neighbours(each)} - tried
    # Each side has 4, 2 or 1 work items, by its tile, and so 3 + 2 + 1 sizes of group.
    assert len(tried) == 6 * 6 * (1 + has_dot)
    assert {each.dot for each in tried} == {False, has_dot}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (gpu_record(LAYER, ""), "gpu is ''"),
        (gpu_record(("f32", 4, 4, 4), "Mali"), "only 8-bit layers"),
        (gpu_record(LAYER, "Mali", TILE | {"rows": 5}), "4, 8 or 16"),
        (gpu_record(LAYER, "Mali", TILE | {"group_rows": "2"}), "group_rows is '2'"),
    ],
)
def test_a_damaged_record_is_refused(tmp_path, line, message):
    with pytest.raises(ValueError, match=message):
        read_log(write_log(tmp_path / "log.jsonl", line))


def test_a_pack_without_gpu_kernels_says_what_the_log_needs(tmp_path):
    log = write_log(tmp_path / "log.jsonl", gpu_record(LAYER, "Mali"))
    assert "add --gpu opencl" in why_unused(choices_in([log]), ["cortex-a55"], [])


def test_what_has_no_gpu_is_refused(tmp_path):
    assert "has no GPU" in tune(tmp_path, "--gpu", "opencl", on="model:a55", status=1)
    assert "leave --cluster out" in tune(tmp_path, "--gpu=opencl", "--cluster=big", status=1)
    assert "can run none" in tune(tmp_path, "--gpu", "opencl", status=1)
    assert not (tmp_path / "log.jsonl").exists()
