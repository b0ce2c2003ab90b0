"""emll-tvm build."""

import shutil

import pytest
from support.command import output_of

from emll_tvm.api.manifest import read_manifest
from emll_tvm.compiler import build
from emll_tvm.compiler.recipes import shipped_recipes


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def refusal(folder, *options, device="cortex-a55"):
    """What a failing build into `folder`/pack says. It must leave everything as it was."""
    before = contents(folder)
    output = output_of("build", "--device", device, "--out", folder / "pack", *options, status=1)
    assert contents(folder) == before
    return output


def test_a_pack_has_its_documented_files(arm64_pack):
    names = ["manifest.json", "include/emll.h", "bin/emll-agent", "python/emll_tvm/__init__.py"]
    names += ["lib/libemll.so", "lib/libemll_kernels.so", "lib/libemll.a"]
    assert [name for name in names if not (arm64_pack / name).is_file()] == []


def test_a_pack_for_one_core_holds_its_recipe_alone(a55_pack):
    manifest = read_manifest(a55_pack)
    assert list(manifest.recipes) == ["cortex-a55"]
    assert set(manifest.features) == {"fp16", "dotprod"}


def test_cc_names_the_compiler(a55_pack, arm64_pack):
    assert b"GCC: (" in (a55_pack / "lib/libemll.a").read_bytes()
    assert b"GCC: (" not in (arm64_pack / "lib/libemll.a").read_bytes()


def test_an_unknown_device_lists_the_known_ones(tmp_path):
    output = refusal(tmp_path, device="cortex-z9")
    assert "unknown device 'cortex-z9'" in output
    cores = [core for recipe in shipped_recipes().values() for core in recipe.cores]
    assert [name for name in ("arm64", "host", *cores) if name not in output] == []


def test_devices_of_two_architectures_are_refused(tmp_path):
    assert "differ in architecture" in refusal(tmp_path, device="cortex-a55,x86-64-v3")


@pytest.mark.parametrize(
    ("cc", "message"),
    [("no-such-cc", "cannot run the compiler no-such-cc"), ("false", "the C compiler failed")],
)
def test_a_failed_build_keeps_the_old_pack(host_pack, tmp_path, cc, message):
    shutil.copytree(host_pack, tmp_path / "pack")
    assert message in refusal(tmp_path, "--cc", cc)


@pytest.mark.parametrize("file", ["pack", "pack/notes.txt", "pack/manifest.json"])
def test_what_is_not_a_pack_is_never_deleted(tmp_path, file):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text('{"name": "a web app"}')
    assert "is not a pack" in refusal(tmp_path)


def test_a_file_added_to_a_pack_is_never_deleted(host_pack, tmp_path):
    (shutil.copytree(host_pack, tmp_path / "pack") / "notes.txt").write_text("mine")
    assert "would delete notes.txt" in refusal(tmp_path)


def test_a_pack_is_replaced_whole(host_pack, a55_pack, tmp_path, monkeypatch):
    def assemble(catalogue, device, cc, folder, staged, progress):
        shutil.copytree(a55_pack, staged)

    monkeypatch.setattr(build, "_assemble", assemble)
    pack = shutil.copytree(host_pack, tmp_path / "pack")
    (pack / "lib/libold.so").touch()
    assert "Built" in output_of("build", "--device", "cortex-a55", "--out", pack)
    assert read_manifest(pack).device == "cortex-a55"
    assert not (pack / "lib/libold.so").exists()
    assert list(tmp_path.iterdir()) == [pack]
