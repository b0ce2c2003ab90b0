"""Tunes a list of layers or a model on each kind of core that a place has, or on its GPU."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count, product, takewhile
from pathlib import Path
from typing import Any, Protocol, TypeVar

from emll_tvm.compiler.devices import recipe_for, recipes_for, unit_recipes
from emll_tvm.errors import UnsupportedError
from emll_tvm.places.description import Cluster, Description
from emll_tvm.places.names import describe, is_modelled
from emll_tvm.spec.limits import MAX_THREADS
from emll_tvm.spec.logs import Log, choices_in, shipped_logs
from emll_tvm.spec.recipes import Recipe
from emll_tvm.spec.records import AnyPlan, Plan, Record, Testbed
from emll_tvm.spec.workloads import Workload, without_threads
from emll_tvm.tools.bench.job import Job
from emll_tvm.tools.bench.stopwatch import (
    open_gpu,
    require_clock,
    require_real_device,
    require_timeable,
)
from emll_tvm.tools.tune.layer import LayerResult, LayerTuner
from emll_tvm.tools.tune.model import ModelResult, ModelTuner
from emll_tvm.tools.tune.model_trials import GivenModel, ModelTrials
from emll_tvm.tools.tune.trial_packs import TrialPacks
from emll_tvm.tools.tune.trials import Trials

_Kind = TypeVar("_Kind")


class Watcher(Protocol):
    def progress(self, subject: str, trials: int, wanted: int, speedup: float) -> None: ...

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
    own_recipes: Sequence[Recipe] = ()

    def on_cores(self, workloads: Sequence[Workload], cluster: str) -> Iterator[LayerResult]:
        for workload in workloads:
            require_timeable(self.place, workload)
        device = describe(self.place)
        kinds = self._kinds_of_core(device)
        names = chosen_kinds(device, list(kinds), cluster)
        recipes = recipes_for([*kinds, *self.units_of(device)], self.own_recipes)
        with Log(self.log) as log, TrialPacks(recipes, device.os) as packs:
            for name, run in product(names, _runs_of_rows(workloads)):
                cpus = max(kinds[name], key=lambda c: min(len(c.cpus), run[0].threads))
                threads = min(run[0].threads, len(cpus.cpus) or MAX_THREADS)
                layers = [layer._replace(threads=threads) for layer in run]
                if layers != run:
                    self.watcher.warn(f"{name} has too few cores for {run[0]}: tuning {layers[0]}")
                core = Testbed(name, cpus.part, cpus.max_khz, is_modelled(self.place))
                tune = partial(self._tune, core, cpus if cpus.cpus else None, packs, log)
                yield from self._tune_run(layers, tune)

    def _tune_run(
        self, layers: list[Workload], tune: Callable[..., Iterator[LayerResult]]
    ) -> Iterator[LayerResult]:
        """Of layers with neighbouring M, only one in each doubling is searched. The others try the
        winners on either side, and keep the untuned plan if neither helps."""
        searched = [layers[-1]]
        for layer in reversed(layers):
            searched += [layer] if 2 * layer.m <= searched[-1].m else []
        winners: dict[int, Plan] = {}
        for layer in reversed(searched):
            for result in tune(layer, self.trials):
                if isinstance(result.choice.plan, Plan):
                    winners[layer.m] = result.choice.plan
                yield result
        for layer in (layer for layer in layers if layer not in searched):
            near = {m: plan for m, plan in winners.items() if layer.m / 2 < m < 2 * layer.m}
            if near:
                yield from tune(layer, 0, [_for_rows(plan, m, layer.m) for m, plan in near.items()])

    def on_model(self, model: GivenModel, cluster: str) -> Iterator[LayerResult | ModelResult]:
        require_clock(self.place)
        device = describe(self.place)
        kinds = self._kinds_of_core(device)
        names = chosen_kinds(device, list(kinds), cluster)
        recipes = recipes_for([*kinds, *self.units_of(device)], self.own_recipes)
        with TrialPacks(recipes, device.os) as packs:
            for name in names:
                cpus = kinds[name][0]
                core = Testbed(name, cpus.part, cpus.max_khz, is_modelled(self.place))
                where = self.place, cpus if cpus.cpus else None, core
                trials = ModelTrials(model, recipes, packs, *where)
                progress = partial(self._model_progress, name)
                with Log(self.log) as log:
                    yield from ModelTuner(trials, core, log).tune(self.trials, progress)

    def _model_progress(self, core: str, subject: str, done: int, speedup: float) -> None:
        self.watcher.progress(f"{subject} on {core}", done, self.trials, speedup)

    def on_gpu(self, workloads: Sequence[Workload]) -> Iterator[LayerResult]:
        """The calls to its driver come from the fastest cluster."""
        require_real_device(self.place)
        device, layers = describe(self.place), without_threads(workloads)
        recipes = recipes_for(list(self._kinds_of_core(device)), self.own_recipes)
        for unsuited in (layer for layer in layers if not layer.suits_gpu):
            self.watcher.warn(f"Skipped {unsuited}: the GPU multiplies only 8-bit matrices")
        if not (layers := [layer for layer in layers if layer.suits_gpu]):
            return
        cluster = device.clusters[0] if device.clusters else None
        with Log(self.log) as log, TrialPacks(recipes, device.os, gpu=True) as packs:
            with open_gpu(packs.build(layers[0], Testbed.of_gpu("")), self.place, cluster) as watch:
                gpu = Testbed.of_gpu(watch.gpu or "")
            for layer in layers:
                yield from self._tune(gpu, cluster, packs, log, layer, self.trials)

    def recipe_names(self) -> list[str]:
        device = describe(self.place)
        return [*self._kinds_of_core(device), *self.units_of(device)]

    def units_of(self, device: Description) -> list[str]:
        """The recipes of its matrix unit."""
        if device.clusters or not self.core:
            return unit_recipes(device, self.own_recipes)
        named = recipes_for([self.core.lower()], self.own_recipes)
        return [recipe.name for recipe in named if recipe.is_for_unit]

    @cached_property
    def _shipped(self) -> list[Record]:
        return [record for record, _ in choices_in(shipped_logs())]

    def _earlier(self, layer: Workload, core: Testbed, log: Log) -> list[AnyPlan]:
        """The plans that were chosen before, for this layer and this kind of core."""
        return [
            each.plan
            for each in (*self._shipped, *log.records_of(layer))
            if each.plan and each.outcome == "chosen" and not each.layer
            if (each.workload, each.core.recipe, each.core.gpu) == (layer, core.recipe, core.gpu)
        ]

    def _tune(
        self,
        core: Testbed,
        cpus: Cluster | None,
        packs: TrialPacks,
        log: Log,
        layer: Workload,
        wanted: int,
        borrowed: Sequence[Plan] = (),
    ) -> Iterator[LayerResult]:
        """Gives the layer's choice, unless it is skipped."""
        title = f"{layer} on {core.gpu or core.recipe}"
        rivals = [*self._earlier(layer, core, log), *borrowed]

        def trials() -> Trials:
            return Trials(Job(layer), self.place, cpus, core, self.watcher.warn)

        def progress(done: int, speedup: float) -> None:
            self.watcher.progress(title, done, wanted, speedup)

        try:
            yield LayerTuner(layer, core, packs, log).tune(trials, wanted, rivals, progress)
        except UnsupportedError as reason:
            self.watcher.warn(f"Skipped {title}: {reason}")

    def _kinds_of_core(self, device: Description) -> dict[str, list[Cluster]]:
        """The clusters of each recipe, fastest first. All cores of one recipe share their plans."""
        if named := named_core(device, self.core, self.own_recipes):
            return {named[0].name: [named[1]]}
        kinds: dict[str, list[Cluster]] = {}
        for cluster in device.clusters:
            kinds.setdefault(recipe_for(device, cluster, self.own_recipes).name, []).append(cluster)
        return kinds


