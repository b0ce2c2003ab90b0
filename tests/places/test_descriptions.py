"""From what a phone says of itself to its clusters, features and recipes."""

import pytest
from support.chips import (
    A53,
    A55,
    A73,
    A76,
    ANDROID,
    ARMV8_0,
    ARMV8_6,
    Core,
    cpuinfo,
    survey,
    write_chip,
)
from support.command import output_of
from support.servers import program_on_path

from emll_tvm import BuildError, load
from emll_tvm.compiler.devices import recipe_for
from emll_tvm.places.description import Cluster, parse_survey
from emll_tvm.spec.manifest import read_manifest
from emll_tvm.spec.recipes import shipped_recipes

X2, A510, UNKNOWN = (Core(part, ARMV8_6) for part in (0x41D48, 0x41D46, 0x7FABC))


def at(core, clock, capacity=""):
    return core._replace(clock=clock, capacity=capacity)


def test_clusters_come_fastest_first():
    cores = [at(A55, 1800, 300)] * 2 + [at(A76, 2400, 870)] * 2 + [at(A76, 2800, 1024)]
    phone = parse_survey("adb", survey(cores))
    assert (phone.architecture, phone.os, phone.features) == (
        "arm64",
        "android",
        ("fp16", "dotprod"),
    )
    assert phone.clusters == (
        Cluster((4,), A76.part, 2800),
        Cluster((2, 3), A76.part, 2400),
        Cluster((0, 1), A55.part, 1800),
    )


def test_a_little_core_with_the_faster_clock_is_still_the_slower():
    phone = parse_survey("adb", survey([at(A53, 2000), at(A73, 1800)]))
    assert [cluster.part for cluster in phone.clusters] == [A73.part, A53.part]


def test_only_the_permitted_cpus_count():
    phone = parse_survey("adb", survey([A55] * 6, system=f"{ANDROID}Cpus_allowed_list:\t0,2-4\n"))
    assert phone.clusters == (Cluster((0, 2, 3, 4), A55.part, 0),)


@pytest.mark.parametrize(
    ("cores", "hardware", "system", "recipes"),
    [
        ([A510, X2], "", ANDROID, ["cortex-x2", "cortex-a520"]),
        ([UNKNOWN], "", ANDROID, ["cortex-x2"]),
        ([A55, UNKNOWN], "", ANDROID, ["cortex-a76", "cortex-a55"]),
        ([Core(0x7FABC, ARMV8_0)], "", ANDROID, ["cortex-a72"]),
        ([A55, Core(0x53002)], "Exynos 9810", ANDROID, ["cortex-a72", "cortex-a53"]),
        ([A55, Core(0x41D0A)], "Unisoc T310", ANDROID, ["cortex-a75r1", "cortex-a55r0"]),
        ([A53], "", "machine: aarch64\nbits: 32\nabi: \n", ["cortex-a7"]),
        ([Core(0x41C09, "neon vfpv3")], "", "machine: armv7l\nabi: armeabi-v7a\n", ["cortex-a9"]),
    ],
)
def test_each_cluster_gets_a_recipe_that_runs_there(cores, hardware, system, recipes):
    phone = parse_survey("adb", survey(cores, hardware, system))
    assert [recipe_for(phone, cluster).name for cluster in phone.clusters] == recipes


def test_a_cpu_without_neon_has_no_recipe():
    board = parse_survey("adb", survey([Core(0x41C09, "vfpv3")], system="machine: armv7l\n"))
    with pytest.raises(BuildError, match="no recipe runs on adb"):
        recipe_for(board, board.clusters[0])


def test_the_features_are_those_that_the_runtime_finds(arm64_pack, tmp_path, monkeypatch):
    """Every core claims everything, so each side's table of known cores decides."""
    recipes = [recipe for recipe in shipped_recipes().values() if recipe.architecture == "arm64"]
    parts = {part for recipe in recipes for parts in recipe.cores.values() for part in parts}
    for part in sorted({*parts, 0x53001, 0x53002}):
        core, root = Core(part, ARMV8_6), tmp_path / str(part)
        write_chip(root, {}, cpuinfo({0: core}))
        monkeypatch.setenv("QEMU_LD_PREFIX", str(root))
        with load(arm64_pack, on="qemu:max", threads=1) as pack:
            assert set(parse_survey("adb", survey([core])).features) == set(pack.features), hex(
                part
            )


def test_a_pack_for_the_attached_phone(tmp_path):
    (tmp_path / "survey").write_text(survey([at(A55, 1_800_000), at(A76, 2_420_000)]))
    with program_on_path(tmp_path, "adb", f'[ "$2" = R58M1aB ] && cat "{tmp_path}/survey"'):
        listing = output_of("devices", "adb:R58M1aB")
        output_of("build", "--device", "ADB:R58M1aB", "--ops", "sum", "--out", tmp_path / "pack")
    assert listing.splitlines() == [
        "adb:R58M1aB  arm64 android  fp16,dotprod",
        "  CPUs 1  2.42 GHz  cortex-a76  recipe cortex-a76",
        "  CPUs 0  1.80 GHz  cortex-a55  recipe cortex-a55",
    ]
    manifest = read_manifest(tmp_path / "pack")
    assert (manifest.os, manifest.device) == ("android", "cortex-a76,cortex-a55")
