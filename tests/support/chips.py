"""Describes a chip to qemu's guests, which look for /proc and /sys under QEMU_LD_PREFIX first."""

from pathlib import Path
from typing import NamedTuple

ARMV8_0 = "fp asimd evtstrm aes pmull sha1 sha2 crc32"
ARMV8_2 = f"{ARMV8_0} atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop asimddp"
ARMV8_6 = f"{ARMV8_2} i8mm bf16"
ANDROID = "machine: aarch64\nbits: 64\nabi: arm64-v8a\n"


class Core(NamedTuple):
    part: int  # after its implementer, as in a recipe
    features: str = ARMV8_2
    capacity: int | str = ""
    clock: int | str = ""
    variant: int = 1  # its major revision


A53, A73 = Core(0x41D03, ARMV8_0), Core(0x41D09, ARMV8_0)
A55, A76 = Core(0x41D05), Core(0x41D0B)


def cpuinfo(cores: dict[int, Core], hardware: str = "") -> str:
    entries = [
        f"processor\t: {number}\nBogoMIPS\t: 52.00\nFeatures\t: {core.features}\n"
        f"CPU implementer\t: {core.part >> 12:#x}\nCPU architecture: 8\n"
        f"CPU variant\t: {core.variant:#x}\n"
        f"CPU part\t: {core.part & 0xFFF:#05x}\nCPU revision\t: 0\n\n"
        for number, core in cores.items()
    ]
    return "".join(entries) + (f"Hardware\t: {hardware}\n" if hardware else "")


def survey(cores, hardware="", system=ANDROID):
    """What a phone answers when it is asked to describe itself."""
    lines = [
        f"/sys/devices/system/cpu/cpu{cpu}/{file}: {value}\n"
        for cpu, core in enumerate(cores)
        for file, value in (
            ("cpu_capacity", core.capacity),
            ("cpufreq/cpuinfo_max_freq", core.clock),
        )
        if value
    ]
    return system + "".join(lines) + cpuinfo(dict(enumerate(cores)), hardware)


def write_chip(root: Path, cores: dict[int, Core], text: str | None) -> None:
    """With no text, /proc/cpuinfo is a folder, which even root cannot read. A sign of strength that
    a core lacks is an empty file, since qemu would show this computer's in place of none."""
    files = {} if text is None else {"proc/cpuinfo": text}
    (root / ("proc/cpuinfo" if text is None else "proc")).mkdir(parents=True)
    for number in range(max(cores, default=0) + 1):
        core, folder = cores.get(number, Core(0)), f"sys/devices/system/cpu/cpu{number}"
        files[f"{folder}/cpu_capacity"] = f"{core.capacity}\n"
        files[f"{folder}/cpufreq/cpuinfo_max_freq"] = f"{core.clock}\n"
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
