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
    A list stands for a C array of structs, which the function may also write to.
    """

    struct: Struct
    reads: "Reads" = MappingProxyType({})
    writes: Mapping[str, Array] = MappingProxyType({})


Reads = Mapping[str, Array | Descriptor | list[Descriptor]]
# An int is a handle. The others are passed by address, and the function may write to any of them
# but a descriptor or a read-only array.
Argument = int | Descriptor | Struct | Array | c_void_p
Runner = Callable[[Array, Array], None]  # takes a and c
PlainRunner = Callable[[Struct, Array, Array], None]  # takes the copy first


class Place(Protocol):
    kernels: bytes | None  # for emll_options.kernels
    shares_files: bool  # with this computer

    def call(self, function: str, *arguments: Argument) -> None:
        """Raises the exception that stands for the function's status, if it fails."""

    def runner(self, prepared: int) -> Runner:
        """The quickest way to call emll_run_prepared with that handle, for packed weights."""

    def plain_runner(self, context: int, template: Descriptor) -> PlainRunner:
        """The quickest way to call emll_gemm on copies of that struct, for packed weights."""

    def close(self) -> None: ...


def failure(status: int, message: bytes) -> Exception:
    return _EXCEPTIONS.get(status, PackError)(message.decode(errors="replace"))
