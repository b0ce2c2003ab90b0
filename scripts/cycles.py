#!/usr/bin/env python3
"""Models the cycles that an AArch64 program spends in CYCLES_MEASURE on an Arm core."""

import argparse
import signal
from collections.abc import Sequence
from contextlib import closing

from emll_tvm.places.cycle_model.cores import CORES
from emll_tvm.places.cycle_model.decode import disassemble
from emll_tvm.places.cycle_model.emulator import Emulator, Measurement
from emll_tvm.processes import Child


class ProgramFailed(Exception):
    def __init__(self, command: Sequence[str], status: int) -> None:
        super().__init__(command, status)
        self.command, self.status = command, status

    def __str__(self) -> str:
        reason = signal.strsignal(-self.status) if self.status < 0 else f"exit status {self.status}"
        return f"{' '.join(self.command)}: {reason}"


def measure(core_name: str, command: Sequence[str]) -> list[Measurement]:
    """Runs the command under QEMU; returns one result for each CYCLES_MEASURE it ran."""
    with (
        closing(Emulator(core_name)) as emulator,
        Child([*emulator.command, *command], pass_fds=emulator.descriptors) as guest,
    ):
        results = emulator.serve()
    if guest.returncode:
        raise ProgramFailed(command, guest.returncode)
    if not results:
        raise RuntimeError(f"{command[0]} ran no CYCLES_MEASURE")
    return results


def _print_profile(result: Measurement, count: int) -> None:
    for block in reversed(result.blocks[-count:]):
        share, each = block.cycles / result.cycles, block.cycles / block.runs
        print(f"\n{share:.1%} of cycles: {block.runs} runs of {each:.1f} at {block.address:#x}")
        for word in block.words:
            print("   ", *disassemble(word))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--core", choices=CORES, required=True)
    parser.add_argument("--profile", type=int, metavar="N", help="list the N hottest blocks")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    for result in measure(args.core, args.command):
        print(result)
        if args.profile:
            _print_profile(result, args.profile)


if __name__ == "__main__":
    main()
