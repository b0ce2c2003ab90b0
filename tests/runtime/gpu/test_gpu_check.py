"""`check` and `inspect` on a pack with OpenCL kernels, and the agent that loads a driver."""

import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from support import musl
from support.command import output_of
from support.elf import Binary
from support.servers import program_on_path, serving

from emll_tvm import PackError, PlaceError, load
from emll_tvm.api.pack import Pack
from emll_tvm.api.session import Session
from emll_tvm.compiler import bionic, gpu_stand_in
from emll_tvm.compiler.devices import recipes_for
from emll_tvm.compiler.targets import target_for
from emll_tvm.places.agent import Agent, pointer_bytes_of
from emll_tvm.places.qemu import qemu_command
from emll_tvm.spec.headers import RUNTIME
from emll_tvm.spec.manifest import GPU_AGENT, read_manifest
from emll_tvm.spec.structs import GPUS

DRIVER = Path(__file__).parents[2] / "c/named_gpu.c"


@pytest.fixture(scope="module")
def arm_pack(built_pack):
    return built_pack("cortex-a55", "--gpu", "opencl", "--ops", "gemm_s8", name="gpu-a55")


def subjects(verdict, output):
    return re.findall(rf"^{verdict} +emll_cl_gemm_(\w+)", output, re.MULTILINE)


def assert_checked(output):
    assert re.search(r"^OpenCL: \w", output, re.MULTILINE)
    assert subjects("ok", output)[:3] == ["mad_4x8_s8", "mad_4x8_s16", "mad_4x8_s32"]
    assert len(subjects("(?:ok|skipped)", output)) == 6


def named_driver(folder, *compiler):
    """The functions that opening a device does not call are empty."""
    wanted = re.findall(r"F\([^,]+, (\w+),", (RUNTIME / "gpu/opencl.h").read_text())
    others = (f"cl{name}" for name in wanted if f"cl{name}(" not in DRIVER.read_text())
    (folder / "others.c").write_text(bionic.stub_source(" ".join(others)))
    command = [*compiler, "-O2", "-shared", "-fPIC", DRIVER, "others.c", "-o", "libOpenCL.so"]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "libOpenCL.so"


def open_gpu(command, architecture, disable=()):
    agent = Agent("qemu", list(map(str, command)), pointer_bytes_of(architecture))
    return Pack(Session(agent, disable=disable, threads=1, gpu=GPUS["opencl"]))


def test_check_runs_the_opencl_kernels_unasked(gpu_pack):
    output = output_of("check", gpu_pack)
    assert_checked(output)
    with load(gpu_pack, gpu="opencl") as pack:
        assert f"OpenCL: {pack.gpu}" in output.splitlines()


def test_check_runs_both_variants_where_the_driver_has_dot_products(gpu_pack, mock, monkeypatch):
    monkeypatch.setenv("MOCK_DOT", "cl_arm_integer_dot_product_int8")
    before = mock["dot_kernels"].value
    assert len(subjects("ok", output_of("check", gpu_pack))) == 6
    assert mock["dot_kernels"].value - before == 3


@pytest.mark.parametrize("kind", ["adb", "ssh"])
def test_check_runs_them_on_a_device(gpu_pack, kind, tmp_path):
    with serving(kind, tmp_path) as device:
        (device.folder / ".cache").symlink_to(Path.home() / ".cache")  # PoCL's compiled kernels
        assert_checked(output_of("check", gpu_pack, "--on", device.place))


def test_check_fails_without_a_device(gpu_pack, tmp_path, monkeypatch):
    """In another process, since the loader of drivers reads its folder once."""
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    command = [sys.executable, "-m", "emll_tvm", "check", gpu_pack]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "no OpenCL device was found" in done.stderr


def test_an_arm_packs_kernels_run_on_this_computers_device(arm_pack):
    output = output_of("check", arm_pack)
    assert_checked(output)
    assert "qemu:max has no GPU, so the OpenCL kernels run on this computer's device" in output


