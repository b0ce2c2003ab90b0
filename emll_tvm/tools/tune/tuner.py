"""Tunes a list of layers on each kind of core that a place has, or on its GPU."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Protocol

from emll_tvm.compiler.devices import recipe_for, recipes_for
from emll_tvm.errors import UnsupportedError
from emll_tvm.places.description import Cluster, Description
from emll_tvm.places.names import describe, is_modelled
from emll_tvm.spec.limits import MAX_THREADS
from emll_tvm.spec.logs import Log, choices_in, shipped_logs
from emll_tvm.spec.records import Choice, Record, Testbed
from emll_tvm.spec.workloads import Workload, without_threads
from emll_tvm.tools.bench.job import Job
from emll_tvm.tools.bench.stopwatch import open_gpu, require_real_device, require_timeable
from emll_tvm.tools.tune.layer import LayerTuner
from emll_tvm.tools.tune.trial_packs import TrialPacks
from emll_tvm.tools.tune.trials import Trials


class Watcher(Protocol):
    def progress(self, layer: str, trials: int, speedup: float) -> None: ...

    def warn(self, message: str) -> None: ...


@dataclass(frozen=True)
class Tuner:
    """Its methods give each choice as it is made.

    `core` names the core, as in "cortex-a55", for a place that cannot tell which it has.
    """

    place: str
    core: str | None
    log: Path
    trials: int  # for each layer, counting those that the log already holds
    watcher: Watcher

    def on_cores(self, workloads: Sequence[Workload], cluster: str) -> Iterator[Record]:
        for workload in workloads:
            require_timeable(self.place, workload)
        device = describe(self.place)
        if cluster == "little":
            device.require_little_cores()
        kinds = _kinds_of_core(device, self.core)
        names = {"all": list(kinds), "big": list(kinds)[:1], "little": list(kinds)[-1:]}[cluster]
        with Log(self.log) as log, TrialPacks(recipes_for(list(kinds)), device.os) as packs:
            for name, wanted in product(names, workloads):
                cpus = max(kinds[name], key=lambda c: min(len(c.cpus), wanted.threads))
                layer = wanted._replace(threads=min(wanted.threads, len(cpus.cpus) or MAX_THREADS))
                if layer != wanted:
                    self.watcher.warn(f"{name} has too few cores for {wanted}: tuning {layer}")
                core = Testbed(name, cpus.part, cpus.max_khz, is_modelled(self.place))
                yield from self._tune(layer, core, cpus if cpus.cpus else None, packs, log)

    def on_gpu(self, workloads: Sequence[Workload]) -> Iterator[Record]:
        """The calls to its driver come from the fastest cluster."""
        require_real_device(self.place)
        device, layers = describe(self.place), without_threads(workloads)
        recipes = recipes_for(list(_kinds_of_core(device, self.core)))
        for unsuited in (layer for layer in layers if not layer.suits_gpu):
            self.watcher.warn(f"Skipped {unsuited}: the GPU multiplies only 8-bit matrices")
        if not (layers := [layer for layer in layers if layer.suits_gpu]):
            return
        cluster = device.clusters[0] if device.clusters else None
        with Log(self.log) as log, TrialPacks(recipes, device.os, gpu=True) as packs:
            with open_gpu(packs.build(layers[0], Testbed.of_gpu("")), self.place, cluster) as watch:
                gpu = Testbed.of_gpu(watch.gpu or "")
            for layer in layers:
                yield from self._tune(layer, gpu, cluster, packs, log)

    @cached_property
    def _earlier(self) -> list[Choice]:
        return choices_in([*shipped_logs(), self.log])

    def _tune(
        self, layer: Workload, core: Testbed, cpus: Cluster | None, packs: TrialPacks, log: Log
    ) -> Iterator[Record]:
        """Gives the layer's choice, unless it is skipped."""
        title, key = f"{layer} on {core.gpu or core.recipe}", (layer, core.recipe, core.gpu)
        same = (r for r, _ in self._earlier if (r.workload, r.core.recipe, r.core.gpu) == key)
        rivals = [record.plan for record in same if record.plan]
        trials = Trials(Job(layer), self.place, cpus, core, self.watcher.warn)
        progress = partial(self.watcher.progress, title)
        try:
            yield LayerTuner(layer, core, packs, log).tune(trials, self.trials, rivals, progress)
        except UnsupportedError as reason:
            self.watcher.warn(f"Skipped {title}: {reason}")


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
