"""emll_acl.h, as C sees it."""

from support.c_programs import compiled, outcome

from emll_tvm.places.qemu import qemu_command
from emll_tvm.tools.check.view_cases import acl_cases


def test_a_c_program_on_the_host(host_pack, tmp_path):
    assert outcome(compiled("acl", host_pack, tmp_path, shared=True)) == (0, "")


def test_a_c_program_under_qemu(arm64_pack, tmp_path):
    program = compiled("acl", arm64_pack, tmp_path, compiler="aarch64-linux-gnu-gcc")
    for cpu in ("cortex-a53", "max"):
        assert outcome(*qemu_command(cpu), program) == (0, "")


def test_the_cases_of_check_pass(pack):
    assert list(filter(None, (case.mismatch(pack) for case in acl_cases()))) == []
