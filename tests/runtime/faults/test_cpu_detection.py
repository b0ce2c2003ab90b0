"""Chips that mislead a detector. qemu:max advertises every feature, whatever the description."""

import numpy as np
import pytest
from support.chips import A53, A55, A73, A76, ARMV8_2, ARMV8_6, Core, cpuinfo
from support.products import Problem, kinds_on

from emll_tvm import PackError, load
from emll_tvm.compiler.catalogue import Catalogue
from emll_tvm.compiler.devices import recipes_for
from emll_tvm.spec.workloads import LAYER_TYPES
from emll_tvm.tools.layers import plan_for

UNKNOWN = Core(0x7FABC, ARMV8_6)
EVERYTHING = {"fp16", "dotprod", "i8mm"}
CATALOGUES = {device: Catalogue(recipes_for([device])) for device in ("arm64", "armv7", "host")}


def assert_runs_only_what_it_may(pack, log):
    for kind in kinds_on(pack):
        Problem(kind, 5, 19, 9).verify(pack)
    kernels = CATALOGUES["arm64"].kernels
    ran = {line[4:] for line in log().splitlines() if line.startswith("IN: ")} & kernels.keys()
    assert {feature for name in ran for feature in kernels[name].features} <= set(pack.features)
    assert any("_gemm_" in name for name in ran)


@pytest.mark.parametrize(
    ("cores", "hardware", "features"),
    [
        pytest.param([A76, A53], "", set(), id="mismatched"),
        pytest.param([UNKNOWN, UNKNOWN._replace(features=ARMV8_2)], "", {"fp16", "dotprod"}),
        pytest.param([A55] * 4 + [Core(0x53002, ARMV8_2)] * 4, "", set(), id="Exynos 9810"),
        pytest.param([A55] * 3 + [Core(0x41D0A)], "Unisoc T310", {"fp16"}, id="T310"),
        pytest.param([A55] * 3 + [Core(0x41D0A)], "Unisoc UMS312", {"fp16"}, id="UMS312"),
        pytest.param([A55] * 8, "Spreadtrum SC9863a", {"fp16"}, id="SC9863A"),
        pytest.param([A55] * 6 + [Core(0x41D0A)] * 2, "Unisoc T610", {"fp16", "dotprod"}),
        pytest.param([A53] * 4 + [A73] * 4, "Hisilicon Kirin970", set(), id="Kirin 970"),
    ],
)
def test_no_feature_is_used_that_some_core_traps_on(
    arm64_pack, describe_chip, qemu_log, cores, hardware, features
):
    """pytorch/cpuinfo#193, #186, #265"""
    describe_chip({}, cpuinfo(dict(enumerate(cores)), hardware))
    with load(arm64_pack, on="qemu:max") as pack:
        assert set(pack.features) == features
        assert_runs_only_what_it_may(pack, qemu_log)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(cpuinfo({0: UNKNOWN, 1: UNKNOWN}), id="unknown part"),
        pytest.param(cpuinfo({4_000_000_000: UNKNOWN}), id="huge number"),
        pytest.param("processor\t: 0\nCPU implementer\t: 0x41\nCPU par", id="cut short"),
        pytest.param("x" * 10_000, id="one long line"),
        pytest.param("", id="empty"),
        pytest.param(None, id="unreadable"),
    ],
)
@pytest.mark.parametrize(
    ("device", "cpu", "features"),
    [("arm64", "max", EVERYTHING), ("armv7", "cortex-a7", {"neon", "vfpv4"})],
)
def test_an_unrecognised_cpu_gets_generic_kernels_and_no_crash(
    built_pack, describe_chip, text, device, cpu, features
):
    """google/ruy#340"""
    describe_chip({}, text)
    with load(built_pack(device), on=f"qemu:{cpu}", cores="big") as pack:
        assert (pack.recipes, set(pack.features)) == (("generic",), features)
        for kind in kinds_on(pack):
            Problem(kind, 5, 19, 9).verify(pack)


@pytest.mark.parametrize(
    ("device", "feature"),
    sorted(
        {
            (device, feature)
            for device, catalogue in CATALOGUES.items()
            for recipe in catalogue.recipes
            for feature in recipe.features
        }
    ),
)
def test_any_feature_can_be_overridden(hostile_agent, monkeypatch, device, feature):
    """The way out on a chip whose fault nobody has found yet."""
    agent, kernels = hostile_agent(device), CATALOGUES[device].kernels
    monkeypatch.setenv("EMLL_DISABLE", feature)
    if feature in agent.manifest.features:
        with pytest.raises(PackError, match=f"needs {feature}, which you have disabled"):
            agent.load()
        return
    agent.take_reached()
    with agent.load() as pack:
        assert set(pack.features) == agent.features - {feature}
        for kind in kinds_on(pack):
            for m, orders in ((1, "CFC"), (9, "CCC")):
                Problem(kind, m, 19, 40, orders).verify(pack)
    assert [name for name in agent.take_reached() if feature in kernels[name].features] == []


@pytest.mark.parametrize(
    ("device", "cpu"), [("arm64", "cortex-a53"), ("arm64", "cortex-a76"), ("armv7", "cortex-a9")]
)
def test_loading_planning_and_packing_trap_on_no_older_core(built_pack, device, cpu):
    """google/gemmlowp#175, alibaba/MNN#4431, leehack/llamadart#95. Even given a newer recipe."""
    for recipe in CATALOGUES[device].recipes:
        with load(built_pack(device), on=f"qemu:{cpu}", recipe=recipe.name) as pack:
            assert plan_for(pack, LAYER_TYPES["q8p"], 1, 1, 4).threads == 1
            assert pack.gemm(np.int8([1, 2, 3, 4]), np.int8([5, 6, 7, -8])) == 6
            for kind in kinds_on(pack):
                for orders in ("CCC", "FFF"):
                    Problem(kind, 3, 35, 19, orders, packed=True).verify(pack)


@pytest.mark.parametrize("cpu", ["cortex-a9,neon=off", "cortex-r5f"])
def test_a_cpu_without_neon_gets_a_message_and_no_illegal_instruction(hostile_agent, cpu):
    """Of the library. The pack's own agent shares a libc that uses NEON."""
    with pytest.raises(PackError, match="needs neon, which this CPU lacks"):
        hostile_agent("armv7").load(cpu=cpu)
