"""Puts a finished pack in its place, and harms nothing that is not a pack."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from emll_tvm.drafts import replacing
from emll_tvm.errors import BuildError
from emll_tvm.spec.manifest import listed_files

_NEARLY_FULL = 8 << 20  # bytes, which is more than a compiler frees as it fails


@contextmanager
def staged_pack(out: str | PathLike[str]) -> Iterator[Path]:
    """Where to write a pack, in a folder to work in. Once it is whole, it takes the place `out`."""
    pack = Path(out).resolve()
    try:
        _require_replaceable(pack)
        pack.parent.mkdir(parents=True, exist_ok=True)
        with replacing(pack) as staged:
            try:
                yield staged
            except BuildError as error:  # a compiler may not say what it ran out of
                if shutil.disk_usage(staged.parent).free < _NEARLY_FULL:
                    raise OSError(0, "No space left on device") from error
                raise
            _require_replaceable(pack)
    except OSError as error:
        raise BuildError(f"cannot write the pack {pack}: {error.strerror}") from error


def files_in(pack: Path) -> list[str]:
    """Links count too. The manifest does not, nor what Python compiles as it imports the loader."""
    files = (x.relative_to(pack) for x in pack.rglob("*") if x.is_symlink() or not x.is_dir())
    names = (file.as_posix() for file in files if "__pycache__" not in file.parts)
    return sorted(name for name in names if name != "manifest.json")


def _require_replaceable(pack: Path) -> None:
    if not pack.exists():
        return
    if not pack.is_dir() or ((listed := listed_files(pack)) is None and any(pack.iterdir())):
        raise BuildError(f"{pack} exists and is not a pack, so it is left alone: name another")
    if Path.cwd().is_relative_to(pack):
        raise BuildError(f"{pack} holds the working directory, and a build replaces it whole")
    if foreign := sorted(set(files_in(pack)) - (listed or set())):
        raise BuildError(f"replacing the pack {pack} would delete {foreign[0]}: move it out first")
