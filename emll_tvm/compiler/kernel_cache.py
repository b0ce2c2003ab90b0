"""Keeps compiled kernels from build to build, in the folder that EMLL_KERNEL_CACHE names."""

import hashlib
import io
import os
import pickle
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path

from emll_tvm.compiler.kernels import Kernel
from emll_tvm.compiler.targets import Target
from emll_tvm.drafts import replacing

# All that a kernel's code depends on, besides its own description and the pinned TVM.
_SOURCES = ("kernels/**/*.py", "spec/*.py", "compiler/lowering.py", "runtime/base/kernel_call.h")


def fetch(kernel: Kernel, target: Target, file: Path) -> bool:
    """Tells whether the cache had it."""
    entry = _entry(kernel, target)
    return bool(entry and entry.exists() and shutil.copyfile(entry, file))


def keep(kernel: Kernel, target: Target, file: Path) -> None:
    if entry := _entry(kernel, target):
        with suppress(OSError):  # a build needs no cache
            entry.parent.mkdir(parents=True, exist_ok=True)
            with replacing(entry) as draft:
                shutil.copyfile(file, draft)


def _entry(kernel: Kernel, target: Target) -> Path | None:
    if not (folder := os.environ.get("EMLL_KERNEL_CACHE")):
        return None
    pickler = pickle.Pickler(description := io.BytesIO())
    pickler.fast = True  # or the bytes would depend on which equal objects are the same one
    pickler.dump((_sources_digest(), kernel, target))
    key = hashlib.sha256(description.getvalue()).hexdigest()
    return Path(folder, key[:2], f"{key}.o")


@cache
def _sources_digest() -> bytes:
    files = (file for each in _SOURCES for file in sorted(Path(__file__).parents[1].glob(each)))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()
