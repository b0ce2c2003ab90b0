"""What the cores of a pack offer a model: sets of instructions, and each core's settings."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from emll_tvm.graph.planning.tiling import planned
from emll_tvm.spec.limits import MAX_ROWS
from emll_tvm.spec.nests import TiledProduct
from emll_tvm.spec.paths import DEPTHWISE, PATHS, KernelPath
from emll_tvm.spec.recipes import Recipe
from emll_tvm.spec.records import Choice, Plan, StepPlan
from emll_tvm.spec.settings import Settings
from emll_tvm.spec.sizes import highest, product
from emll_tvm.spec.workloads import Workload, typical_type


class LayerKey(NamedTuple):
    """How a log names a model's product. Those with the same key share their plan."""

    workload: Workload
    layer: str

    @staticmethod
    def of(tiled: TiledProduct) -> "LayerKey":
        path = tiled.path
        k = product(each.extent for each in (*tiled.taps, tiled.step)) * path.k_per_step
        shape = (max(highest(n), 1) for n in (tiled.row.extent, tiled.column.extent, k))
        repeats = {"batch": tiled.batch, "window": tiled.taps}
        words = [
            f"{name} {'x'.join(str(highest(each.extent)) for each in counters)}"
            for name, counters in repeats.items()
            if counters
        ]
        operations = (line.operation for line in tiled.epilogue.lines if line.operands)
        words += [" ".join(operations)]
        layer = ", ".join(filter(None, [path.name, *words]))
        return LayerKey(Workload(typical_type(path.product), *shape), layer)


class Cores:
    """`recipes` are in the order of the kernel table: of the cores, the smallest comes last."""

    def __init__(self, recipes: Sequence[Recipe], choices: Iterable[Choice]) -> None:
        self._recipes = recipes
        self._tuned: dict[tuple[object, ...], Choice] = {}
        for choice in choices:
            record, plan = choice.record, choice.record.plan
            if record.layer:
                self._tuned[record.core.recipe, record.workload, record.layer] = choice
            elif isinstance(plan, Plan) and not plan.transposed:
                self._tuned[record.core.recipe, plan.path, *record.workload[1:4]] = choice
        self.used: list[Choice] = []

    @property
    def feature_sets(self) -> list[tuple[str, ...]]:
        """The fewest features first. All the cores have those."""
        sets = (each for recipe in self._recipes for each in (recipe.needs, recipe.features))
        return sorted(dict.fromkeys(sets), key=len)

    def paths_for(self, features: tuple[str, ...]) -> dict[str, KernelPath]:
        """The fastest, by the kind of product. x86-64 only emulates sums in float16."""
        offered = {name for recipe in self._recipes for name in recipe.settings}
        return {
            path.product.name: path
            for path in PATHS.values()
            if path.recipe_key in offered
            and not (path.direct or path.beside)
            and set(path.features) <= set(features)
            if path.product.sums != "float16" or path.multiply
        }

    def matrix_paths(self, features: tuple[str, ...]) -> dict[KernelPath, int]:
        """Those of the matrix unit, each with the multiplies that repay using it."""
        return {
            PATHS[name]: settings.least_work
            for recipe in reversed(self._recipes)
            for name, settings in recipe.settings.items()
            if PATHS[name].beside and set(PATHS[name].features) <= set(features)
        }

    def suited(self, tiled: TiledProduct) -> list[TiledProduct]:
        """For each recipe, and then for an unknown core."""
        plans = [self._plan(recipe, tiled) for recipe in self._recipes]
        own = [
            plan.settings if plan else usual_settings(recipe, tiled.path)
            for recipe, plan in zip(self._recipes, plans, strict=True)
        ]
        usual = next(filter(None, own))
        tallest = min(settings.rows for settings in own if settings)
        blocks = next((plan for plan in reversed(plans) if isinstance(plan, StepPlan)), None)
        on_unit = bool(tiled.path.beside)
        smallest = [x for x in self._recipes if on_unit or not x.is_for_unit][-1]
        return [planned(tiled, smallest, x or usual, tallest, blocks) for x in (*own, usual)]

    def _plan(self, recipe: Recipe, tiled: TiledProduct) -> Plan | StepPlan | None:
        """That of this very layer, or else that of a plain one with its shape."""
        key, path = LayerKey.of(tiled), tiled.path
        choice = self._tuned.get((recipe.name, *key))
        choice = choice or self._tuned.get((recipe.name, path.recipe_key, *key.workload[1:4]))
        if not (choice and isinstance(plan := choice.record.plan, Plan | StepPlan)):
            return None
        try:
            plan.settings.validate(path)
        except ValueError as problem:
            raise ValueError(f"the plan for {key.workload} ({choice.origin}): {problem}") from None
        self.used += [choice] * (choice not in self.used)
        return plan


def usual_settings(recipe: Recipe, path: KernelPath) -> Settings | None:
    """None if the recipe's core lacks the path."""
    if path.reader == DEPTHWISE:
        return Settings(MAX_ROWS // (2 if path.architecture == "armv7" else 1), unroll=1)
    if not (settings := recipe.settings.get(path.recipe_key)):
        return None
    if path.columns < PATHS[path.name].columns:  # which leaves registers for more rows
        with suppress(ValueError):
            (taller := replace(settings, rows=MAX_ROWS)).validate(path)
            return taller
    return settings
