"""Checks a pack's library or agent before it runs, since half a copy kills its process."""

import struct
from pathlib import Path
from typing import BinaryIO

from emll_tvm.errors import PackError

_MAGIC, _LONGEST_HEADER = b"\x7fELF", 64
_MACHINES = {40: "armv7", 62: "x86-64", 183: "arm64"}


def require_whole(binary: Path, architecture: str) -> None:
    if problem := _problem(binary, architecture):
        raise PackError(f"{binary} {problem}: build or copy the pack again")


def _problem(binary: Path, architecture: str) -> str | None:
    try:
        with binary.open("rb") as file:
            return _problem_in(file, binary.stat().st_size, architecture)
    except OSError as error:
        return f"cannot be read ({error.strerror})"


def _problem_in(file: BinaryIO, size: int, architecture: str) -> str | None:
    header = file.read(_LONGEST_HEADER)
    if not _MAGIC.startswith(header[:4]):
        return "is not an ELF file"
    if len(header) == _LONGEST_HEADER:
        found = _MACHINES.get(int.from_bytes(header[18:20], "little"), "another architecture")
        if found != architecture:
            return f"is for {found}, not {architecture}"
        # The table of sections comes last in the file, unless a tool has stripped it.
        layout = "<32xI10xHH" if architecture == "armv7" else "<40xQ10xHH"
        start, entry_size, entries = struct.unpack_from(layout, header)
        if (end := start + entry_size * entries) <= size:
            file.seek(max(end - entry_size, 0))
            return "ends in zeros" if entries and not any(file.read(entry_size)) else None
    return f"is cut short, at {size} bytes"
