"""Sets QEMU up with the plugin, and answers the plugin's questions."""

import os
import platform
import struct
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

from emll_tvm.drafts import DraftFolder, cached_file
from emll_tvm.places.cycle_model.cores import CORES, ModelledCore
from emll_tvm.places.cycle_model.decode import decode
from emll_tvm.places.qemu import qemu_command
from emll_tvm.processes import run_zig

SYSROOT = Path(os.environ.get("CYCLES_SYSROOT", "/usr/aarch64-linux-gnu"))  # for dynamic programs
DESCRIBE, BLOCK, TOTALS = 1, 2, 3
NO_REGISTER, UNREAD_REGISTER = 65, 66
_PLUGIN_FLAGS = ("-O2", "-mcpu=baseline", "-shared", "-fPIC")
_building = threading.Lock()


class Block(NamedTuple):
    cycles: int
    runs: int
    address: int
    words: tuple[int, ...]


@dataclass
class Measurement:
    cycles: int
    instructions: int
    l1_fills: int
    l2_fills: int
    blocks: list[Block] = field(repr=False)


class Emulator:
    """For one run of QEMU. Start `command` and a program with `descriptors` open, then `serve`."""

    def __init__(self, core_name: str) -> None:
        self._core_name, core = core_name, CORES[core_name]
        qemu = qemu_command(f"{core.qemu_cpu},midr={core.midr}")
        plugin = str(built_plugin()).replace(",", ",,")
        self._root = DraftFolder()
        questions, to_host = os.pipe()
        from_host, answers = os.pipe()
        self._plugin_ends = open(to_host, "wb"), open(from_host, "rb")  # noqa: SIM115
        self._reader, self._writer = open(questions, "rb"), open(answers, "wb")  # noqa: SIM115
        self.descriptors = to_host, from_host
        self.command = [*qemu, "-L", str(_system_root(core, self._root.path))]
        self.command += ["-plugin", f"file={plugin},to={to_host},from={from_host}"]
        l1_kib, l2_kib, *delays = core.memory
        shape = (core.window == 1, core.width, core.window, l1_kib * 16, 4, l2_kib * 16, 16)
        self._writer.write(struct.pack("11i", *shape, *delays))
        self._writer.flush()

    def serve(self) -> list[Measurement]:
        """Until QEMU ends. Returns one result for each CYCLES_MEASURE, and closes."""
        try:
            for end in self._plugin_ends:
                end.close()
            return _serve(self._core_name, self._reader, self._writer)
        finally:
            self.close()

    def close(self) -> None:
        for stream in (*self._plugin_ends, self._reader, self._writer):
            with suppress(BrokenPipeError):
                stream.close()
        self._root.close()


def built_plugin() -> Path:
    """Compiled once into the user's cache."""
    source = Path(__file__).with_name("plugin.c")
    recipe = repr((source.read_bytes(), _PLUGIN_FLAGS, platform.machine())).encode()

    def build(draft: Path) -> None:
        run_zig([["cc", *_PLUGIN_FLAGS, source, "-o", draft.name]], draft.parent)

    with _building:
        return cached_file("plugin.so", recipe, build)


def _system_root(core: ModelledCore, root: Path) -> Path:
    """The C library, plus the files from which libraries learn which core they are on."""
    folder, cpus = "sys/devices/system/cpu", range(os.cpu_count() or 1)
    identity = (
        f"Features\t: {core.features}\nCPU implementer\t: 0x41\nCPU architecture: 8\n"
        f"CPU variant\t: {core.midr >> 20 & 15:#x}\nCPU part\t: {core.midr >> 4 & 0xFFF:#x}\n"
        f"CPU revision\t: {core.midr & 15}\n"
    )
    files = {"proc/cpuinfo": "".join(f"processor\t: {cpu}\n{identity}\n" for cpu in cpus)}
    for cpu in cpus:
        files[f"{folder}/cpu{cpu}/regs/identification/midr_el1"] = f"{core.midr:#018x}\n"
    for name in ("possible", "present", "online"):
        files[f"{folder}/{name}"] = f"0-{cpus[-1]}\n"
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    (root / "lib").symlink_to(SYSROOT / "lib")
    return root


def _serve(core_name: str, reader: BinaryIO, writer: BinaryIO) -> list[Measurement]:
    def read(count: int) -> tuple[int, ...]:
        return struct.unpack(f"{count}Q", reader.read(8 * count))

    results: list[Measurement] = []
    blocks: list[Block] = []
    while message := reader.read(8):
        kind = int.from_bytes(message, sys.byteorder)
        if kind == DESCRIBE:
            writer.write(b"".join(_timing(core_name, word) for word in read(*read(1))))
            writer.flush()
        elif kind == BLOCK:
            address, runs, cycles, length = read(4)
            blocks.append(Block(cycles, runs, address, read(length)))
        else:
            cycles, instructions, l1_fills, l2_fills, other_threads = read(5)
            if other_threads:
                raise RuntimeError("a second thread ran; the model times one core")
            results.append(Measurement(cycles, instructions, l1_fills, l2_fills, sorted(blocks)))
            blocks = []
    return results


@cache
def _timing(core_name: str, word: int) -> bytes:
    """The Timing struct of plugin.c."""

    def padded(values: Sequence[int | None], length: int, filler: int = NO_REGISTER) -> list[int]:
        return [*(value for value in values if value is not None), *[filler] * length][:length]

    insn = decode(word)
    try:
        cost = CORES[core_name].cost(insn)
    except KeyError:
        raise ValueError(f"the model of the {core_name} has no timing for {insn.kind}") from None
    access = {"load": 1, "store": 2, "prefetch": 3}.get(insn.kind.split("_")[-1], 0)
    return struct.pack(
        "4H17Bx",
        *padded(cost.units, 4, 0),
        cost.hold,
        cost.latency,
        cost.forward_latency or cost.latency,
        access,
        insn.kind == "branch",
        *padded([insn.accumulator], 1),
        *padded([insn.writeback], 1),
        *padded(insn.writes, 4, UNREAD_REGISTER),
        *padded(insn.reads, 6),
    )
