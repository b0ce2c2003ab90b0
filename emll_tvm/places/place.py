"""What every place offers. A place is where a pack runs: this computer, qemu or a device."""

from collections.abc import Callable, Mapping
from ctypes import c_void_p
from types import MappingProxyType
from typing import NamedTuple, Protocol

from emll_tvm.errors import PackError, UnsupportedError
from emll_tvm.spec.headers import Struct, constant
from emll_tvm.spec.types import Array

_EXCEPTIONS = {  # any other status is a PackError
    constant("EMLL_INVALID_ARGUMENT"): ValueError,
    constant("EMLL_UNSUPPORTED"): UnsupportedError,
    constant("EMLL_OUT_OF_RESOURCES"): MemoryError,
    constant("EMLL_BAD_FILE"): ValueError,
}


class Descriptor(NamedTuple):
    """A struct that a function reads, and what its pointers point to. The place fills them in.

    A key names a pointer, as "bias" or "stage.multipliers" does. No array has a negative stride.
    """

    struct: Struct
    reads: "Mapping[str, Array | Descriptor]" = MappingProxyType({})
    writes: Mapping[str, Array] = MappingProxyType({})


# An int is a handle. The others are passed by address, and the function may write to any of them
# but a descriptor or a read-only array.
Argument = int | Descriptor | Struct | Array | c_void_p
# Takes a struct, the array that the function reads, and the one that it writes.
Prepared = Callable[[Struct, Array, Array], None]


class Place(Protocol):
    kernels: bytes | None  # for emll_options.kernels

    def call(self, function: str, *arguments: Argument) -> None:
        """Raises the exception that stands for the function's status, if it fails."""

    def prepare(
        self, function: str, context: int, descriptor: Descriptor, source: str, target: str
    ) -> Prepared:
        """Does once what many calls of function(context, &struct) share.

        Each of them brings its own copy of the struct, made after this, and the two arrays for the
        pointers named `source` and `target`. The caller keeps the descriptor's arrays alive.
        """

    def close(self) -> None: ...


def failure(status: int, message: bytes) -> Exception:
    return _EXCEPTIONS.get(status, PackError)(message.decode(errors="replace"))
