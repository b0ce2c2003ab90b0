"""Runs a whole model with other plans for some of its products, and times each in its place.

So a product meets its real epilogue, and the caches as the layer before it leaves them. One run
tries a plan for each of several products.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from emll_tvm.compiler.catalogue import Catalogue
from emll_tvm.errors import PlaceError
from emll_tvm.graph.compiling import plan_model
from emll_tvm.graph.planning.cores import Cores, LayerKey, usual_settings
from emll_tvm.graph.planning.route import RouteStep
from emll_tvm.places.description import Cluster
from emll_tvm.reference.samples import sample_inputs
from emll_tvm.spec.nests import TiledProduct
from emll_tvm.spec.recipes import Recipe
from emll_tvm.spec.records import Choice, Record, StepPlan, Testbed
from emll_tvm.tools.bench.models import ModelTimes, run_timed
from emll_tvm.tools.tune.step_space import StepSpace
from emll_tvm.tools.tune.trial_packs import TrialPacks

Plans = Mapping[LayerKey, StepPlan]


class GivenModel(NamedTuple):
    """As `compile` takes it."""

    file: Path
    shapes: Mapping[str, str]
    weights: str | None


class RunTimes(NamedTuple):
    total: float
    layers: dict[LayerKey, float]  # of all the products with each key


class ModelTrials:
    """On one kind of core, with the route that all the `recipes` of the device can run."""

    def __init__(
        self,
        model: GivenModel,
        recipes: list[Recipe],
        packs: TrialPacks,
        place: str,
        cpus: Cluster | None,
        core: Testbed,
    ) -> None:
        self._recipes, self._packs, self._core = recipes, packs, core
        self._place, self._cpus = place, cpus
        self._catalogue = Catalogue(recipes, operators=[])
        listed, routes, self._writer = plan_model(
            *model, Cores(recipes, []), self._catalogue, packs.pack, lambda *_: None
        )
        used = 0 if recipes[-1].is_for_unit else -1
        self._route, self._listed = routes[used], replace(listed, routes=[listed.routes[used]])
        self._inputs = sample_inputs(listed.inputs, listed.samples[-1])
        (recipe,) = (each for each in recipes if each.name == core.recipe)
        self._keys = [*map(_key_of, self._route.steps)]
        self.spaces: dict[LayerKey, StepSpace] = {}
        for key, step in zip(self._keys, self._route.steps, strict=True):
            tiled = step.work[recipes.index(recipe)]
            if key and isinstance(tiled, TiledProduct):
                settings = usual_settings(recipe, tiled.path) or tiled.settings
                self.spaces[key] = StepSpace(tiled, settings)
        untuned = self._run({})
        self._outputs, self.untuned = untuned.outputs, self._by_key(untuned)

    def time_untuned(self) -> RunTimes:
        """The cycle model has no noise, and does not slow down."""
        if not self._core.modelled:
            self.untuned = self._by_key(self._run({}))
        return self.untuned

    def attempt(self, plans: Plans) -> RunTimes | str:
        """Gives the times, or else the outcome of a failed trial."""
        steps = self._steps(plans)
        if not self._packs.compile(
            self._writer.kernel_for(work, self._route) for step in steps for work in step.all_work
        ):
            return "uncompilable"
        try:
            times = self._run(plans)
        except PlaceError:
            self._run({})  # raises if the plans were not to blame
            return "crashed"
        same = all(x.tobytes() == times.outputs[n].tobytes() for n, x in self._outputs.items())
        return self._by_key(times) if same else "wrong"

    def _steps(self, plans: Plans) -> list[RouteStep]:
        records = (
            Record(key.workload, self._core, "chosen", plan, layer=key.layer)
            for key, plan in plans.items()
        )
        cores = Cores(self._recipes, [Choice(record, "trial") for record in records])
        return [
            replace(step, work=cores.suited(tiled))
            if isinstance(tiled := step.work[0], TiledProduct)
            else step
            for step in self._route.steps
        ]

    def _run(self, plans: Plans) -> ModelTimes:
        route = replace(self._route, steps=self._steps(plans))
        ports = [*self._listed.inputs, *self._listed.outputs]
        self._catalogue.model = self._writer.program([route], ports)
        manifest = self._packs.build_model(self._catalogue, self._listed)
        return run_timed(manifest, self._place, self._cpus, self._inputs)

    def _by_key(self, times: ModelTimes) -> RunTimes:
        layers = defaultdict[LayerKey, float](float)
        for key, (_, time) in zip(self._keys, times.layers, strict=True):
            if key:
                layers[key] += time
        return RunTimes(times.total, layers)


def _key_of(step: RouteStep) -> LayerKey | None:
    return LayerKey.of(tiled) if isinstance(tiled := step.work[0], TiledProduct) else None
