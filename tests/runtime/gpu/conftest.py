import ctypes
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def mock_library(tmp_path_factory):
    library = tmp_path_factory.mktemp("opencl") / "libmock.so"
    source = Path(__file__).parents[2] / "c/opencl_mock.c"
    flags = ["-Wall", "-Werror", "-shared", "-fPIC", "-o", library, "-ldl"]
    subprocess.run(["gcc", source, *flags], check=True)
    return library


@pytest.fixture
def mock(mock_library, monkeypatch):
    """Puts tests/c/opencl_mock.c before the driver, and gives its counters by name."""
    monkeypatch.setenv("EMLL_OPENCL_LIBRARY", str(mock_library))
    library = ctypes.CDLL(str(mock_library))
    counters = {
        name: ctypes.c_int.in_dll(library, f"mock_{name}")
        for name in ("alive", "dot_kernels", "calls_left")
    }
    yield counters
    counters["calls_left"].value = -1
    assert counters["alive"].value == 0, "an OpenCL object has leaked"
