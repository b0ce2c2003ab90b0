"""Opens or describes a place, given its name: "local", "qemu:max", "ssh://HOST" and so on."""

from emll_tvm.errors import PlaceError
from emll_tvm.places.adb import adb_shell
from emll_tvm.places.addresses import parse_address
from emll_tvm.places.agent import Agent
from emll_tvm.places.description import Description
from emll_tvm.places.local import Local, describe_local, host_architecture, host_os, open_local
from emll_tvm.places.modelled import describe_model, models_at_once, open_model
from emll_tvm.places.place import Place
from emll_tvm.places.qemu import open_qemu, qemu_with_sme2
from emll_tvm.places.rpc import RpcAgent, describe_rpc, free_devices
from emll_tvm.places.shell import PushedAgent
from emll_tvm.places.ssh import ssh_shell
from emll_tvm.processes import require_posix
from emll_tvm.spec.cores import MATRIX_FEATURE
from emll_tvm.spec.manifest import ListedVariant, Manifest
from emll_tvm.spec.models import ListedRoute


def open_place(manifest: Manifest, name: str, gpu: bool = False) -> Place:
    """`gpu` asks for a place that can load the device's OpenCL driver."""
    return Local(manifest) if _split(name) == ("local", "") else open_agent(manifest, name, gpu)


def open_agent(manifest: Manifest, name: str, gpu: bool = False) -> Agent:
    """An agent is another process, so a kernel that crashes or hangs only raises PlaceError."""
    if gpu and is_emulated(name):
        raise PlaceError(f"{name} is an emulator, which has no GPU: use a phone or a board")
    match _split(name):
        case "local", "":
            return open_local(manifest, gpu)
        case "model", core:
            return open_model(manifest, core)
        case "qemu", cpu:
            return open_qemu(manifest, cpu.lower() or "max")
        case "adb", serial:
            return PushedAgent(adb_shell(serial), manifest, gpu)
        case "ssh", detail:
            return PushedAgent(ssh_shell(parse_address("ssh", detail)), manifest, gpu)
        case "rpc" | "tracker" as kind, detail:
            return RpcAgent(parse_address(kind, detail), manifest)
    raise _unknown(name)


def describe(name: str) -> Description:
    """For TVM RPC, which cannot tell them, the architecture, features and clusters are empty."""
    match _split(name):
        case "local", "":
            return describe_local()
        case "model", core:
            return describe_model(core)
        case "qemu", _:
            raise ValueError(f"{name} is an emulator, with no cores of its own to describe")
        case "adb", serial:
            return adb_shell(serial).describe()
        case "ssh", detail:
            return ssh_shell(parse_address("ssh", detail)).describe()
        case "rpc" | "tracker" as kind, detail:
            return describe_rpc(parse_address(kind, detail))
    raise _unknown(name)


def places_at(name: str) -> int:
    """How many places of this name can be open at once, each on a device of its own."""
    match _split(name):
        case "model", _:
            return models_at_once()
        case "tracker", detail:
            return max(1, free_devices(parse_address("tracker", detail)))
    return 1


def is_modelled(name: str) -> bool:
    return _split(name)[0] == "model"


def is_emulated(name: str) -> bool:
    return _split(name)[0] in ("qemu", "model")


def default_place(manifest: Manifest) -> str:
    runs_here = (manifest.architecture, manifest.os) == (host_architecture(), host_os())
    if runs_here:
        return "local"
    users: list[ListedVariant | ListedRoute] = [
        *manifest.variants,
        *(manifest.model.routes if manifest.model else ()),
    ]
    has_unit = any(MATRIX_FEATURE in each.features for each in users)
    return "qemu:c1-ultra" if has_unit and qemu_with_sme2() else "qemu:max"


def _split(name: str) -> tuple[str, str]:
    require_posix()
    kind, _, detail = name.strip().partition(":")
    return kind.lower(), detail


def _unknown(name: str) -> ValueError:
    return ValueError(
        f"on is {name!r}; the places are local, qemu:CPU, model:CORE, adb[:SERIAL], ssh://HOST, "
        "rpc://HOST:PORT and tracker://HOST:PORT/KEY"
    )
