"""Very large operands, sizes that overflow, and sums that could."""

import re

import numpy as np
import pytest
from support.c_programs import SOURCES, compiled, outcome

from emll_tvm.places.qemu import qemu_command

LONGEST = {"int8": (2**31 - 1) // 128**2, "uint8": (2**31 - 1) // 255**2}
EXTREME = {"int8": -128, "uint8": 255}
each_byte = pytest.mark.parametrize("dtype", LONGEST)

REFUSING = {
    "gemm": lambda pack, a: pack.gemm(a, a.T),
    "packed": lambda pack, a: pack.gemm(a, pack.pack_weights(a.T)),
    "linear": lambda pack, a: pack.linear(a)(a),
    "tflite": lambda pack, a: pack.tflite.gemm(a, a.T),
    "cached": lambda pack, a: pack.tflite.gemm(pack.tflite.Matrix(a, 0, "always"), a.T),
}
WRAPPING = {
    "on request": lambda pack, a: pack.gemm(a, a.T, wrap_around=True),
    "emll": lambda pack, a: pack.emll.gemm(a, a.T),
    "acl": lambda pack, a: pack.acl.gemmlowp().run(a, a.T),
}


@pytest.mark.parametrize("layout", ["spread", "dense"])
def test_operands_beyond_2_gib_on_the_host(host_pack, tmp_path, layout):
    assert outcome(compiled("huge", host_pack, tmp_path), layout) == (0, "")


def test_operands_beyond_2_gib_under_qemu(arm64_pack, tmp_path):
    program = compiled("huge", arm64_pack, tmp_path, compiler="aarch64-linux-gnu-gcc")
    for cpu in ("cortex-a53", "cortex-a55", "max"):
        assert outcome(*qemu_command(cpu), program, "spread") == (0, "")


def test_the_c_programs_call_every_function_that_takes_a_descriptor(host_pack):
    headers = "".join(header.read_text() for header in (host_pack / "include").glob("*.h"))
    functions = set(re.findall(r"EMLL_API emll_status (\w+)\([^)]*_desc \*", headers))
    assert "emll_gemm" in functions
    # The descriptors of weights files and models have no extents, which calls.h varies.
    names = ("calls.h", "weights_file.c", "model_calls.c", "model.h")
    programs = "".join((SOURCES / name).read_text() for name in names)
    assert functions - set(re.findall(r"\w+", programs)) == set()


def test_sizes_that_overflow_64_bits_are_refused(host_pack, tmp_path):
    assert outcome(compiled("oversize", host_pack, tmp_path)) == (0, "")


def test_sizes_that_overflow_32_bits_are_refused(armv7_pack, tmp_path):
    program = compiled("oversize", armv7_pack, tmp_path, compiler="arm-linux-gnueabihf-gcc")
    assert outcome(*qemu_command("cortex-a7", "armv7"), program) == (0, "")


@each_byte
@pytest.mark.parametrize("interface", REFUSING)
def test_a_k_too_long_for_int32_sums_is_refused(host, interface, dtype):
    longest, multiply = LONGEST[dtype], REFUSING[interface]
    a = np.full((1, longest + 1), EXTREME[dtype], dtype)
    assert multiply(host, a[:, 1:]) == longest * EXTREME[dtype] ** 2
    with pytest.raises(ValueError, match=f"hold only {longest} terms"):
        multiply(host, a)


@each_byte
@pytest.mark.parametrize("interface", WRAPPING)
def test_sums_wrap_around_where_that_is_documented(host, interface, dtype):
    k = 3 * LONGEST[dtype]
    found = WRAPPING[interface](host, np.full((1, k), EXTREME[dtype], dtype))
    assert found.view(np.uint32) == k * EXTREME[dtype] ** 2 % 2**32


def test_added_offsets_wrap_around(host):
    a, offsets = np.full((1, 40000), 255, np.uint8), {"a_added_offset": 9, "b_added_offset": 70000}
    for found in (host.meta.gemm(a, a.T, **offsets), host.acl.gemmlowp(**offsets).run(a, a.T)):
        assert found.view(np.uint32) == 40000 * 264 * 70255 % 2**32
