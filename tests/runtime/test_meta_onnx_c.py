"""emll_meta.h and emll_onnx.h from C."""

import pytest
from support.c_programs import compiled, outcome

from emll_tvm.places.qemu import qemu_command


def test_on_the_host(host_pack, tmp_path):
    assert outcome(compiled("meta_onnx", host_pack, tmp_path)) == (0, "")


@pytest.mark.parametrize("cpu", ["cortex-a53", "max"])
def test_under_qemu(arm64_pack, tmp_path, cpu):
    program = compiled("meta_onnx", arm64_pack, tmp_path, compiler="aarch64-linux-gnu-gcc")
    assert outcome(*qemu_command(cpu), program) == (0, "")
