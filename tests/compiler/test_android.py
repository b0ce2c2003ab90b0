"""Packs for Android. There is no bionic here, so musl's loader runs their libraries."""

import re
import shutil
import subprocess

import pytest
from support import musl
from support.command import output_of
from support.elf import Binary

import emll_tvm
from emll_tvm.compiler import bionic
from emll_tvm.spec.manifest import read_manifest

LIBRARIES = ["libemll.so", "libemll_compat.so", "libemll_kernels.so"]
DEVICES = {"arm64-v8a": "cortex-a53", "armeabi-v7a": "cortex-a7"}
SOFT_FLOAT_FLAG = 0x200


def android_pack(built_pack, abi):
    options = ("--os", "android", "--ops", "gemm_f32")
    return read_manifest(built_pack(DEVICES[abi], *options, name=abi))


@pytest.fixture(params=DEVICES)
def abi(request):
    return request.param


@pytest.fixture
def pack(built_pack, abi):
    return android_pack(built_pack, abi)


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder): (file.read_bytes(), file.stat().st_mode) for file in files}


def test_the_libraries_lie_where_gradle_expects_them(pack, abi):
    found = sorted(str(file.relative_to(pack.folder)) for file in pack.folder.rglob("*.so"))
    assert found == ["bin/emll-agent.so", *(f"jniLibs/{abi}/{name}" for name in LIBRARIES)]
    assert (pack.folder / "include/Gemm.h").is_file()
    assert re.search(r"^os +android$", output_of("inspect", pack.folder), re.M)


def test_the_agent_for_rpc_imports_only_what_bionic_has(pack):
    symbols = Binary(pack.file("bin/emll-agent.so")).symbols
    imported = {name for name, symbol in symbols.items() if symbol["st_shndx"] == "SHN_UNDEF"}
    beyond_the_runtime = imported - {"", *" ".join(bionic.LIBRARIES.values()).split()}
    assert beyond_the_runtime == {"_exit", "alarm", "clock_gettime", "signal", "write"}


@pytest.mark.parametrize("name", LIBRARIES)
def test_a_library_keeps_the_rules_of_androids_loader(pack, name):
    library = Binary(pack.shared_library(name))
    tags = {tag["d_tag"]: tag for tag in library.elf.get_section_by_name(".dynamic").iter_tags()}
    assert tags["DT_SONAME"].soname == name
    assert not tags.keys() & {"DT_VERNEED", "DT_TEXTREL", "DT_RELR", "DT_RPATH", "DT_RUNPATH"}
    assert library.needed_libraries() <= {"libc.so", "libdl.so"}
    imported = {n for n, symbol in library.symbols.items() if symbol["st_shndx"] == "SHN_UNDEF"}
    assert imported - {""} <= set(" ".join(bionic.LIBRARIES.values()).split())
    segments = list(library.elf.iter_segments("PT_LOAD"))
    assert min(segment["p_align"] for segment in segments) >= 16384
    assert not any(segment["p_flags"] & 3 == 3 for segment in segments)  # writable code
    assert list(library.elf.iter_segments("PT_TLS")) == []


@pytest.mark.parametrize("name", LIBRARIES)
def test_no_library_uses_x18(built_pack, name):
    library = android_pack(built_pack, "arm64-v8a").shared_library(name)
    code = subprocess.check_output(["aarch64-linux-gnu-objdump", "-d", library], text=True)
    assert "\tret" in code and not re.search(r"\b[xw]18\b", code)


def test_armeabi_v7a_passes_floats_in_integer_registers(built_pack):
    pack = android_pack(built_pack, "armeabi-v7a")
    for name in LIBRARIES:
        assert Binary(pack.shared_library(name)).elf["e_flags"] & SOFT_FLOAT_FLAG
    tags = subprocess.check_output(["readelf", "-A", pack.file("lib/libemll_compat.a")], text=True)
    assert "Tag_FP_arch" in tags and "Tag_ABI_VFP_args" not in tags


@pytest.mark.parametrize("library", ["libemll.so", "libemll_compat.so"])
def test_under_musls_loader(pack, library, tmp_path):
    assert musl.run_program(pack, library, tmp_path) == "ok"


@pytest.mark.parametrize(("apk", "outcome"), [("base.apk!", "ok"), ("base", "cannot load the")])
def test_only_inside_an_apk_are_the_kernels_found_by_bare_name(pack, abi, tmp_path, apk, outcome):
    inside = tmp_path / apk / "lib" / abi
    inside.mkdir(parents=True)
    shutil.copy(pack.shared_library("libemll.so"), inside)
    kernels = pack.shared_library("libemll_kernels.so").parent
    assert musl.run_program(pack, "libemll.so", tmp_path, inside, kernels).startswith(outcome)


def test_check_runs_it_under_qemu(pack):
    assert re.search(r"All [1-9]\d* cases match .* on qemu:max", output_of("check", pack.folder))


def test_it_does_not_load_on_linux(pack):
    with pytest.raises(emll_tvm.PackError, match="built for android, and this computer runs linux"):
        emll_tvm.load(pack.folder)


@pytest.mark.parametrize(
    ("device", "os", "message"),
    [("x86-64-v3", "android", "are for Arm"), ("arm64", "ios", "it can be linux or android")],
)
def test_a_system_that_is_not_offered(tmp_path, device, os, message):
    with pytest.raises(emll_tvm.BuildError, match=message):
        emll_tvm.build(device, tmp_path / "pack", os=os)


def test_a_second_build_elsewhere_gives_the_same_bytes(built_pack, tmp_path, monkeypatch):
    first = android_pack(built_pack, "arm64-v8a").folder
    monkeypatch.chdir(tmp_path)
    second = emll_tvm.build("cortex-a53", "an other/place", os="android", ops="gemm_f32")
    expected, found = contents(first), contents(second)
    assert [name for name in expected | found if expected.get(name) != found.get(name)] == []
