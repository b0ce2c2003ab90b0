"""Lays our structs out for ARMv7. It aligns every field as a 64-bit CPU does, but for pointers."""

from ctypes import Array, Structure, c_uint32, c_void_p, sizeof
from functools import cache
from typing import Any


@cache
def narrowed(kind: Any) -> Any:
    if kind is c_void_p:
        return c_uint32
    if issubclass(kind, Array):
        return narrowed(kind._type_) * kind._length_
    if issubclass(kind, Structure):
        members = [(name, narrowed(member)) for name, member, *_ in kind._fields_]
        return type(kind.__name__, (Structure,), {"_fields_": members})
    return kind


def convert(source: Any, target: Any) -> None:
    """Copies a struct into its twin with the other size of pointer."""
    if not isinstance(source, Structure):
        target.value = source.value or 0
        return
    for name, *_ in source._fields_:
        value = getattr(source, name)
        if isinstance(value, Structure):
            convert(value, getattr(target, name))
        else:
            value = sizeof(target) if name == "struct_size" else value
            setattr(target, name, 0 if value is None else value)


def narrowed_offset(kind: Any, offset: int) -> int:
    """Where the pointer at `offset` in a struct is in its narrowed twin."""
    for name, member, *_ in kind._fields_:
        start = getattr(kind, name).offset
        if start <= offset < start + sizeof(member):
            within = narrowed_offset(member, offset - start) if issubclass(member, Structure) else 0
            return int(getattr(narrowed(kind), name).offset + within)
    raise ValueError(f"{kind.__name__} has no field at {offset}")
