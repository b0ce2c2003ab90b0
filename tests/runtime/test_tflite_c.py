"""emll_tflite.h, from C."""

import ctypes
import subprocess
from pathlib import Path

import pytest

from emll_tvm.api.views import tflite_structs as structs
from emll_tvm.places.qemu import qemu_command

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
STRUCTS = {
    "emll_tflite_matrix_params": structs.MatrixParams,
    "emll_tflite_gemm_desc": structs.GemmDesc,
    "emll_tflite_cache_info": structs.CacheInfo,
}


def compiled(pack, folder, compiler, *flags):
    inputs = [Path(__file__).parents[1] / "c/tflite.c", pack / "lib/libemll.a"]
    flags += ("-std=c99", *STRICT, "-pthread", "-Wl,--wrap=emll_gemm,--wrap=emll_pack_weights")
    subprocess.run([compiler, *flags, f"-I{pack}/include", *inputs, "-o", folder / "t"], check=True)
    return folder / "t"


def assert_silent(*command, **options):
    finished = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert (finished.returncode, finished.stdout + finished.stderr) == (0, "")


@pytest.mark.parametrize("flag", ["-DFORKS", "-fsanitize=address"], ids=["forks", "leaks"])
def test_on_the_host(host_pack, tmp_path, flag):
    assert_silent(compiled(host_pack, tmp_path, "gcc", flag))


def test_under_qemu(arm64_pack, tmp_path):
    program = compiled(arm64_pack, tmp_path, "aarch64-linux-gnu-gcc", "-static")
    for cpu in ("cortex-a53", "cortex-a55", "cortex-a76", "max"):
        assert_silent(*qemu_command(cpu), program)


def claims():
    for name, struct in STRUCTS.items():
        yield f"sizeof({name}) == {ctypes.sizeof(struct)}"
        for field, _ in struct._fields_:
            yield f"offsetof({name}, {field}) == {getattr(struct, field).offset}"
            yield f"sizeof({name}::{field}) == {getattr(struct, field).size}"
    names = ("NEVER_CACHE", "CACHE_IF_LARGE_SPEEDUP", "ALWAYS_CACHE")
    for name, policy in zip(names, ("never", "if_large_speedup", "always"), strict=True):
        yield f"EMLL_TFLITE_{name} == {structs.CACHE_POLICIES[policy]}"


def test_the_loaders_structs_agree_with_the_header_as_cpp_reads_it(host_pack):
    lines = ["#include <stddef.h>", '#include "emll_tflite.h"']
    lines += [f'static_assert({claim}, "{claim}");' for claim in claims()]
    command = ["g++", "-fsyntax-only", *STRICT, f"-I{host_pack}/include", "-xc++", "-"]
    assert_silent(*command, input="\n".join(lines))
