"""Loading a pack: what it imports, what it chooses, and what it refuses."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from emll_tvm import PackError, PlaceError, load
from emll_tvm.places.local import host_architecture

LIST_IMPORTS = """
import sys
import numpy
before = set(sys.modules)
import emll_tvm
ones = numpy.ones((2, 2), "f4")
assert emll_tvm.load(sys.argv[1], on=sys.argv[2]).linear(ones)(ones).sum() == 8
print(*{name.partition(".")[0] for name in sys.modules.keys() - before} - sys.stdlib_module_names)
"""


@pytest.fixture
def copy(host_pack, tmp_path):
    return shutil.copytree(host_pack, tmp_path / "pack")


def edit_manifest(pack, **changes):
    file = pack / "manifest.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize(("fixture", "place"), [("host_pack", "local"), ("arm64_pack", "qemu:max")])
def test_load_imports_numpy_and_nothing_else(request, fixture, place):
    command = [sys.executable, "-c", LIST_IMPORTS, request.getfixturevalue(fixture), place]
    assert set(subprocess.check_output(command, text=True).split()) - {"numpy"} == {"emll_tvm"}


@pytest.mark.parametrize(
    ("cpu", "recipe", "features"),
    [
        ("cortex-a53", "cortex-a53", set()),
        ("cortex-a55", "cortex-a55", {"fp16", "dotprod"}),
        ("cortex-a72", "cortex-a72", set()),
        ("cortex-a76", "cortex-a76", {"fp16", "dotprod"}),
        ("cortex-x2", "cortex-x2", {"fp16", "dotprod", "i8mm"}),
        ("max", "generic", {"fp16", "dotprod", "i8mm"}),
    ],
)
def test_the_cpu_is_identified(arm64_pack, cpu, recipe, features):
    with load(arm64_pack, on=f"qemu:{cpu}") as pack:
        assert (pack.recipes, set(pack.features)) == ((recipe,), features)


def test_features_can_be_turned_off(arm64_pack, monkeypatch):
    monkeypatch.setenv("EMLL_DISABLE", "i8mm")
    with load(arm64_pack, on="qemu:max", disable="dotprod") as pack:
        assert pack.features == ("fp16",)


def test_a_recipe_for_a_newer_core_uses_only_what_this_one_has(arm64_pack):
    ones = np.ones(40, np.int8)
    with load(arm64_pack, on="qemu:cortex-a53", recipe="cortex-x2") as pack:
        assert pack.gemm(ones, ones) == 40


def test_a_pack_for_a_newer_core(a55_pack):
    with pytest.raises(
        PackError, match=r"built for cortex-a55 and needs .*dotprod.*this CPU lacks"
    ):
        load(a55_pack, on="qemu:cortex-a53")


def test_a_pack_for_another_architecture(arm64_pack, tmp_path):
    pack = shutil.copytree(arm64_pack, tmp_path / "pack")
    if host_architecture() == "arm64":
        edit_manifest(pack, architecture="x86-64")
    with pytest.raises(
        PackError, match=f"built for arm64, and this computer is {host_architecture()}"
    ):
        load(pack)


def test_qemu_runs_only_arm_packs(copy):
    edit_manifest(copy, architecture="x86-64")
    with pytest.raises(PackError, match="is not an Arm pack"):
        load(copy, on="qemu:max")


@pytest.mark.parametrize(("name", "problem"), [("absent", "not a folder"), (".", "no manifest")])
def test_a_missing_pack(tmp_path, name, problem):
    with pytest.raises(PackError, match=f"no pack at .*{problem}.*emll-tvm build"):
        load(tmp_path / name)


@pytest.mark.parametrize("name", ["manifest.json", "lib/libemll.so", "lib/libemll_kernels.so"])
@pytest.mark.parametrize("size", [None, 20], ids=["missing", "cut short"])
def test_a_damaged_pack(copy, name, size):
    kept = (copy / name).read_bytes()[:size]
    (copy / name).unlink()
    if size:
        (copy / name).write_bytes(kept)
    with pytest.raises(PackError, match=name.rpartition("/")[2]):
        load(copy)


def test_a_pack_of_a_later_release(copy):
    edit_manifest(copy, version=99)
    with pytest.raises(PackError, match=r"version 99.*upgrade"):
        load(copy)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"threads": 0}, ValueError, "threads is 0"),
        ({"threads": 2**40}, ValueError, "threads is"),
        ({"threads": 1.5}, TypeError, "threads must be an integer"),
        ({"on": "moon"}, ValueError, "on is 'moon'; the places are"),
        ({"on": 5}, TypeError, "on must be a string"),
        ({"recipe": "soup"}, ValueError, "no recipe 'soup', only"),
        ({"recipe": 5}, TypeError, "recipe must be a string"),
        ({"disable": "warp"}, ValueError, "disable.*warp"),
    ],
)
def test_a_bad_option(host_pack, options, error, message):
    with pytest.raises(error, match=message):
        load(host_pack, **options)


def test_a_cpu_that_qemu_lacks(arm64_pack):
    with pytest.raises(PlaceError, match="cortex-z9"):
        load(arm64_pack, on="qemu:cortex-z9")


def test_qemu_is_not_installed(arm64_pack, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(PlaceError, match="qemu-user"):
        load(arm64_pack, on="qemu:max")
