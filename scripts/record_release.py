#!/usr/bin/env python3
"""Runs a released commit, and keeps what it offers and writes in tests/data/release_COMMIT/.

tests/promises/ then holds today's code to every release that is recorded there. This needs an
x86-64 computer that is set up for the tests, and takes a few minutes.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
SAVE_WEIGHTS = """
import emll_tvm
from support.saved_layers import make_layers
with emll_tvm.load("arm", on="qemu:cortex-a55") as pack:
    pack.save_layers("layers.weights", make_layers(pack))
"""


def write_files(source: Path, folder: Path) -> str:
    """Fills `folder` as a user of the release in `source` would. Returns its public names."""
    environment = os.environ | {"PYTHONPATH": f"{source}:{source / 'tests'}"}

    def python(*arguments: str | Path) -> str:
        command = [sys.executable, "-B", *arguments]
        return subprocess.check_output(command, cwd=folder, env=environment, text=True)

    def emll_tvm(line: str) -> None:
        print(python("-m", "emll_tvm", *line.split()), end="")

    shutil.copytree(source / "schedules", folder / "schedules")
    shutil.copytree(source / "tuning_logs", folder / "tuning_logs")
    shutil.copytree(source / "tests/c", folder / "c")
    (folder / "layers.csv").write_text("type,m,n,k\nq8p,49,160,576\n")
    emll_tvm("tune --on model:cortex-a55 --workloads layers.csv --trials 3 --log cpu.jsonl")
    emll_tvm("tune --on local --gpu opencl --workloads layers.csv --trials 8 --log gpu.jsonl")
    emll_tvm("build --device cortex-a55 --log cpu.jsonl --out arm")
    emll_tvm("build --device x86-64-v3 --gpu opencl --log gpu.jsonl --out x86")
    emll_tvm("bench arm --on model:cortex-a55 --workloads layers.csv --json bench.json")
    python("-c", SAVE_WEIGHTS)
    return python(ROOT / "tests/promises/interface.py", "x86")


def archive_entry(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """Leaves out the large parts of a pack that today's code never opens."""
    if entry.name.endswith((".a", "emll-agent.so", "/python")):
        return None
    entry.mtime, entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, 0, "", ""
    return entry


def write_archive(folder: Path, file: Path) -> None:
    with tarfile.open(file, "w:xz", preset=9) as archive:
        for path in sorted(folder.iterdir()):
            archive.add(path, path.name, filter=archive_entry)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    commit = parser.parse_args().commit
    target = ROOT / f"tests/data/release_{commit}"
    with tempfile.TemporaryDirectory() as source, tempfile.TemporaryDirectory() as files:
        tree = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", source], input=tree, check=True)
        names = write_files(Path(source), Path(files))
        target.mkdir(exist_ok=True)
        (target / "names.json").write_text(names)
        write_archive(Path(files), target / "files.tar.xz")


if __name__ == "__main__":
    main()
