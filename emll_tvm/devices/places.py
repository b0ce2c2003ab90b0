"""From the name of a place to the place."""

from emll_tvm.api.manifest import Manifest
from emll_tvm.devices.local import Local, host_architecture, host_os
from emll_tvm.devices.place import Place
from emll_tvm.devices.qemu import open_qemu


def open_place(manifest: Manifest, name: str) -> Place:
    kind, _, detail = name.strip().partition(":")
    if kind.lower() == "local" and not detail:
        return Local(manifest)
    if kind.lower() == "qemu":
        return open_qemu(manifest, detail.lower() or "max")
    raise ValueError(f"on is {name!r}; the places are local and qemu:CPU")


def default_place(manifest: Manifest) -> str:
    runs_here = (manifest.architecture, manifest.os) == (host_architecture(), host_os())
    return "local" if runs_here else "qemu:max"
