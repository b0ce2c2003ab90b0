"""Runs c/shipped.c against a pack's shared library, under Debian's musl and qemu."""

import fcntl
import subprocess
from pathlib import Path

from emll_tvm.places.qemu import qemu_command
from emll_tvm.processes import zig
from emll_tvm.spec.manifest import Manifest

ROOT = Path(__file__).parents[2]
PROGRAM = ROOT / "tests/c/shipped.c"
DEBIAN_NAMES = {"arm64": "arm64", "armv7": "armhf"}
GCC = {"arm64": "aarch64-linux-gnu-gcc", "armv7": "arm-linux-gnueabihf-gcc"}
TARGETS = {
    ("arm64", "linux"): "aarch64-linux-musl",
    ("arm64", "android"): "aarch64-linux-musl",
    ("armv7", "linux"): "arm-linux-musleabihf",
    ("armv7", "android"): "arm-linux-musleabi -mfloat-abi=softfp",
}


def libc(architecture: str) -> Path:
    """It is also the loader. The first call unpacks it into .cache/."""
    home = ROOT / ".cache" / f"musl-{architecture}"
    home.mkdir(parents=True, exist_ok=True)
    with (home / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "ready").exists():
            script = ROOT / "scripts/unpack_debs.sh"
            subprocess.run([script, DEBIAN_NAMES[architecture], home, "musl"], check=True)
            (home / "ready").touch()
    return next(file for file in home.rglob("libc.so") if not file.is_symlink())


def run_program(pack: Manifest, library: str, work: Path, *search: Path) -> str:
    """The loader looks for libraries in `search`, or else in the pack."""
    loader, shared = libc(pack.architecture), pack.shared_library(library)
    compile_ = [
        zig(),
        "cc",
        "-target",
        *TARGETS[pack.architecture, pack.os].split(),
        "-O2",
        "-fPIE",
    ]
    compile_ += ["-fno-unwind-tables", "-fno-asynchronous-unwind-tables", "-c", PROGRAM]
    compile_ += [f"-I{pack.folder}/include", "-DCOMPAT" if "compat" in library else "-UCOMPAT"]
    subprocess.run([*compile_, "-o", "app.o"], cwd=work, check=True)
    # glibc's start-up code suits musl too, and Debian's musl-dev would bring a whole compiler.
    query = [GCC[pack.architecture], "-print-file-name=Scrt1.o"]
    start = subprocess.check_output(query, text=True).strip()
    link = [zig(), "ld.lld", "-pie", "--allow-shlib-undefined", start, "app.o", shared, loader]
    subprocess.run([*link, "-o", "app"], cwd=work, check=True)
    folders = ":".join(map(str, search or [shared.parent]))
    command = [*qemu_command("max", pack.architecture), loader, "--library-path", folders, "./app"]
    finished = subprocess.run(command, cwd=work, capture_output=True, text=True, timeout=120)
    return (finished.stdout + finished.stderr).strip()
