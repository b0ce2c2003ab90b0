"""libemll_compat, as a program written for EMLL meets it."""

import re
import subprocess
from pathlib import Path

import pytest
from support.elf import Binary
from support.emll_records import RECORDS, statement

from emll_tvm.places.qemu import qemu_command

SOURCE = Path(__file__).parents[1] / "c/compat.c"
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
HEADERS = ("Gemm.h", "Layer.h", "Quant.h")
each_library = pytest.mark.parametrize("static", [False, True], ids=["shared", "static"])


def compiled(compiler, pack, folder, static):
    (folder / "records.h").write_text("".join(map(statement, RECORDS)))
    command = [compiler, "-std=c99", *STRICT, "-Wno-unused-value", SOURCE, "-o", folder / "compat"]
    command += [f"-I{folder}", f"-I{pack}/include", f"-L{pack}/lib", "-lemll_compat"]
    subprocess.run([*command, "-static" if static else f"-Wl,-rpath,{pack}/lib"], check=True)
    return folder / "compat"


def output(*command):
    return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)


@each_library
def test_on_the_host(host_pack, tmp_path, static):
    assert output(compiled("gcc", host_pack, tmp_path, static), "fp16") == ""


@each_library
def test_under_qemu(arm64_pack, tmp_path, static):
    program = compiled("aarch64-linux-gnu-gcc", arm64_pack, tmp_path, static)
    root = ["-L", "/usr/aarch64-linux-gnu"]
    assert output(*qemu_command("cortex-a53"), *root, program) == ""
    for cpu in ("cortex-a55", "max"):
        assert output(*qemu_command(cpu), *root, program, "fp16") == ""


def test_only_the_compat_library_has_unprefixed_names(arm64_pack):
    def unprefixed(library):
        return {
            name
            for name, symbol in Binary(arm64_pack / "lib" / library).symbols.items()
            if symbol["st_info"]["bind"] == "STB_GLOBAL"
            and symbol["st_shndx"] != "SHN_UNDEF"
            and not name.startswith("emll_")
        }

    text = "".join((arm64_pack / "include" / header).read_text() for header in HEADERS)
    declared = set(re.findall(r"^(?:int|void) (\w+)\(", text, re.M))
    assert len(declared) == 21 and unprefixed("libemll_compat.so") == declared
    assert unprefixed("libemll.so") == set()
    assert not declared & set(output("nm", arm64_pack / "lib/libemll.a").split())


@pytest.mark.parametrize("header", [*HEADERS, "emll_layers.h"])
def test_each_header_stands_alone_in_cpp(host_pack, header):
    assert output("g++", "-fsyntax-only", *STRICT, "-xc++", host_pack / "include" / header) == ""