def named_core(
    device: Description, core: str | None, given: Sequence[Recipe] = ()
) -> tuple[Recipe, Cluster] | None:
    """What --device says of a place that cannot describe its cores. None if the place can."""
    if device.clusters:
        if core:
            raise ValueError(f"{device.name} says what cores it has: leave --device out")
        return None
    recipes = recipes_for([core := core.lower()], given) if core else []
    recipes = [recipe for recipe in recipes if not recipe.is_for_unit]
    if len(recipes) != 1:
        raise ValueError(
            f"{device.name} cannot say what cores it has: name one, as in --device cortex-a55"
        )
    cores = recipes[0].cores
    parts = cores.get(core or "") or [part for parts in cores.values() for part in parts]
    return recipes[0], Cluster((), parts[0] if parts else 0, 0)


def chosen_kinds(device: Description, kinds: list[_Kind], cluster: str) -> list[_Kind]:
    """`kinds` has the fastest first."""
    if cluster == "little":
        device.require_little_cores()
    return {"all": kinds, "big": kinds[:1], "little": kinds[-1:]}[cluster]


def _runs_of_rows(workloads: Sequence[Workload]) -> list[list[Workload]]:
    """Joins the layers that differ only in M, where they follow each other without a gap."""
    listed, runs = dict.fromkeys(workloads), []
    for first in (layer for layer in listed if layer._replace(m=layer.m - 1) not in listed):
        following = (first._replace(m=m) for m in count(first.m))
        runs.append([*takewhile(listed.__contains__, following)])
    return runs


def _for_rows(plan: Plan, tuned_for: int, m: int) -> Plan:
    """A block that held all the rows still does."""
    side = "block_columns" if plan.transposed else "block_rows"
    changes: dict[str, Any] = {side: m} if getattr(plan, side) >= tuned_for else {}
    return replace(plan, **changes)
