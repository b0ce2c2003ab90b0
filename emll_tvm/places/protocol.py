"""The messages that runtime/agent/agent.c answers. Numbers are little-endian, of 64 bits.

    request  the function's name in 48 bytes; the number of buffers
             for each buffer: its size, its flags, and its bytes if it is SENT
             to the end, links: a buffer, an offset in it, and the buffer whose address goes there
    reply    the status, and then the message, or else the bytes of each RETURNED buffer

Buffer 0 holds the function's arguments.
"""

import ctypes
import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from emll_tvm.places.place import Argument, Descriptor, failure
from emll_tvm.spec import headers
from emll_tvm.spec.types import Array

GREETING = b"emll-agent 1\n"
SENT, RETURNED = 1, 2
MAX_ARGUMENTS = 4


class Request:
    def __init__(self, function: str, arguments: Sequence[Argument], pointer_bytes: int) -> None:
        self._pointer_bytes = pointer_bytes
        self._buffers: list[bytes] = []
        self._links: list[bytes] = []
        self._receivers: list[tuple[int, Callable[[bytes], object]]] = []
        handles = [argument if isinstance(argument, int) else 0 for argument in arguments]
        words = b"".join(handle.to_bytes(pointer_bytes, "little") for handle in handles)
        self._add(words.ljust(MAX_ARGUMENTS * pointer_bytes, b"\0"))
        for number, argument in enumerate(arguments):
            if not isinstance(argument, int):
                self._link(0, number * pointer_bytes, self._add_argument(argument))
        header = struct.pack("<48sQ", function.encode(), len(self._buffers))
        self.message = b"".join([header, *self._buffers, *self._links])

    def receive(self, reply: bytes) -> None:
        """Copies the results to where the caller wanted them, or raises."""
        if status := int.from_bytes(reply[:8], "little"):
            raise failure(status, reply[8:])
        at = 8
        for size, receiver in self._receivers:
            receiver(reply[at : at + size])
            at += size

    def _add_argument(self, argument: Descriptor | headers.Struct | Array | ctypes.c_void_p) -> int:
        """Returns the number of its buffer."""
        if isinstance(argument, np.ndarray):
            return self._add_array(argument, argument.flags.writeable)
        if isinstance(argument, ctypes.c_void_p):  # a narrower pointer fills only its low bytes
            return self._add(bytes(argument), partial(_overwrite, argument))
        if isinstance(argument, Descriptor):
            return self._add_structs([argument], written=False)
        return self._add_structs([Descriptor(argument)], written=True)

    def _add_structs(self, items: Sequence[Descriptor], written: bool) -> int:
        """Side by side, as a C array."""
        kind = type(items[0].struct).__name__ if items else "uint8"
        remote = headers.struct(kind, self._pointer_bytes)
        size = ctypes.sizeof(remote)

        def receive(data: bytes) -> None:
            for number, item in enumerate(items):
                _copy_members(remote.from_buffer_copy(data, number * size), item.struct)

        sent = b"".join(bytes(_copy_members(item.struct, remote())) for item in items)
        holder = self._add(sent, receive if written else None)
        for number, item in enumerate(items):
            for path, target in (*item.reads.items(), *item.writes.items()):
                if isinstance(target, list):
                    buffer = self._add_structs(target, written=True)
                elif isinstance(target, Descriptor):
                    buffer = self._add_argument(target)
                else:
                    buffer = self._add_array(target, path in item.writes)
                self._link(holder, number * size + headers.offset_of(remote, path), buffer)
        return holder

    def _add_array(self, array: Array, written: bool) -> int:
        return self._add(_span(array), partial(_fill, array) if written else None)

    def _add(self, data: bytes, receiver: Callable[[bytes], object] | None = None) -> int:
        flags = SENT | (RETURNED if receiver else 0)
        self._buffers.append(struct.pack("<QQ", len(data), flags) + data)
        if receiver:
            self._receivers.append((len(data), receiver))
        return len(self._buffers) - 1

    def _link(self, holder: int, offset: int, target: int) -> None:
        self._links.append(struct.pack("<QQQ", holder, offset, target))


def _overwrite(target: ctypes.c_void_p, data: bytes) -> None:
    target.value = int.from_bytes(data, "little")


def _copy_members(source: Any, target: Any) -> Any:
    """Copies between two layouts of one struct, whose pointers may differ in size."""
    for name, _ in source._fields_:
        value = getattr(source, name)
        if isinstance(value, headers.Struct):
            _copy_members(value, getattr(target, name))
        elif name != "struct_size":
            setattr(target, name, 0 if value is None else value)
    return target


def _span(array: Array) -> bytes:
    """From the first element to the last, gaps included, so that the strides hold over there."""
    if not array.size:
        return b""
    last = sum((n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True))
    flat = np.lib.stride_tricks.as_strided(array, (last // array.itemsize + 1,), (array.itemsize,))
    return flat.tobytes()


def _fill(array: Array, span: bytes) -> None:
    if array.size:
        array[...] = np.ndarray(array.shape, array.dtype, span, strides=array.strides)
