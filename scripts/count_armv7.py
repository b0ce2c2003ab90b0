#!/usr/bin/env python3
"""Counts the instructions that an ARMv7 pack executes for each multiply-accumulate.

The cycle model has no ARMv7, and a count says less than cycles would. Debian's armhf OpenBLAS is
counted beside it. Needs gcc-arm-linux-gnueabihf, libc6-dev-armhf-cross and qemu-user 6 to 8.
"""

import argparse
import math
import re
import subprocess
import tempfile
from pathlib import Path

SCRIPTS = Path(__file__).parent
COUNTER = SCRIPTS / "counting"
SYSROOT = "/usr/arm-linux-gnueabihf"
KINDS = ("f32", "f32p", "s8", "q8p")
SHAPES = ("256x256x256", "23x1536x320", "49x96x64")


def link(program: Path, *inputs: object) -> Path:
    command = ["arm-linux-gnueabihf-gcc", "-O2", f"-I{SCRIPTS / 'peers'}", COUNTER / "job.c"]
    subprocess.run(
        [*map(str, (*command, *inputs)), "-lm", "-pthread", "-znoexecstack", "-o", program],
        check=True,
    )
    return program


def link_openblas(folder: Path) -> Path:
    subprocess.run(
        [SCRIPTS / "unpack_debs.sh", "armhf", folder, "libopenblas-serial-dev"], check=True
    )
    library = next(folder.glob("usr/lib/*/openblas-serial/libopenblas.a"))
    return link(folder / "openblas", COUNTER / "openblas.c", library)


def per_mac(plugin: Path, program: Path, kind: str, shape: str) -> float:
    extents = shape.split("x")
    qemu = ["qemu-arm", "-cpu", "cortex-a7", "-L", SYSROOT, "-plugin", str(plugin)]
    report = subprocess.run(
        [*qemu, program, kind, *extents], capture_output=True, text=True, check=True
    )
    return int(re.findall(r"instructions: (\d+)", report.stderr)[-1]) / math.prod(map(int, extents))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("--shapes", nargs="+", default=SHAPES, metavar="MxNxK")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, plugin = Path(name), Path(name, "plugin.so")
        subprocess.run(
            ["cc", "-O2", "-shared", "-fPIC", COUNTER / "armv7_plugin.c", "-o", plugin], check=True
        )
        adapter = SCRIPTS / "bench_adapter.c", f"-I{args.pack}/include", args.pack / "lib/libemll.a"
        ours, openblas = link(folder / "ours", *adapter), link_openblas(folder / "debian")
        print(f"{'shape':14}{'OpenBLAS f32':>13}", *(f"{kind:>6}" for kind in KINDS))
        for shape in args.shapes:
            counts = (f"{per_mac(plugin, ours, kind, shape):6.3f}" for kind in KINDS)
            print(f"{shape:14}{per_mac(plugin, openblas, 'f32', shape):13.3f}", *counts)


if __name__ == "__main__":
    main()
