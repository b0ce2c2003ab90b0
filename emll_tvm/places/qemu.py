"""qemu-user, which gives an Arm pack's results on any computer, but says nothing of its speed."""

import re
import shutil
import sys

from emll_tvm.errors import PackError, PlaceError
from emll_tvm.places.agent import Agent, agent_file, pointer_bytes_of
from emll_tvm.spec.manifest import Manifest

# For a core that qemu 7 lacks, it runs one with the same features, under the missing core's ID.
STAND_INS = {
    "cortex-a55": "cortex-a76,midr=0x411fd050",
    "cortex-x2": "max,midr=0x412fd480",
}
PROGRAMS = {"arm64": "qemu-aarch64", "armv7": "qemu-arm"}


def qemu_command(cpu: str, architecture: str = "arm64") -> list[str]:
    if not re.fullmatch(r"\w[\w.,=-]*", cpu):
        raise ValueError(f"on names the CPU {cpu!r}; write it as in qemu:cortex-a55 or qemu:max")
    name = PROGRAMS[architecture]
    program = shutil.which(name) or shutil.which(f"{name}-static")
    if not program and sys.platform == "darwin":
        raise PlaceError(f"{name} runs only on Linux: use a phone or a board, as in --on adb")
    if not program:
        raise PlaceError(f"{name} is not installed; Debian and Ubuntu have it in qemu-user")
    return [program, "-cpu", STAND_INS.get(cpu, cpu)]


def open_qemu(manifest: Manifest, cpu: str) -> Agent:
    if manifest.architecture not in PROGRAMS:
        raise PackError(f"{manifest.folder} is not an Arm pack, so it does not run on qemu:{cpu}")
    agent = agent_file(manifest, runs_here=True)
    command = [*qemu_command(cpu, manifest.architecture), str(agent)]
    return Agent(f"qemu:{cpu}", command, pointer_bytes_of(manifest.architecture))
