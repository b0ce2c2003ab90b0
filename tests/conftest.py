"""The packs under test, each built once a run.

Set EMLL_TEST_PACKS to a folder to keep them from one run to the next. Empty that folder after a
change to the compiler or the runtime.
"""

import fcntl
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

import emll_tvm
from emll_tvm.places.qemu import qemu_with_sme2

pytest.register_assert_rewrite("support")
settings.register_profile(
    "seeded",
    max_examples=80,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.explicit, Phase.generate, Phase.shrink],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

QEMU_CPUS = ("cortex-a53", "cortex-a55", "cortex-a76", "max", "cortex-a7")


@pytest.fixture(scope="session", autouse=True)
def run_folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """All the workers share it. Many of their packs have kernels in common."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    os.environ.setdefault("EMLL_KERNEL_CACHE", str(folder / "kernels"))
    return folder


@pytest.fixture(scope="session")
def built_pack(run_folder: Path) -> Callable[..., Path]:
    """Gives the pack for a device. Tests share it, so copy it before you change it."""
    folder = Path(os.environ.get("EMLL_TEST_PACKS") or run_folder / "packs").resolve()
    folder.mkdir(parents=True, exist_ok=True)

    def pack_for(device: str, *options: str, name: str = "") -> Path:
        pack = folder / (name or device)
        with (folder / f"{pack.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (pack / "manifest.json").exists():
                command = ["emll_tvm", "build", "--device", device, "--out", str(pack), *options]
                subprocess.run([sys.executable, "-m", *command], check=True)
        return pack

    return pack_for


@pytest.fixture(scope="session")
def arm64_pack(built_pack: Callable[..., Path]) -> Path:
    return built_pack("arm64")


@pytest.fixture(scope="session")
def host_pack(built_pack: Callable[..., Path]) -> Path:
    return built_pack("host")


@pytest.fixture(scope="session")
def armv7_pack(built_pack: Callable[..., Path]) -> Path:
    return built_pack("armv7")


@pytest.fixture(scope="session")
def a55_pack(built_pack: Callable[..., Path]) -> Path:
    """A pack for one core, and the only one that gcc links instead of zig."""
    return built_pack("cortex-a55", "--cc", "aarch64-linux-gnu-gcc")


@pytest.fixture(scope="session")
def gpu_pack(built_pack: Callable[..., Path]) -> Path:
    return built_pack("host", "--gpu", "opencl", "--ops", "gemm_s8,gemm_u8,requantize", name="gpu")


@pytest.fixture(scope="session")
def sme2_cpu() -> str:
    if not qemu_with_sme2():
        pytest.skip("no qemu here has SME2: install micromamba, and run scripts/setup.sh")
    return "c1-ultra"


@pytest.fixture(scope="session", params=["host", *QEMU_CPUS])
def load_everywhere(request: pytest.FixtureRequest) -> Callable[..., emll_tvm.Pack]:
    """`emll_tvm.load`, with the pack and the place filled in. The test runs once for each place."""
    if request.param == "host":
        return partial(emll_tvm.load, request.getfixturevalue("host_pack"))
    folder = request.getfixturevalue("armv7_pack" if request.param == "cortex-a7" else "arm64_pack")
    return partial(emll_tvm.load, folder, on=f"qemu:{request.param}")


@pytest.fixture(scope="session")
def pack(load_everywhere: Callable[..., emll_tvm.Pack]) -> Iterator[emll_tvm.Pack]:
    """A loaded pack, on the host and then on each of qemu's CPUs."""
    with load_everywhere(threads=1) as loaded:
        yield loaded


@pytest.fixture
def host(host_pack: Path) -> Iterator[emll_tvm.Pack]:
    """A pack loaded into this process, for what does not depend on the kernels."""
    with emll_tvm.load(host_pack, threads=1) as loaded:
        yield loaded
