#!/usr/bin/env python3
"""Models a pack's cycles on peers/elementwise.c, beside those recorded for EMLL."""

import argparse
import statistics
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from cycles import measure

from emll_tvm.places.cycle_model import emulator

SOURCE = Path(__file__).parent / "peers/elementwise.c"
FUNCTIONS = (
    "quantize to u8, with scan",
    "quantize to s8",
    "requantize s32 to u8, with scan",
    "requantize s32 to s16",
    "dequantize",
    "bias, s32",
    "column sums",
)
# EMLL 4ceb695, on the same program and model.
RECORDED = {
    "a53": (209266, 123128, 196985, 102640, 94959, 128188, 37828),
    "a55": (209253, 123118, 196974, 102635, 94369, 128185, 36751),
    "a76": (65690, 45141, 94363, 53316, 61466, 53281, 10525),
    "x2": (35992, 19548, 30880, 16452, 28699, 16734, 5588),
}


def link(pack: Path, program: Path) -> None:
    flags = ["-O2", f"-I{Path(emulator.__file__).parent}", f"-I{pack}/include", "-o", str(program)]
    sources = [str(SOURCE), str(pack / "lib/libemll_compat.a")]
    subprocess.run(["aarch64-linux-gnu-gcc", *sources, *flags], check=True)


def cycles_on(core: str, program: Path) -> list[int]:
    return [result.cycles for result in measure(core, [str(program)])]


def print_table(cycles: dict[str, list[int]]) -> None:
    print("| Function |", " | ".join(core.upper() for core in cycles), "|")
    print("|---" * (len(cycles) + 1) + "|")
    speedups = []
    for n, function in enumerate(FUNCTIONS):
        row = [(RECORDED[core][n] / ours[n], ours[n]) for core, ours in cycles.items()]
        print(f"| {function} |", " | ".join(f"{gain:.2f}x ({count})" for gain, count in row), "|")
        speedups += [gain for gain, _ in row]
    mean = statistics.geometric_mean(speedups)
    print(f"\n{len(speedups)} cases: {mean:.3f}x EMLL, worst {min(speedups):.3f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path, help="an Arm pack that runs on the chosen cores")
    parser.add_argument("--cores", nargs="+", choices=RECORDED, default=list(RECORDED))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor() as pool:
        program = Path(folder, "elementwise")
        link(args.pack, program)
        results = pool.map(cycles_on, args.cores, [program] * len(args.cores))
        print_table(dict(zip(args.cores, results, strict=True)))


if __name__ == "__main__":
    main()
