"""emll_tflite.h, from C."""

import subprocess
from pathlib import Path

import pytest

from emll_tvm.places.qemu import qemu_command

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]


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
