"""Puts a finished pack in its place, and harms nothing that is not a pack."""

import ctypes
from pathlib import Path

from emll_tvm.errors import BuildError
from emll_tvm.spec.manifest import listed_files

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def files_in(pack: Path) -> list[str]:
    """Less the manifest, and what Python compiles when it imports the loader."""
    files = (path.relative_to(pack) for path in pack.rglob("*") if not path.is_dir())
    names = (file.as_posix() for file in files if "__pycache__" not in file.parts)
    return sorted(name for name in names if name != "manifest.json")


def require_replaceable(pack: Path) -> None:
    if not pack.exists():
        return
    if not pack.is_dir() or ((listed := listed_files(pack)) is None and any(pack.iterdir())):
        raise BuildError(f"{pack} exists and is not a pack, so it is left alone: name another")
    if Path.cwd().is_relative_to(pack):
        raise BuildError(f"{pack} holds the working directory, and a build replaces it whole")
    if foreign := sorted(set(files_in(pack)) - (listed or set())):
        raise BuildError(f"replacing the pack {pack} would delete {foreign[0]}: move it out first")


def replace(pack: Path, staged: Path) -> None:
    """Any old pack ends up in the folder that holds `staged`, for the caller to delete."""
    require_replaceable(pack)
    if _exchange(pack, staged):
        return
    aside = staged.with_name("replaced")
    try:
        if pack.exists():
            pack.rename(aside)
        staged.rename(pack)
    finally:
        if aside.exists() and not pack.exists():
            aside.rename(pack)


def _exchange(first: Path, second: Path) -> bool:
    """In one step, if both exist, and libc and the file system can."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    arguments = (_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE)
    return rename is not None and rename(*arguments) == 0
