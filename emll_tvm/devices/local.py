"""This computer. ctypes passes the arrays' own memory, and releases the GIL during a call."""

import ctypes
import os
import platform
import subprocess
import sys
from ctypes import byref, c_char_p, c_void_p
from dataclasses import replace
from pathlib import Path

from emll_tvm.api.manifest import Manifest
from emll_tvm.devices.agent import Agent, agent_file
from emll_tvm.devices.binaries import require_whole
from emll_tvm.devices.description import SURVEY, Description, parse_survey
from emll_tvm.devices.place import Argument, Descriptor, failure
from emll_tvm.errors import PackError, UnsupportedError

_POINTER_BYTES = ctypes.sizeof(c_void_p)
_loaded_files: dict[Path, list[int]] = {}


def host_architecture() -> str:
    """That of this Python, which may have 32 bits on a kernel of 64."""
    machine = platform.machine()
    if machine in ("aarch64", "armv7l", "armv8l"):
        return "arm64" if _POINTER_BYTES == 8 else "armv7"
    return {"x86_64": "x86-64"}.get(machine, machine)


def host_os() -> str:
    return "android" if hasattr(sys, "getandroidapilevel") else "linux"


def describe_local() -> Description:
    survey = subprocess.run(["sh", "-c", SURVEY], capture_output=True, text=True, check=False)
    return replace(parse_survey("local", survey.stdout), architecture=host_architecture())


def open_local(manifest: Manifest) -> Agent:
    _require_native(manifest)
    return Agent("local", [str(agent_file(manifest, runs_here=True))], _POINTER_BYTES)


def _require_native(manifest: Manifest) -> None:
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
    def __init__(self, manifest: Manifest) -> None:
        _require_native(manifest)
        runtime, kernels = map(manifest.shared_library, ("libemll.so", "libemll_kernels.so"))
        require_whole(runtime, manifest.architecture)  # which checks the kernels in turn
        self.kernels: bytes | None = os.fsencode(_unique_name(kernels))
        try:
            self._library = ctypes.CDLL(_unique_name(runtime))
            self._library.emll_last_error.restype = c_char_p
        except (OSError, AttributeError) as error:
            raise PackError(f"cannot load the pack {manifest.folder}: {error}") from None

    def call(self, function: str, *arguments: Argument) -> None:
        try:
            status = getattr(self._library, function)(*map(_pointer, arguments))
        except AttributeError:
            raise UnsupportedError(
                f"this pack is too old to have {function}: build it again"
            ) from None
        if status and not function.startswith(("emll_destroy", "emll_free")):  # which are void
            raise failure(status, self._library.emll_last_error())

    def close(self) -> None:
        pass


def _pointer(argument: Argument) -> object:
    if isinstance(argument, int):
        return c_void_p(argument)
    if not isinstance(argument, Descriptor):
        return byref(argument)
    for offset, array, _ in argument.links:
        c_void_p.from_buffer(argument.struct, offset).value = array.ctypes.data
    for offset, inner in argument.nested:
        _pointer(inner)
        c_void_p.from_buffer(argument.struct, offset).value = ctypes.addressof(inner.struct)
    return byref(argument.struct)


def _unique_name(library: Path) -> str:
    """dlopen knows a library by its name, so a rebuilt one needs another spelling of its path."""
    files, inode = _loaded_files.setdefault(library, []), library.stat().st_ino
    if inode not in files:
        files.append(inode)
    return f"{library.parent}/{'./' * files.index(inode)}{library.name}"
