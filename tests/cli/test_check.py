"""emll-tvm check."""

import re
import shutil

import pytest
from support.command import output_of
from support.elf import Binary, inner_loops

from emll_tvm.spec.manifest import read_manifest

NOP = bytes.fromhex("1f2003d5")


@pytest.mark.parametrize(("device", "place"), [("arm64", ""), ("armv7", "qemu:cortex-a7")])
def test_check_executes_every_kernel(request, built_pack, device, place, tmp_path, monkeypatch):
    pack, place = built_pack(device), place or f"qemu:{request.getfixturevalue('sme2_cpu')}"
    monkeypatch.setenv("QEMU_LOG", "in_asm")  # names the function of all code that it translates
    monkeypatch.setenv("QEMU_LOG_FILENAME", str(tmp_path / "%d.log"))
    output = output_of("check", pack, "--on", place)
    assert f"match the reference on {place}" in output and "skipped" not in output
    executed = set()
    for log in tmp_path.glob("*.log"):
        executed.update(re.findall(r"^IN: (\w+)", log.read_text(), re.MULTILINE))
        log.unlink()
    assert set(read_manifest(pack).kernels) - executed == set()


def test_check_runs_a_host_pack_locally(host_pack):
    assert "match the reference on local" in output_of("check", host_pack)


def test_check_says_what_the_cpu_cannot_run(arm64_pack):
    output = output_of("check", arm64_pack, "--on", "qemu:cortex-a53")
    assert re.search(r"^skipped +s8_sdot .*needs dotprod$", output, re.MULTILINE)
    assert re.search(r"^ok +s8_smlal ", output, re.MULTILINE)


def test_check_finds_one_missing_multiply(a55_pack, tmp_path):
    pack = shutil.copytree(a55_pack, tmp_path / "pack")
    agent = Binary(pack / "bin/emll-agent")
    kernel = next(name for name in read_manifest(pack).kernels if "gemm_s8_sdot" in name)
    loop = max(inner_loops(agent.instructions(kernel)), key=len)
    agent.patch(next(each.address for each in loop if each.mnemonic == "sdot"), NOP)

    output = output_of("check", pack, "--on", "qemu:cortex-a55", status=1)
    assert re.findall(r"^FAILED +(\w+)", output, re.MULTILINE) == ["s8_sdot"]
    assert re.search(r"\d+ of \d+ cases are wrong", output)


def test_check_explains_a_missing_pack(tmp_path):
    assert "no pack at" in output_of("check", tmp_path / "absent", status=1)


def test_check_explains_an_unknown_place(host_pack):
    assert "local, qemu:CPU" in output_of("check", host_pack, "--on", "moon", status=1)
