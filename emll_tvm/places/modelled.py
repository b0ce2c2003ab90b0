"""The cycle model: the pack's agent under qemu, with the plugin that times it."""

import os
import sys
import threading
from importlib.util import find_spec
from typing import TYPE_CHECKING

from emll_tvm.errors import PackError, PlaceError
from emll_tvm.places.agent import Agent, agent_file
from emll_tvm.places.description import Cluster, Description
from emll_tvm.spec.manifest import Manifest

if TYPE_CHECKING:
    from emll_tvm.places.cycle_model.cores import ModelledCore
    from emll_tvm.places.cycle_model.emulator import Emulator

_FEATURES = {"fp16": "asimdhp", "dotprod": "asimddp", "i8mm": "i8mm"}


def modelled_cores() -> "dict[str, ModelledCore]":
    if not find_spec("emll_tvm.places.cycle_model"):
        raise PlaceError("the loader in a pack has no cycle model: install emll-tvm to use model:")
    from emll_tvm.places.cycle_model.cores import CORES

    return {f"cortex-{name}": core for name, core in CORES.items()}


def core_name(text: str) -> str:
    """In full, from what follows "model:"."""
    name = f"cortex-{text.strip().lower().removeprefix('cortex-')}"
    if name not in (cores := modelled_cores()):
        raise ValueError(f"the cycle model has no core {text!r}; it has {', '.join(cores)}")
    return name


def describe_model(core: str) -> Description:
    """Its clock is nominal: the cycle model counts cycles."""
    name = core_name(core)
    model = modelled_cores()[name]
    features = tuple(name for name, word in _FEATURES.items() if word in model.features.split())
    cluster = Cluster((0,), model.part, model.nominal_mhz * 1000)
    return Description(f"model:{name}", "arm64", "linux", features, (cluster,))


def models_at_once() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1


def open_model(manifest: Manifest, core: str) -> Agent:
    name = core_name(core)
    if manifest.architecture != "arm64":
        raise PackError(
            f"{manifest.folder} is for {manifest.architecture}, and the cycle model runs only arm64"
        )
    agent = agent_file(manifest, runs_here=True)
    from emll_tvm.places.cycle_model.emulator import Emulator

    emulator = Emulator(name.removeprefix("cortex-"))
    try:
        return _ModelAgent(f"model:{name}", emulator, str(agent))
    except OSError:  # so it never started
        emulator.close()
        raise


class _ModelAgent(Agent):
    def __init__(self, place: str, emulator: "Emulator", agent: str) -> None:
        self._emulator, self._problem = emulator, ""
        self._server = threading.Thread(target=self._serve, daemon=True)
        super().__init__(place, [*emulator.command, agent], pass_fds=emulator.descriptors)

    def _start(self) -> None:
        self._server.start()
        super()._start()

    def _serve(self) -> None:
        try:
            self._emulator.serve()
        except (ValueError, OSError) as error:  # the plugin then ends qemu
            self._problem = str(error)

    def _failure(self, status: int, errors: str) -> PlaceError:
        self._server.join()
        if "plugin" in errors:
            return PlaceError(
                "the cycle model needs a qemu-aarch64 from 6.0 to 11.0 that can load plugins, "
                f"which a static one cannot; this one says: {errors.strip().splitlines()[0]}"
            )
        return super()._failure(status, self._problem or errors)
