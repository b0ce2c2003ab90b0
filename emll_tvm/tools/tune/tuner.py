"""Tunes a list of layers on each kind of core that a place has, or on its GPU."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from emll_tvm.compiler.devices import recipe_for, recipes_for
from emll_tvm.errors import UnsupportedError
from emll_tvm.places.description import Cluster, Description
from emll_tvm.places.names import describe, is_modelled
from emll_tvm.spec.logs import Log, choices_in, shipped_logs
from emll_tvm.spec.records import Choice, Record, Testbed
from emll_tvm.spec.workloads import Workload, without_threads
from emll_tvm.tools.bench.job import Job
from emll_tvm.tools.bench.stopwatch import (
    open_gpu,
    require_clock,
    require_real_device,
    require_timeable,
)
from emll_tvm.tools.tune.layer import LayerTuner
from emll_tvm.tools.tune.trial_packs import TrialPacks
from emll_tvm.tools.tune.trials import Trials


class Watcher(Protocol):
    def progress(self, layer: str, trials: int, speedup: float) -> None: ...

    def warn(self, message: str) -> None: ...


def tune(
    place: str,
    workloads: Sequence[Workload],
    log_path: Path,
    trials: int,
    watcher: Watcher,
    cluster: str = "all",
    core: str | None = None,
) -> Iterator[Record]:
    """Gives each choice as it is made. Trials that the log already holds count towards `trials`.

    `core` names the core, as in "cortex-a55", for a place that cannot tell which it has.
    """
    require_clock(place)
    for workload in workloads:
        require_timeable(place, workload)
    device = describe(place)
    if cluster == "little":
        device.require_little_cores()
    kinds = _kinds_of_core(device, core)
    recipes = recipes_for(list(kinds))
    names = {"all": list(kinds), "big": list(kinds)[:1], "little": list(kinds)[-1:]}[cluster]
    with Log(log_path) as log, TrialPacks(recipes, device.os) as packs:
        run = _Run(place, packs, log, choices_in([*shipped_logs(), log_path]), trials, watcher)
        for name in names:
            for wanted in workloads:
                cpus = max(kinds[name], key=lambda c: min(len(c.cpus), wanted.threads))
                workload = wanted
                if 0 < len(cpus.cpus) < wanted.threads:
                    workload = wanted._replace(threads=len(cpus.cpus))
                    watcher.warn(f"{name} has too few cores for {wanted}: tuning {workload}")
                tuned = Testbed(name, cpus.part, cpus.max_khz, is_modelled(place))
                yield from run.tune(workload, tuned, cpus if cpus.cpus else None)


def tune_gpu(
    place: str,
    workloads: Sequence[Workload],
    log_path: Path,
    trials: int,
    watcher: Watcher,
    core: str | None = None,
) -> Iterator[Record]:
    """Like `tune`, for the GPU. The calls to its driver come from the fastest cluster."""
    require_clock(place)
    require_real_device(place)
    device = describe(place)
    recipes = recipes_for(list(_kinds_of_core(device, core)))
    layers = []
    for workload in without_threads(workloads):
        if workload.suits_gpu:
            layers.append(workload)
        else:
            watcher.warn(f"Skipped {workload}: the GPU multiplies only 8-bit matrices")
    if not layers:
        return
    cluster = device.clusters[0] if device.clusters else None
    with Log(log_path) as log, TrialPacks(recipes, device.os, gpu=True) as packs:
        with open_gpu(packs.build(layers[0], Testbed.of_gpu("")), place, cluster) as watch:
            gpu = Testbed.of_gpu(watch.gpu or "")
        run = _Run(place, packs, log, choices_in([*shipped_logs(), log_path]), trials, watcher)
        for workload in layers:
            yield from run.tune(workload, gpu, cluster)


@dataclass(frozen=True)
class _Run:
    place: str
    packs: TrialPacks
    log: Log
    earlier: list[Choice]
    trials: int
    watcher: Watcher

    def tune(self, workload: Workload, core: Testbed, cluster: Cluster | None) -> Iterator[Record]:
        """Gives the layer's choice, unless it is skipped."""
        layer, key = f"{workload} on {core.gpu or core.recipe}", (workload, core.recipe, core.gpu)
        rivals = [
            record.plan
            for record, _ in self.earlier
            if record.plan and (record.workload, record.core.recipe, record.core.gpu) == key
        ]
        runs = Trials(Job(workload), self.place, cluster, core, self.watcher.warn)
        try:
            yield LayerTuner(workload, core, self.packs, self.log).tune(
                runs, self.trials, rivals, partial(self.watcher.progress, layer)
            )
        except UnsupportedError as reason:
            self.watcher.warn(f"Skipped {layer}: {reason}")


def _kinds_of_core(device: Description, core: str | None) -> dict[str, list[Cluster]]:
    """The clusters of each recipe, fastest first. All cores of one recipe share their plans."""
    if device.clusters and core:
        raise ValueError(f"{device.name} says what cores it has: leave --device out")
    kinds: dict[str, list[Cluster]] = {}
    for cluster in device.clusters:
        kinds.setdefault(recipe_for(device, cluster).name, []).append(cluster)
    if kinds:
        return kinds
    recipes = recipes_for([core.lower()]) if core else []
    if len(recipes) != 1:
        raise ValueError(
            f"{device.name} cannot say what cores it has: name one, as in --device cortex-a55"
        )
    parts = [part for parts in recipes[0].cores.values() for part in parts]
    return {recipes[0].name: [Cluster((), parts[0] if parts else 0, 0)]}
