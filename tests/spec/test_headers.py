"""Python reads in the headers what a C compiler reads there, for 64 and for 32 bits."""

import ctypes
import re
import subprocess

import pytest

from emll_tvm.compiler.facts import write_facts
from emll_tvm.spec import headers
from emll_tvm.spec.structs import TYPES

PUBLIC = sorted(headers.RUNTIME.glob("include/*.h"))
TEXT = "".join(header.read_text() for header in PUBLIC)
# Python never makes a thread pool, whose function pointer the parser does not know.
STRUCTS = set(re.findall(r"typedef struct (\w+) \{", TEXT)) - {"emll_thread_pool"}
CONSTANTS = re.findall(r"(EMLL_\w+) =", TEXT) + re.findall(r"#define (EMLL_\w+) [(\d]", TEXT)


def claims(structs, constants, pointer_bytes):
    for name in structs:
        struct = headers.struct(name, pointer_bytes)
        yield f"sizeof({name}) == {ctypes.sizeof(struct)}"
        for field, _ in struct._fields_:
            yield f"offsetof({name}, {field}) == {headers.offset_of(struct, field)}"
            yield f"sizeof((({name} *)0)->{field}) == {getattr(struct, field).size}"
    for name in constants:
        yield f"{name} == {headers.constant(name)}"


def assert_compiles(compiler, language, includes, claims, *options):
    lines = ["#include <assert.h>", "#include <stddef.h>"]
    lines += [f'#include "{header}"' for header in includes]
    lines += [f'static_assert({claim}, "{claim}");' for claim in claims]
    command = [compiler, *options, "-fsyntax-only", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    command += [f"-I{headers.RUNTIME}", f"-I{headers.RUNTIME}/include", f"-x{language}", "-"]
    finished = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


@pytest.mark.parametrize(
    ("compiler", "pointer_bytes"), [("aarch64-linux-gnu-gcc", 8), ("arm-linux-gnueabihf-gcc", 4)]
)
def test_layouts_and_constants_agree_with_gcc(compiler, pointer_bytes, tmp_path):
    write_facts(tmp_path)
    assert len(STRUCTS) > 25
    found = claims([*STRUCTS, "emll_trial"], [*CONSTANTS, "EMLL_MASK_CPUS"], pointer_bytes)
    assert_compiles(compiler, "c", [*PUBLIC, "agent/timing.h"], found, f"-I{tmp_path}")


@pytest.mark.parametrize("compiler", ["g++", "aarch64-linux-gnu-g++"])
def test_the_public_headers_mean_the_same_in_cpp(compiler):
    assert_compiles(compiler, "c++", PUBLIC, claims(STRUCTS, CONSTANTS, 8))


def test_each_dtype_has_the_code_of_its_c_type():
    codes = headers.enum("emll_type")
    for dtype, code in TYPES.items():
        assert codes[f"{dtype.kind.replace('i', 's')}{8 * dtype.itemsize}"] == code


def test_a_member_that_cannot_be_read_is_refused():
    with pytest.raises(NotImplementedError, match="of emll_thread_pool"):
        headers.struct("emll_thread_pool")
