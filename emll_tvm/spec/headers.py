"""Reads the structs and constants of the runtime's C headers, so that Python repeats none of them.

A pack's loader may need nothing but numpy, which rules out a C parser from a library. This one
knows only the plain declarations that our own headers use.
"""

import ctypes
import re
from functools import cache
from pathlib import Path
from typing import Any

RUNTIME = Path(__file__).parents[1] / "runtime"
HEADERS = ("include/*.h", "agent/timing.h", "base/kernel_table.h")
POINTER_BYTES = ctypes.sizeof(ctypes.c_void_p)

_BLOCK = re.compile(r"(enum|struct|union) ?\w* ?\{([^{}]*)\} ?(\w*);")
_MEMBER = re.compile(r"(\w+) (.+)")
_DECLARATOR = re.compile(r" ?(\**)(\w+)(?:\[(\w+)\])?")
_NUMBER = re.compile(r"(\d+)(?: << (\d+))?")


@cache
def _text() -> str:
    files = [file for pattern in HEADERS for file in sorted(RUNTIME.glob(pattern))]
    text = "".join(file.read_text(encoding="utf-8") for file in files)
    return " ".join(re.sub(r"/\*.*?\*/|\bconst\b", " ", text, flags=re.S).split())


@cache
def _blocks() -> dict[str, tuple[str, str]]:
    """The keyword and the body of each enum, struct and union that has a name."""
    return {name: (keyword, body) for keyword, body, name in _BLOCK.findall(_text()) if name}


def constant(name: str) -> int:
    """The value of an enumerator or a macro that is spelled as a number, such as 64 or 1 << 3."""
    found = re.search(rf"(?:#define {name} \(?|\b{name} = ){_NUMBER.pattern}", _text())
    assert found, f"no header gives {name} a number"
    return int(found[1]) << int(found[2] or 0)


def enum(name: str, prefix: str = "EMLL_") -> dict[str, int]:
    """The values of an enum, by their names in lower case and without the prefix."""
    names = re.findall(r"(\w+) =", _blocks()[name][1])
    return {member.removeprefix(prefix).lower(): constant(member) for member in names}


class Struct(ctypes.Structure):
    """One that has a `struct_size` sets it."""

    def __init__(self, *values: object, **named: object) -> None:
        super().__init__(*values, **named)
        if hasattr(self, "struct_size"):
            self.struct_size = ctypes.sizeof(self)


@cache
def struct(name: str, pointer_bytes: int = POINTER_BYTES) -> Any:
    """The ctypes class of a struct, as it lies in memory on a CPU with pointers of that size."""
    keyword, body = _blocks()[name]
    fields = []
    for member in _MEMBER.finditer(body.replace(";", "\n")):
        for stars, field, length in _DECLARATOR.findall(member[2]):
            kind = _pointer(pointer_bytes) if stars else _type(member[1], pointer_bytes)
            count = int(length) if length.isdigit() else length and constant(length)
            fields.append((field, kind * count if count else kind))
    return type(name, (Struct if keyword == "struct" else ctypes.Union,), {"_fields_": fields})


def _pointer(pointer_bytes: int) -> Any:
    return (
        ctypes.c_void_p if pointer_bytes == POINTER_BYTES else _type(f"uint{8 * pointer_bytes}", 0)
    )


def _type(name: str, pointer_bytes: int) -> Any:
    if name not in _blocks():
        return getattr(ctypes, f"c_{name.removesuffix('_t')}")
    return ctypes.c_int32 if _blocks()[name][0] == "enum" else struct(name, pointer_bytes)
