"""What a pack's shared libraries ask of the system, and what they offer it."""

import re
import shutil
import subprocess
import sys

import pytest
from support.elf import Binary

from emll_tvm import PackError, load

# Before version 2.34, glibc came as several files.
LIBC = {"libc.so.6", "libdl.so.2", "libpthread.so.0", "ld-linux-aarch64.so.1"}
LOAD = """
import sys, emll_tvm
try:
    emll_tvm.load(sys.argv[1])
except emll_tvm.PackError as error:
    print(error)
"""


def test_libraries_stay_within_their_sizes(arm64_pack, built_pack):
    """These two are the largest packs for one core."""
    one_core = built_pack("cortex-a55", name="zig-a55"), built_pack("c1-nano")
    for pack, limit in zip((arm64_pack, *one_core), (1_900_000, 600_000, 600_000), strict=True):
        libraries = [pack / "lib/libemll.so", pack / "lib/libemll_kernels.so"]
        assert sum(library.stat().st_size for library in libraries) < limit


@pytest.fixture(params=["host_pack", "arm64_pack", "a55_pack"])
def folder(request):
    return request.getfixturevalue(request.param)


def names(library, *, defined):
    return {
        name
        for name, symbol in library.symbols.items()
        if symbol["st_info"]["bind"] == "STB_GLOBAL"
        and (symbol["st_shndx"] != "SHN_UNDEF") == defined
    }


def test_the_runtime_needs_libc_alone_and_cannot_print_or_abort(folder):
    runtime = Binary(folder / "lib/libemll.so")
    assert runtime.needed_libraries() <= LIBC
    forbidden = r"abort|_?exit|__assert_fail|std(out|err)|perror|f?puts|write|(__)?v?f?printf.*"
    assert [name for name in names(runtime, defined=False) if re.fullmatch(forbidden, name)] == []


def test_the_runtime_exports_what_the_header_declares(folder):
    headers = "".join(header.read_text() for header in folder.glob("include/emll*.h"))
    declared = re.findall(r"^EMLL_API [^(]*?(\w+)\(", headers, re.M)
    assert names(Binary(folder / "lib/libemll.so"), defined=True) == set(declared)


def test_the_kernels_need_nothing(folder):
    kernels = Binary(folder / "lib/libemll_kernels.so")
    assert kernels.needed_libraries() == names(kernels, defined=False) == set()


@pytest.mark.parametrize("name", ["libemll.so", "libemll_kernels.so"])
def test_libraries_suit_16_kib_pages_and_want_no_executable_stack(folder, name):
    elf = Binary(folder / "lib" / name).elf
    assert min(segment["p_align"] for segment in elf.iter_segments("PT_LOAD")) >= 16384
    assert [segment["p_flags"] & 1 for segment in elf.iter_segments("PT_GNU_STACK")] == [0]


def test_kernels_of_another_version_are_refused(host_pack, tmp_path):
    pack = shutil.copytree(host_pack, tmp_path / "pack")
    kernels = Binary(pack / "lib/libemll_kernels.so")
    kernels.patch(kernels.address_of("emll_kernel_table"), (999).to_bytes(4, "little"))
    with pytest.raises(PackError, match=r"has version 999, but this runtime loads version \d"):
        load(pack)


def test_a_library_without_kernels_is_refused(host_pack, tmp_path):
    pack = shutil.copytree(host_pack, tmp_path / "pack")
    shutil.copy(pack / "lib/libemll.so", pack / "lib/libemll_kernels.so")
    with pytest.raises(PackError, match="is not the kernel library of a pack"):
        load(pack)


@pytest.mark.parametrize("name", ["libemll.so", "libemll_kernels.so"])
def test_a_half_copied_library_is_refused(host_pack, tmp_path, name):
    """dlopen would map it, and the process would die of SIGBUS."""
    library = shutil.copytree(host_pack, tmp_path / "pack") / "lib" / name
    library.write_bytes(library.read_bytes()[: library.stat().st_size // 2])
    assert name in subprocess.check_output(
        [sys.executable, "-c", LOAD, tmp_path / "pack"], text=True
    )


def test_a_half_copied_library_is_refused_by_its_bare_name_too(host_pack, tmp_path):
    kernels = (host_pack / "lib/libemll_kernels.so").read_bytes()
    (tmp_path / "libemll_kernels.so").write_bytes(kernels[:5000])
    script = """
import ctypes, sys
from emll_tvm.spec.headers import struct
runtime, name = ctypes.CDLL(sys.argv[1]), ctypes.create_string_buffer(b"libemll_kernels.so")
options = struct("emll_options")(kernels=ctypes.addressof(name))
runtime.emll_create(ctypes.byref(options), ctypes.byref(ctypes.c_void_p()))
runtime.emll_last_error.restype = ctypes.c_char_p
print(runtime.emll_last_error())
"""
    command = [sys.executable, "-c", script, host_pack / "lib/libemll.so"]
    assert "cut short" in subprocess.check_output(command, cwd=tmp_path, text=True)
