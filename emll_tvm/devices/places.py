"""From the name of a place to the place."""

from emll_tvm.api.manifest import Manifest
from emll_tvm.devices.agent import Agent
from emll_tvm.devices.description import Description
from emll_tvm.devices.local import Local, describe_local, host_architecture, host_os, open_local
from emll_tvm.devices.model import describe_model, models_at_once, open_model
from emll_tvm.devices.place import Place
from emll_tvm.devices.qemu import open_qemu


def open_place(manifest: Manifest, name: str) -> Place:
    return Local(manifest) if _split(name) == ("local", "") else open_agent(manifest, name)


def open_agent(manifest: Manifest, name: str) -> Agent:
    """Never in this process, so a kernel that crashes or hangs costs only a PlaceError."""
    match _split(name):
        case "local", "":
            return open_local(manifest)
        case "model", core:
            return open_model(manifest, core)
        case "qemu", cpu:
            return open_qemu(manifest, cpu.lower() or "max")
    raise _unknown(name)


def describe(name: str) -> Description:
    match _split(name):
        case "local", "":
            return describe_local()
        case "model", core:
            return describe_model(core)
        case "qemu", _:
            raise ValueError(f"{name} is an emulator, with no cores of its own to describe")
    raise _unknown(name)


def places_at(name: str) -> int:
    """How many places of this name can be open at once, each on a device of its own."""
    return models_at_once() if _split(name)[0] == "model" else 1


def default_place(manifest: Manifest) -> str:
    runs_here = (manifest.architecture, manifest.os) == (host_architecture(), host_os())
    return "local" if runs_here else "qemu:max"


def _split(name: str) -> tuple[str, str]:
    kind, _, detail = name.strip().partition(":")
    return kind.lower(), detail


def _unknown(name: str) -> ValueError:
    return ValueError(f"on is {name!r}; the places are local, qemu:CPU and model:CORE")
