"""The packs under test, each built once a run.

Set EMLL_TEST_PACKS to a folder to keep them from one run to the next. Empty that folder after a
change to the compiler or the runtime.
"""

import fcntl
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def built_pack(tmp_path_factory: pytest.TempPathFactory) -> Callable[[str], Path]:
    """Gives the pack for a device. Tests share it, so copy it before you change it."""
    run_folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        run_folder = run_folder.parent
    folder = Path(os.environ.get("EMLL_TEST_PACKS") or run_folder / "packs").resolve()
    folder.mkdir(parents=True, exist_ok=True)

    def pack_for(device: str) -> Path:
        pack = folder / device
        with (folder / f"{device}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (pack / "manifest.json").exists():
                command = ["emll_tvm", "build", "--device", device, "--out", str(pack)]
                subprocess.run([sys.executable, "-m", *command], check=True)
        return pack

    return pack_for


@pytest.fixture(scope="session")
def arm64_pack(built_pack: Callable[[str], Path]) -> Path:
    return built_pack("arm64")


@pytest.fixture(scope="session")
def host_pack(built_pack: Callable[[str], Path]) -> Path:
    return built_pack("host")
