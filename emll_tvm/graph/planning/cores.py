"""What the cores of a pack offer a model: sets of instructions, and each core's settings."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from emll_tvm.graph.planning.tiling import planned
from emll_tvm.spec.limits import MAX_ROWS
from emll_tvm.spec.nests import TiledProduct
from emll_tvm.spec.paths import DEPTHWISE, PATHS, KernelPath
from emll_tvm.spec.recipes import Recipe
from emll_tvm.spec.records import Choice, Plan
from emll_tvm.spec.settings import Settings
from emll_tvm.spec.sizes import highest, product


class Cores:
    """`recipes` are in the order of the kernel table: the smallest core comes last."""

    def __init__(self, recipes: Sequence[Recipe], choices: Iterable[Choice]) -> None:
        self._recipes = recipes
        self._tuned = {
            (record.core.recipe, record.plan.path, *record.workload[1:4]): Choice(record, origin)
            for record, origin in choices
            if isinstance(record.plan, Plan) and not record.plan.transposed
        }
        self.used: list[Choice] = []

    @property
    def feature_sets(self) -> list[tuple[str, ...]]:
        """The fewest features first. All the cores have those."""
        return sorted({recipe.features for recipe in self._recipes}, key=len)

    def paths_for(self, features: tuple[str, ...]) -> dict[str, KernelPath]:
        """The fastest, by the kind of product. x86-64 only emulates sums in float16."""
        offered = {name for recipe in self._recipes for name in recipe.settings}
        return {
            path.product.name: path
            for path in PATHS.values()
            if path.recipe_key in offered
            and not path.direct
            and set(path.features) <= set(features)
            if path.product.sums != "float16" or path.multiply
        }

    def suited(self, tiled: TiledProduct) -> list[TiledProduct]:
        """For each recipe, and then for an unknown core."""
        own = [self._settings(recipe, tiled) for recipe in self._recipes]
        usual = next(filter(None, own))
        tallest = min(settings.rows for settings in own if settings)
        return [planned(tiled, self._recipes[-1], each or usual, tallest) for each in (*own, usual)]

    def _settings(self, recipe: Recipe, tiled: TiledProduct) -> Settings | None:
        path = tiled.path
        if path.reader == DEPTHWISE:
            return Settings(MAX_ROWS // (2 if path.architecture == "armv7" else 1), unroll=1)
        if not (settings := recipe.settings.get(path.recipe_key)):
            return None
        k = product(each.extent for each in (*tiled.taps, tiled.step)) * path.k_per_step
        shape = highest(tiled.row.extent), highest(tiled.column.extent), highest(k)
        if choice := self._tuned.get((recipe.name, path.recipe_key, *shape)):
            self.used += [choice] * (choice not in self.used)
            assert isinstance(choice.record.plan, Plan)
            return choice.record.plan.settings
        if path.columns < PATHS[path.name].columns:  # which leaves registers for more rows
            with suppress(ValueError):
                (taller := replace(settings, rows=MAX_ROWS)).validate(path)
                return taller
        return settings
