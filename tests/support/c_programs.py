"""Compiles and runs the programs in c/."""

import subprocess
from pathlib import Path

SOURCES = Path(__file__).parents[1] / "c"


def compiled(name, pack, folder, *, compiler="gcc", shared=False):
    command = [compiler, "-std=c99", "-O1", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    command += [f"-I{pack}/include", SOURCES / f"{name}.c", "-o", folder / name]
    if shared:
        command += [f"-L{pack}/lib", "-lemll", f"-Wl,-rpath,{pack}/lib", "-pthread"]
    else:
        command += ["-static", "-DLINKED_STATICALLY", pack / "lib/libemll.a", "-pthread"]
    subprocess.run(command, check=True)
    return folder / name


def outcome(*command):
    finished = subprocess.run(command, capture_output=True, text=True)
    return finished.returncode, finished.stdout + finished.stderr
