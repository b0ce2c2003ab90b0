"""Phones whose cores are listed nowhere, or whose kernel hides a feature.

The IDs and features are those that such phones report in /proc/cpuinfo.
"""

import os
from pathlib import Path

import pytest
from support.chips import A55, A76, ARMV8_0, ARMV8_2, ARMV8_6, Core, cpuinfo, survey
from support.command import output_of
from support.products import Problem, kinds_on
from support.servers import program_on_path

from emll_tvm import PackError, load
from emll_tvm.compiler.devices import recipe_for
from emll_tvm.places.description import parse_survey
from emll_tvm.spec.manifest import read_manifest

HALVES = f"{ARMV8_0} atomics fphp asimdhp"
SILVER, GOLD = Core(0x51803, HALVES, variant=7), Core(0x51802, HALVES, variant=6)
MATE_20 = [A55._replace(features=HALVES), Core(0x48D40, HALVES)]

# A little core and a big one, the features that may be used, and the recipe of each.
PHONES = {
    "Snapdragon 845": ([SILVER, GOLD], {"fp16"}, ["cortex-a55r0", "cortex-a75r1"]),
    "Exynos 9810": (
        [A55._replace(features=HALVES), Core(0x53002, HALVES)],
        set(),
        ["cortex-a53", "cortex-a72"],
    ),
    "Mate 20": (MATE_20, {"fp16", "dotprod"}, ["cortex-a55", "cortex-a76"]),
    "an old kernel and a stranger": (
        [A55._replace(features=HALVES), Core(0x41D0A, HALVES, variant=1)],
        {"fp16"},
        ["cortex-a55r0", "cortex-a75r1"],
    ),
    "Dimensity 9500 with a C1-Nano": (
        [Core(0x41D8A, ARMV8_6), Core(0x41D8C, ARMV8_6)],
        {"fp16", "dotprod", "i8mm"},
        ["cortex-a520", "cortex-x2"],
    ),
    "an A320 and an Oryon": (
        [Core(0x41D8F, ARMV8_6), Core(0x51001, ARMV8_6)],
        {"fp16", "dotprod", "i8mm"},
        ["cortex-a520", "cortex-x2"],
    ),
}


@pytest.mark.parametrize("name", PHONES)
def test_build_and_runtime_choose_alike(arm64_pack, describe_chip, name):
    cores, features, recipes = PHONES[name]
    phone = parse_survey("adb", survey(cores))
    assert set(phone.features) == features
    assert [recipe_for(phone, cluster).name for cluster in phone.clusters[::-1]] == recipes
    describe_chip({}, cpuinfo(dict(enumerate(cores))))
    with load(arm64_pack, on="qemu:max", threads=1) as pack:
        assert (set(pack.features), set(pack.recipes)) == (features, set(recipes))
        for kind in kinds_on(pack):
            Problem(kind, 7, 19, 40).verify(pack)


def test_a_pack_built_for_a_phone_knows_its_cores(describe_chip, tmp_path):
    """One of them is in no table, and the serial is that of a wireless phone."""
    serial, cores = "adb-R5CT (2)._adb-tls-connect._tcp", [SILVER, Core(0x7FABC, HALVES)]
    (tmp_path / "survey").write_text(survey(cores))
    script = f"""case $1 in
      devices) printf 'List of devices attached\n{serial} device model:S22\n';;
      -s) [ "$2" = '{serial}' ] && cat "{tmp_path}/survey";;
    esac"""
    with program_on_path(tmp_path, "adb", script):
        assert f"adb:{serial}  " in output_of("devices")
        options = ("--os", "linux", "--ops", "gemm_f16", "--out", tmp_path / "pack")
        output_of("build", "--device", f"adb:{serial}", *options)
    assert set(read_manifest(tmp_path / "pack").recipes) == {"cortex-a55r0", "cortex-a75r1"}
    describe_chip({}, cpuinfo(dict(enumerate(cores))))
    with load(tmp_path / "pack", on="qemu:max") as pack:
        assert (set(pack.recipes), pack.features) == ({"cortex-a55r0", "cortex-a75r1"}, ("fp16",))


def test_a_feature_can_be_forced_on(a55_pack, describe_chip, monkeypatch):
    describe_chip({}, cpuinfo({0: Core(0x7FABC, HALVES)}))
    with pytest.raises(PackError, match="needs dotprod"):
        load(a55_pack, on="qemu:max")
    monkeypatch.setenv("EMLL_ENABLE", "dotprod")
    with load(a55_pack, on="qemu:max") as pack:
        assert "dotprod" in pack.features


@pytest.mark.parametrize(
    ("part", "capacity", "threads"),
    [(0x51001, 740, 2), (0x41D8B, 700, 2), (0x7FABC, 700, 2), (0x7FABC, 300, 1), (0x41D8A, 700, 1)],
)
def test_a_chip_may_have_only_big_cores(
    arm64_pack, two_cpus, describe_chip, part, capacity, threads
):
    cores = Core(part, ARMV8_2, capacity), A76._replace(capacity=1024)
    describe_chip(chip := dict(zip(two_cpus, cores, strict=True)), cpuinfo(chip))
    with load(arm64_pack, on="qemu:max", cores="big") as pack:
        assert pack.threads == threads


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({"cpu.max": "100000 100000"}, 1),
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "max 100000"}, 2),
        ({"cpu.max": "max 100000", "pod/cpu.max": "50000 100000", "pod/box/cpu.max": "max 1"}, 1),
        ({"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}, 1),
    ],
)
def test_a_container_s_quota(arm64_pack, two_cpus, describe_chip, files, threads):
    """ollama/ollama#17916"""
    describe_chip({}, cpuinfo({0: A76}))
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": "0::/pod/box"}).items():
        (file := Path(os.environ["QEMU_LD_PREFIX"], name)).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{text}\n")
    with load(arm64_pack, on="qemu:max") as pack:
        assert pack.threads == threads
