#!/usr/bin/env python3
"""Counts what a pack executes on the matrix unit under qemu, beside KleidiAI's SME2 kernels.

The cycle model has no SME, and a count is no time. PEERS is a folder from scripts/peers/build.sh.
"""

import argparse
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from emll_tvm.places.qemu import qemu_command

SCRIPTS = Path(__file__).parent
COUNTING = SCRIPTS / "counting"
KINDS = {"f32": "f32", "f32p": "f32p", "f16f32p": "f16p", "q8p": "q8p", "f32s8p": "f32s8p"}
SHAPES = ("128x16000x128", "256x256x256", "49x96x64", "23x1536x320", "7x2048x192")
HEADINGS = ("Type", "Shape", "Outer products", "Instructions", "KB loaded", "Changes of mode")


def link(program: Path, *inputs: object) -> Path:
    command = ["aarch64-linux-gnu-gcc", "-O2", "-static", f"-I{SCRIPTS / 'peers'}", "-o", program]
    subprocess.run([*map(str, (*command, COUNTING / "job.c", *inputs)), "-lm"], check=True)
    return program


def counts(plugin: Path, program: Path, kind: str, shape: str) -> list[int]:
    command = [*qemu_command("c1-ultra"), "-plugin", plugin, program, kind, *shape.split("x")]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    products, instructions, loaded, changes = map(int, report.splitlines()[-1].split())
    return [products, instructions, round(loaded / 1000), changes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("peers", type=Path)
    parser.add_argument("--shapes", nargs="+", default=SHAPES, metavar="MxNxK")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(2) as threads:
        folder, plugin, root = Path(name), Path(name, "plugin.so"), args.peers / "root/usr"
        source = COUNTING / "sme2_plugin.c"
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", plugin], check=True)
        adapter = SCRIPTS / "bench_adapter.c", "-DHALF_SUMS=EMLL_F32", f"-I{args.pack}/include"
        ours = link(folder / "ours", *adapter, args.pack / "lib/libemll.a")
        peer = COUNTING / "kleidiai_sme2.c", "-idirafter", root / "include/aarch64-linux-gnu"
        theirs = link(folder / "theirs", *peer, root / "lib/aarch64-linux-gnu/libkleidiai.a")

        def row(kind: str, shape: str) -> list[str]:
            both = (counts(plugin, each, KINDS[kind], shape) for each in (ours, theirs))
            *pairs, changes = zip(*both, strict=True)
            cells = (f"{own:,} ({own / other:.2f}x)" for own, other in pairs)
            return [f"`{kind}`", shape, *cells, "{} ({})".format(*changes)]

        rows = threads.map(row, *zip(*product(KINDS, args.shapes), strict=True))
        for cells in (HEADINGS, ["---"] * len(HEADINGS), *rows):
            print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
