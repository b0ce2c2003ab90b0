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
from numpy.typing import NDArray

from emll_tvm.places.narrow_pointers import convert, narrowed, narrowed_offset
from emll_tvm.places.place import Argument, Descriptor, failure

GREETING = b"emll-agent 1\n"
SENT, RETURNED = 1, 2
MAX_ARGUMENTS = 4


class Request:
    def __init__(self, function: str, arguments: Sequence[Argument], pointer_bytes: int) -> None:
        self._narrow = pointer_bytes < ctypes.sizeof(ctypes.c_void_p)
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

    def _add_argument(self, argument: Descriptor | ctypes.Structure | ctypes.c_void_p) -> int:
        if not isinstance(argument, Descriptor):
            return self._add(self._encode(argument), partial(self._decode, argument))
        holder = self._add(self._encode(argument.struct))
        targets = [
            (offset, self._add(_span(array), partial(_fill, array) if written else None))
            for offset, array, written in argument.links
        ]
        targets += [(offset, self._add_argument(inner)) for offset, inner in argument.nested]
        for offset, target in targets:
            at = narrowed_offset(type(argument.struct), offset) if self._narrow else offset
            self._link(holder, at, target)
        return holder

    def _encode(self, value: ctypes.Structure | ctypes.c_void_p) -> bytes:
        if not self._narrow:
            return bytes(value)
        twin = narrowed(type(value))()
        convert(value, twin)
        return bytes(twin)

    def _decode(self, value: ctypes.Structure | ctypes.c_void_p, data: bytes) -> None:
        if self._narrow:
            convert(narrowed(type(value)).from_buffer_copy(data), value)
        else:
            ctypes.memmove(ctypes.addressof(value), data, len(data))

    def _add(self, data: bytes, receiver: Callable[[bytes], object] | None = None) -> int:
        self._buffers.append(
            struct.pack("<QQ", len(data), SENT | (RETURNED if receiver else 0)) + data
        )
        if receiver:
            self._receivers.append((len(data), receiver))
        return len(self._buffers) - 1

    def _link(self, holder: int, offset: int, target: int) -> None:
        self._links.append(struct.pack("<QQQ", holder, offset, target))


def _span(array: NDArray[Any]) -> bytes:
    """From the first element to the last, gaps included, so that the strides hold over there."""
    if not array.size:
        return b""
    last = sum(
        (extent - 1) * stride for extent, stride in zip(array.shape, array.strides, strict=True)
    )
    bytes_ = np.lib.stride_tricks.as_strided(
        array, (last // array.itemsize + 1,), (array.itemsize,)
    )
    return bytes_.tobytes()


def _fill(array: NDArray[Any], span: bytes) -> None:
    if array.size:
        array[...] = np.ndarray(array.shape, array.dtype, span, strides=array.strides)
