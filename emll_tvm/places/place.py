"""What every place offers."""

from collections.abc import Callable
from ctypes import Structure, c_void_p
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from emll_tvm.errors import PackError, UnsupportedError

_EXCEPTIONS = {1: ValueError, 2: UnsupportedError, 3: MemoryError, 6: ValueError}  # or PackError


class Link(NamedTuple):
    """A pointer field of a struct, and the array that it points to. No stride is negative."""

    offset: int
    array: NDArray[Any]
    written: bool = False


class Descriptor(NamedTuple):
    """A struct that the function reads. The place fills in the linked pointers."""

    struct: Structure
    links: list[Link]
    nested: "tuple[tuple[int, Descriptor], ...]" = ()  # pointer fields to structs, by offset


# A handle, a descriptor, or something that the function writes.
Argument = int | Descriptor | Structure | c_void_p
# Takes a struct, the array that the function reads, and the one that it writes.
Prepared = Callable[[Structure, NDArray[Any], NDArray[Any]], None]


class Place(Protocol):
    kernels: bytes | None  # for emll_options.kernels

    def call(self, function: str, *arguments: Argument) -> None:
        """Raises the exception that stands for the function's status, if it fails."""

    def prepare(
        self, function: str, context: int, descriptor: Descriptor, source: int, target: int
    ) -> Prepared:
        """Does once what many calls of function(context, &struct) share.

        Each of them brings its own copy of the struct, made after this, and the two arrays for the
        pointers at the offsets `source` and `target`. The caller keeps the linked arrays alive.
        """

    def close(self) -> None: ...


def failure(status: int, message: bytes) -> Exception:
    return _EXCEPTIONS.get(status, PackError)(message.decode(errors="replace"))
