"""qemu-user, which gives an Arm pack's results on any computer, but says nothing of its speed."""

import os
import re
import shutil
import sys
import sysconfig
from functools import cache

from emll_tvm.errors import PackError, PlaceError
from emll_tvm.places.agent import Agent, agent_file, pointer_bytes_of
from emll_tvm.processes import finished
from emll_tvm.spec.manifest import Manifest

# For a core that qemu 7 lacks, it runs one with the same features, under the missing core's ID.
STAND_INS = {
    "cortex-a55": "cortex-a76,midr=0x411fd050",
    "cortex-x2": "max,midr=0x412fd480",
}
PROGRAMS = {"arm64": "qemu-aarch64", "armv7": "qemu-arm"}

# The cores with SME2. Their vectors have 512 bits, and they have no NEON in streaming mode.
_WITH_SME2 = "max,sme_fa64=off,sme-default-vector-length=64"
MATRIX_CORES = {"c1-nano": 0xD8A, "c1-pro": 0xD8B, "c1-premium": 0xD90, "c1-ultra": 0xD8C}
STAND_INS |= {core: f"{_WITH_SME2},midr=0x410f{part:x}0" for core, part in MATRIX_CORES.items()}
_FIRST_WITH_SME2 = (10, 1)


def qemu_command(cpu: str, architecture: str = "arm64") -> list[str]:
    """Options of qemu's may follow the CPU's name, after commas."""
    if not re.fullmatch(r"\w[\w.,=-]*", cpu):
        raise ValueError(f"on names the CPU {cpu!r}; write it as in qemu:cortex-a55 or qemu:max")
    name, (core, comma, options) = PROGRAMS[architecture], cpu.partition(",")
    program = shutil.which(name) or shutil.which(f"{name}-static")
    if not program and sys.platform == "darwin":
        raise PlaceError(f"{name} runs only on Linux: use a phone or a board, as in --on adb")
    if core in MATRIX_CORES and architecture == "arm64" and not (program := qemu_with_sme2()):
        raise PlaceError(
            f"qemu:{core} needs qemu 10.1 or later, for SME2. In a clone, scripts/setup.sh gets "
            "one. Or install qemu-execve-aarch64 from conda-forge, and put it on PATH"
        )
    if not program:
        raise PlaceError(f"{name} is not installed; Debian and Ubuntu have it in qemu-user")
    return [program, "-cpu", STAND_INS.get(core, core) + comma + options]


def qemu_with_sme2() -> str | None:
    """scripts/setup.sh puts conda-forge's beside Python's own programs."""
    folders = os.pathsep.join([os.environ.get("PATH", ""), sysconfig.get_path("scripts")])
    names = ("qemu-execve-aarch64", "qemu-aarch64", "qemu-aarch64-static")
    programs = filter(None, (shutil.which(name, path=folders) for name in names))
    return next((each for each in programs if _version(each) >= _FIRST_WITH_SME2), None)


@cache
def _version(program: str) -> tuple[int, ...]:
    found = re.search(r"version (\d+)\.(\d+)", finished([program, "--version"]).stdout)
    return tuple(map(int, found.groups())) if found else ()


def open_qemu(manifest: Manifest, cpu: str) -> Agent:
    if manifest.architecture not in PROGRAMS:
        raise PackError(f"{manifest.folder} is not an Arm pack, so it does not run on qemu:{cpu}")
    agent = agent_file(manifest, runs_here=True)
    command = [*qemu_command(cpu, manifest.architecture), str(agent)]
    return Agent(f"qemu:{cpu}", command, pointer_bytes_of(manifest.architecture))
