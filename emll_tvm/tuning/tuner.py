"""Tunes a list of layers on each kind of core that a place has."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

from emll_tvm.compiler.recipes import recipe_for, recipes_for
from emll_tvm.devices.description import Cluster, Description
from emll_tvm.devices.places import describe
from emll_tvm.errors import UnsupportedError
from emll_tvm.timing.job import Job
from emll_tvm.timing.stopwatch import is_modelled, require_clock, require_timeable
from emll_tvm.timing.workloads import Workload
from emll_tvm.tuning.layer import LayerTuner
from emll_tvm.tuning.logs import Log, choices_in, shipped_logs
from emll_tvm.tuning.records import Core, Record
from emll_tvm.tuning.trial_packs import TrialPacks
from emll_tvm.tuning.trials import Trials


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

    `core` names the device of a place that cannot say what it has.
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
        earlier = choices_in([*shipped_logs(), log_path])
        for name in names:
            for wanted in workloads:
                cpus = max(kinds[name], key=lambda c: min(len(c.cpus), wanted.threads))
                workload = wanted
                if 0 < len(cpus.cpus) < wanted.threads:
                    workload = wanted._replace(threads=len(cpus.cpus))
                    watcher.warn(f"{name} has too few cores for {wanted}: tuning {workload}")
                tuned = Core(name, cpus.part, cpus.max_khz, is_modelled(place))
                layer = f"{workload} on {name}"
                rivals = [
                    record.plan
                    for record, _ in earlier
                    if record.plan and (record.workload, record.core.recipe) == (workload, name)
                ]
                runs = Trials(
                    Job(workload), place, cpus if cpus.cpus else None, tuned, watcher.warn
                )
                try:
                    yield LayerTuner(workload, tuned, packs, log).tune(
                        runs, trials, rivals, partial(watcher.progress, layer)
                    )
                except UnsupportedError as reason:
                    watcher.warn(f"Skipped {layer}: {reason}")


def _kinds_of_core(device: Description, core: str | None) -> dict[str, list[Cluster]]:
    """By recipe, the fastest first. A pack holds one plan for all of a recipe's cores."""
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
