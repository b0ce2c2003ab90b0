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
_PRIVATE = ("agent/*.h", "base/affinity.h", "base/kernel_call.h", "base/context.h")
HEADERS = ("include/*.h", *_PRIVATE)
POINTER_BYTES = ctypes.sizeof(ctypes.c_void_p)

_BLOCK = re.compile(r"(enum|struct|union) ?\w* ?\{([^{}]*)\} ?(\w*);")
_DECLARATOR = re.compile(r" ?(\**)(\w+)(?:\[(\w+)\])?")
_CONSTANT = re.compile(r"(EMLL_\w+) (?:= )?\(?(-?\d+)(?: << (\d+))?\b(?! ?[-+*/<|])")


@cache
def _text() -> str:
    files = [file for pattern in HEADERS for file in sorted(RUNTIME.glob(pattern))]
    text = "".join(file.read_text(encoding="utf-8") for file in files)
    return " ".join(re.sub(r"/\*.*?\*/|\bconst\b", " ", text, flags=re.S).split())


@cache
def _blocks() -> dict[str, tuple[str, str]]:
    """The keyword and the body of each enum, struct and union that has a name."""
    return {name: (keyword, body) for keyword, body, name in _BLOCK.findall(_text()) if name}


@cache
def _constants() -> dict[str, int]:
    found = _CONSTANT.findall(_text())
    return {name: int(number) << int(shift or 0) for name, number, shift in found}


def constant(name: str) -> int:
    """The value of an enumerator or a macro that is spelled as a number, such as 64 or 1 << 3."""
    return _constants()[name]


def enum(name: str, prefix: str = "EMLL_") -> dict[str, int]:
    """The values of an enum, by their names in lower case and without the prefix."""
    names = re.findall(r"(\w+) =", _blocks()[name][1])
    return {member.removeprefix(prefix).lower(): constant(member) for member in names}


class Struct(ctypes.Structure):
    """The base of every struct. If there is a member `struct_size`, it starts as the size."""

    def __init__(self, *values: object, **named: object) -> None:
        super().__init__(*values, **named)
        if hasattr(self, "struct_size"):
            self.struct_size = ctypes.sizeof(self)


def struct(name: str, pointer_bytes: int = POINTER_BYTES) -> Any:
    """The ctypes class of a struct, as it lies in memory on a CPU with pointers of that size.

    ARMv7 aligns every member but a pointer as a 64-bit CPU does, so nothing else differs.
    """
    return _type(name, pointer_bytes)


@cache
def offset_of(holder: Any, path: str) -> int:
    """Where a member lies in a struct's class. `path` may go through others, as in "stage.kind"."""
    name, _, rest = path.partition(".")
    within = offset_of(dict(holder._fields_)[name], rest) if rest else 0
    return int(getattr(holder, name).offset + within)


@cache
def _type(name: str, pointer_bytes: int) -> Any:
    if name == "*":
        name = "void_p" if pointer_bytes == POINTER_BYTES else f"uint{8 * pointer_bytes}"
    if name not in _blocks():
        return getattr(ctypes, f"c_{name.removesuffix('_t')}")
    keyword, body = _blocks()[name]
    if keyword == "enum":
        return ctypes.c_int32
    fields = []
    for member in body.split(";")[:-1]:
        base, declarators = member.split(maxsplit=1)
        for declarator in declarators.split(","):
            if not (parsed := _DECLARATOR.fullmatch(declarator)):
                raise NotImplementedError(f"cannot read the member{member} of {name}")
            stars, field, length = parsed.groups()
            ctype = _type("*" if stars else base, pointer_bytes)
            if length:
                ctype *= int(length) if length.isdigit() else constant(length)
            fields.append((field, ctype))
    return type(name, (Struct if keyword == "struct" else ctypes.Union,), {"_fields_": fields})
