"""Compiles the programs in c/ against a pack, as a user would. They are silent when all is well."""

import pytest
from support.c_programs import compiled, outcome

from emll_tvm.places.qemu import qemu_command

WRONG_CPU = 5
each_program = pytest.mark.parametrize("name", ["statuses", "bounds", "prepared", "weights_file"])


@each_program
@pytest.mark.parametrize("shared", [False, True], ids=["static", "shared"])
def test_on_the_host(host_pack, tmp_path, name, shared):
    assert outcome(compiled(name, host_pack, tmp_path, shared=shared)) == (0, "")


@each_program
@pytest.mark.parametrize("cpu", ["cortex-a53", "cortex-a55", "cortex-a72", "cortex-a76", "max"])
def test_under_qemu(arm64_pack, tmp_path, name, cpu):
    program = compiled(name, arm64_pack, tmp_path, compiler="aarch64-linux-gnu-gcc")
    assert outcome(*qemu_command(cpu), program) == (0, "")


def test_a_pack_for_a_newer_core_gives_a_status_and_no_illegal_instruction(a55_pack, tmp_path):
    program = compiled("statuses", a55_pack, tmp_path, compiler="aarch64-linux-gnu-gcc")
    status, message = outcome(*qemu_command("cortex-a53"), program)
    assert status == WRONG_CPU and "this CPU lacks" in message
    assert outcome(*qemu_command("cortex-a55"), program) == (0, "")
