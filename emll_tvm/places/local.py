"""This computer. ctypes passes the arrays' own memory, and releases the GIL during a call."""

import ctypes
import os
import platform
import struct
import sys
from ctypes import addressof, byref, c_char_p, c_void_p
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from emll_tvm.errors import PackError, UnsupportedError
from emll_tvm.places.agent import Agent, agent_file
from emll_tvm.places.binaries import require_whole
from emll_tvm.places.description import SURVEY, Description, parse_survey
from emll_tvm.places.place import Argument, Descriptor, PlainRunner, Runner, failure
from emll_tvm.processes import finished
from emll_tvm.spec.headers import POINTER_BYTES, offset_of
from emll_tvm.spec.manifest import Manifest
from emll_tvm.spec.types import Array

_DATA_OFFSET = object.__basicsize__  # PyArrayObject's first field after PyObject_HEAD
_VOID_FUNCTIONS = ("emll_destroy", "emll_free", "emll_close")
_pointer_at = c_void_p.from_address
_store_pointer = struct.Struct("P").pack_into
_loaded_files: dict[Path, dict[int, str]] = {}  # the name that each inode was loaded by


def host_architecture() -> str:
    """That of this Python, which may have 32 bits on a kernel of 64."""
    machine = platform.machine()
    if machine in ("aarch64", "armv7l", "armv8l"):
        return "arm64" if POINTER_BYTES == 8 else "armv7"
    return {"x86_64": "x86-64"}.get(machine, machine)


def host_os() -> str:
    if hasattr(sys, "getandroidapilevel"):
        return "android"
    return {"darwin": "macOS"}.get(sys.platform, sys.platform)


def describe_local() -> Description:
    found = parse_survey("local", finished(["sh", "-c", SURVEY]).stdout)
    return replace(found, architecture=host_architecture(), os=host_os())


def open_local(manifest: Manifest, gpu: bool = False) -> Agent:
    _require_native(manifest)
    return Agent("local", [str(agent_file(manifest, runs_here=True, gpu=gpu))], POINTER_BYTES)


def _require_native(manifest: Manifest) -> None:
    if host_os() not in ("linux", "android"):
        raise PackError(
            f"packs run on Linux and Android, and this computer runs {host_os()}: name a phone or "
            "a board as the place, such as adb or ssh://HOST"
        )
    if manifest.os != host_os():
        raise PackError(
            f"{manifest.folder} was built for {manifest.os}, and this computer runs "
            f"{host_os()}: run it on qemu:max, or build it with --os {host_os()}"
        )
    if manifest.architecture != host_architecture():
        raise PackError(
            f"{manifest.folder} was built for {manifest.device}, and this computer is "
            f"{host_architecture()}: run it on qemu:max, or build for the device host"
        )


class Local:
    shares_files = True

    def __init__(self, manifest: Manifest) -> None:
        _require_native(manifest)
        if sys.implementation.name != "cpython":  # _data_of needs id() to be an address
            raise PackError(f"a pack loads into CPython, and this is {sys.implementation.name}")
        runtime, kernels = map(manifest.shared_library, ("libemll.so", "libemll_kernels.so"))
        require_whole(runtime, manifest.architecture)  # the runtime then checks the kernels
        self.kernels: bytes | None = os.fsencode(_unique_name(kernels))
        try:
            self._library = ctypes.CDLL(_unique_name(runtime))
            self._library.emll_last_error.restype = c_char_p
        except (OSError, AttributeError) as error:
            raise PackError(f"cannot load the pack {manifest.folder}: {error}") from None

    def call(self, function: str, *arguments: Argument) -> None:
        status = self._function(function)(*map(_pointer, arguments))
        if status and not function.startswith(_VOID_FUNCTIONS):
            raise failure(status, self._library.emll_last_error())

    def runner(self, prepared: int) -> Runner:
        function, handle = self._function("emll_run_prepared"), c_void_p(prepared)

        def run(a: Array, c: Array) -> None:
            if status := function(handle, _data_of(a), None, _data_of(c)):
                raise failure(status, self._library.emll_last_error())

        return run

    def plain_runner(self, context: int, template: Descriptor) -> PlainRunner:
        function, handle = self._function("emll_gemm"), c_void_p(context)
        _fill_pointers(template)

        def run(gemm: Any, a: Array, c: Array) -> None:
            gemm.a, gemm.c = _data_of(a), _data_of(c)
            if status := function(handle, byref(gemm)):
                raise failure(status, self._library.emll_last_error())

        return run

    def close(self) -> None:
        pass

    def _function(self, name: str) -> Any:
        try:
            return getattr(self._library, name)
        except AttributeError:
            raise UnsupportedError(f"this pack is too old to have {name}: build it again") from None


def _pointer(argument: Argument) -> object:
    if isinstance(argument, int):
        return c_void_p(argument)
    if isinstance(argument, Descriptor):
        return _fill_pointers(argument)
    return _data_of(argument) if isinstance(argument, np.ndarray) else byref(argument)


def _fill_pointers(descriptor: Descriptor) -> c_void_p:
    """Returns the address of the descriptor's struct."""
    desc, reads, writes = descriptor
    for path, target in (*reads.items(), *writes.items()):
        if isinstance(target, list):
            pointer = _side_by_side(target)
        else:
            pointer = _fill_pointers(target) if isinstance(target, Descriptor) else _data_of(target)
        _store_pointer(desc, offset_of(type(desc), path), pointer.value or 0)
    return c_void_p(addressof(desc))


def _side_by_side(items: list[Descriptor]) -> c_void_p:
    """Moves the structs into one array. The list then holds those, and sees what C writes."""
    if not items:
        return c_void_p()
    array = (type(items[0].struct) * len(items))(*(item.struct for item in items))
    items[:] = (item._replace(struct=moved) for item, moved in zip(items, array, strict=True))
    for item in items:
        _fill_pointers(item)
    return c_void_p(addressof(array))


def _data_of(array: Array) -> c_void_p:
    """array.ctypes.data in a sixth of the time, which would be half of a small layer's call.

    This reads what PyArray_DATA does. Compiled extensions inline that, so numpy cannot move it.
    """
    return _pointer_at(id(array) + _DATA_OFFSET)


def _unique_name(library: Path) -> str:
    """dlopen knows a library by its name, so a rebuilt one needs another spelling of its path."""
    names, inode = _loaded_files.setdefault(library, {}), library.stat().st_ino
    if inode not in names:
        names[inode] = f"{library.parent}/{'./' * len(names)}{library.name}"
        if "$" in names[inode]:  # as in $LIB, which glibc would expand. The file stays open
            names[inode] = f"/proc/self/fd/{os.open(library, os.O_RDONLY)}"
    return names[inode]
