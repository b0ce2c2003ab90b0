"""emll_acl.h, as C sees it."""

import subprocess

from support.c_programs import compiled, outcome
from support.structs import layout_claims

from emll_tvm.api.views import acl_structs
from emll_tvm.places.qemu import qemu_command
from emll_tvm.tools.check import acl_cases

STRUCTS = {
    "emll_acl_output_stage": acl_structs.Stage,
    "emll_acl_quantize_down_desc": acl_structs.QuantizeDownDesc,
    "emll_acl_gemmlowp_desc": acl_structs.GemmLowpDesc,
    "emll_acl_quantization": acl_structs.Quantization,
    "emll_acl_add_mul_add_desc": acl_structs.AddMulAddDesc,
}


def claims():
    yield from layout_claims(STRUCTS)
    types = {name: code for name, code in vars(acl_structs).items() if isinstance(code, int)}
    for name, code in (types | acl_structs.STAGES | acl_structs.ACTIVATIONS).items():
        yield f"EMLL_ACL_{name.upper()} == {code}"


def test_the_header_is_valid_cpp_and_agrees_with_python(host_pack):
    lines = ["#include <stddef.h>", '#include "emll_acl.h"']
    lines += [f'static_assert({claim}, "{claim}");' for claim in claims()]
    command = [
        "g++",
        "-fsyntax-only",
        "-Wall",
        "-Wpedantic",
        f"-I{host_pack}/include",
        "-xc++",
        "-",
    ]
    finished = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert (finished.returncode, finished.stderr) == (0, "")


def test_a_c_program_on_the_host(host_pack, tmp_path):
    assert outcome(compiled("acl", host_pack, tmp_path, shared=True)) == (0, "")


def test_a_c_program_under_qemu(arm64_pack, tmp_path):
    program = compiled("acl", arm64_pack, tmp_path, compiler="aarch64-linux-gnu-gcc")
    for cpu in ("cortex-a53", "max"):
        assert outcome(*qemu_command(cpu), program) == (0, "")


def test_the_cases_of_check_pass(pack):
    assert list(filter(None, (case.mismatch(pack) for case in acl_cases.cases()))) == []
