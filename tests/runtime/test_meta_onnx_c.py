"""emll_meta.h and emll_onnx.h from C, and the loader's copy of their structs."""

import ctypes
import subprocess

import pytest
from support.c_programs import compiled, outcome

from emll_tvm.api.views import meta, onnx
from emll_tvm.places.qemu import qemu_command

STRUCTS = {
    "emll_meta_settings": meta.Settings,
    "emll_meta_gemm_desc": meta.GemmDesc,
    "emll_meta_range": meta.RangeStruct,
    "emll_meta_transform_desc": meta.TransformDesc,
    "emll_onnx_linear_desc": onnx.LinearDesc,
    "emll_onnx_dynamic_desc": onnx.DynamicDesc,
}


def test_on_the_host(host_pack, tmp_path):
    assert outcome(compiled("meta_onnx", host_pack, tmp_path)) == (0, "")


@pytest.mark.parametrize("cpu", ["cortex-a53", "max"])
def test_under_qemu(arm64_pack, tmp_path, cpu):
    program = compiled("meta_onnx", arm64_pack, tmp_path, compiler="aarch64-linux-gnu-gcc")
    assert outcome(*qemu_command(cpu), program) == (0, "")


def claims():
    for name, struct in STRUCTS.items():
        yield f"sizeof({name}) == {ctypes.sizeof(struct)}"
        for field, _ in struct._fields_:
            yield f"offsetof({name}, {field}) == {getattr(struct, field).offset}"
            yield f"sizeof((({name} *)0)->{field}) == {getattr(struct, field).size}"


def test_the_structs_agree_with_the_headers_as_cpp_reads_them(arm64_pack):
    lines = ["#include <stddef.h>", '#include "emll_meta.h"', '#include "emll_onnx.h"']
    lines += [f'static_assert({claim}, "{claim}");' for claim in claims()]
    command = ["aarch64-linux-gnu-g++", "-fsyntax-only", "-Wall", "-Wextra", "-Wpedantic"]
    command += ["-Werror", f"-I{arm64_pack}/include", "-xc++", "-"]
    finished = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