def test_check_finds_a_wrong_kernel(gpu_pack, tmp_path):
    pack = shutil.copytree(gpu_pack, tmp_path / "pack")
    library = pack / "lib/libemll_kernels.so"
    source = (pack / "opencl/emll_cl_gemm_mad_4x8_s16.cl").read_bytes()
    wrong = source.replace(b"convert_int_sat_rte", b"convert_int_sat_rtz")
    library.write_bytes(library.read_bytes().replace(source, wrong))
    output = output_of("check", pack, status=1)
    assert subjects("FAILED", output) == ["mad_4x8_s16"] and "float rounding" in output


def test_an_emulator_refuses_the_gpu(arm_pack):
    with pytest.raises(PlaceError, match="qemu:max is an emulator, which has no GPU"):
        load(arm_pack, on="qemu:max", gpu="opencl")


def test_a_phones_gpu_needs_a_pack_for_android(gpu_pack, tmp_path):
    with (
        program_on_path(tmp_path, "adb", 'shift 2; exec sh -c "$1"'),
        program_on_path(tmp_path, "getprop", "echo x86_64"),
        pytest.raises(PackError, match="to use its GPU, build the pack with --os android"),
    ):
        load(gpu_pack, on="adb", gpu="opencl")


def test_the_agent_for_linux_loads_a_driver(arm_pack, tmp_path):
    named_driver(tmp_path, "aarch64-linux-gnu-gcc")
    qemu = [*qemu_command("max"), "-L", "/usr/aarch64-linux-gnu"]
    command = [*qemu, "-E", f"LD_LIBRARY_PATH={tmp_path}", arm_pack / GPU_AGENT]
    for disable, features in (((), ("dotprod",)), (["dotprod"], ())):
        with open_gpu(command, "arm64", disable) as pack:
            assert (pack.gpu, pack.features) == ("Named GPU", features)
    versions = re.findall(rb"GLIBC_2\.(\d+)", (arm_pack / GPU_AGENT).read_bytes())
    assert max(map(int, versions)) == 17


@pytest.mark.parametrize(
    ("core", "loader"),
    [("cortex-a53", "/system/bin/linker64"), ("cortex-a7", "/system/bin/linker")],
)
def test_the_agent_for_android_starts_under_musls_loader(
    gpu_pack, core, loader, tmp_path, monkeypatch
):
    """The agent is linked alone, which takes a fraction of a pack's time."""
    monkeypatch.setattr(gpu_stand_in, "recipes_for", lambda _: recipes_for([core]))
    monkeypatch.setattr(gpu_stand_in, "target_for", partial(target_for, os="android"))
    pack = gpu_stand_in.build_stand_in(read_manifest(gpu_pack), tmp_path)
    agent, architecture = Binary(pack.file(GPU_AGENT)), pack.architecture
    [interpreter] = agent.elf.iter_segments("PT_INTERP")
    assert (interpreter.get_interp_name(), agent.elf["e_type"]) == (loader, "ET_DYN")
    assert agent.needed_libraries() == {"libc.so", "libdl.so"}
    assert list(agent.elf.iter_segments("PT_TLS")) == []

    driver = named_driver(tmp_path, musl.GCC[architecture], "-nostdlib")
    monkeypatch.setenv("EMLL_OPENCL_LIBRARY", str(driver))
    command = [*qemu_command("max", architecture), musl.libc(architecture), "--preload", driver]
    with open_gpu([*command, agent.path], architecture) as loaded:
        assert loaded.gpu == "Named GPU"


def test_inspect_shows_the_source_that_the_library_holds(gpu_pack):
    name = "emll_cl_gemm_dot_4x8_s32"
    assert name in output_of("inspect", gpu_pack).splitlines()
    assert name in output_of("inspect", gpu_pack, "--kernels").splitlines()
    source = output_of("inspect", gpu_pack, "--asm", name)
    assert f"__kernel void {name}(" in source and "arm_dot(" in source
    assert source.strip().encode() in (gpu_pack / "lib/libemll_kernels.so").read_bytes()
    assert "--asm shows its source" in output_of("inspect", gpu_pack, "--tir", name, status=1)
