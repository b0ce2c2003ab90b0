"""Reads the recipes in schedules/."""

import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from emll_tvm.errors import BuildError
from emll_tvm.spec.cores import FEATURES
from emll_tvm.spec.orders import order_of
from emll_tvm.spec.paths import PATHS
from emll_tvm.spec.settings import Settings

RECIPE_VERSION = 2  # which adds [orders]
MAX_BUDGET_KIB = 512  # the scratch that the runtime has for a block of weights


@dataclass(frozen=True)
class Recipe:
    name: str
    architecture: str
    features: tuple[str, ...]
    cores: dict[str, list[int]]  # each device that it serves, with the IDs that such cores report
    tile_kib: int
    weights_kib: int
    settings: dict[str, Settings]  # by the name of the path
    text: str
    peaks: dict[str, dict[str, float]]  # multiply-accumulates a cycle, by core and arithmetic
    little: tuple[str, ...]  # those of its cores that `cores="big"` avoids

    @property
    def in_order(self) -> bool:
        return any(settings.order != "plain" for settings in self.settings.values())


def parse_recipe(name: str, text: str, file: str | None = None) -> Recipe:
    try:
        table = tomllib.loads(text)
        if (version := table["version"]) not in range(1, RECIPE_VERSION + 1):
            raise ValueError(f"it has version {version}, and we read 1 to {RECIPE_VERSION}")
        orders = {key: order_of(rules).name for key, rules in table.get("orders", {}).items()}
        settings = {path: Settings(**choices) for path, choices in table["kernels"].items()}
        recipe = Recipe(
            name,
            table["architecture"],
            tuple(table["features"]),
            table.get("cores", {}),
            settings={
                k: replace(x, order=orders.get(x.order, x.order)) for k, x in settings.items()
            },
            text=text,
            peaks=table.get("peaks", {}),
            little=tuple(table.get("little", ())),
            **table["blocks"],
        )
        _validate(recipe)
    except KeyError as missing:
        raise BuildError(f"the recipe {file or name} has no {missing}") from None
    except (AttributeError, TypeError, ValueError) as problem:
        raise BuildError(f"the recipe {file or name} is wrong: {problem}") from None
    return recipe


def _validate(recipe: Recipe) -> None:
    if unknown := set(recipe.features) - FEATURES.keys():
        raise ValueError(f"{min(unknown)} is no feature; there are {', '.join(FEATURES)}")
    if not recipe.settings:
        raise ValueError("[kernels] lists no path")
    for core, parts in recipe.cores.items():
        if not all(type(part) is int and 0 < part < 1 << 20 for part in parts):
            raise ValueError(f"the IDs of {core} must be numbers from 1 to 0xfffff")
    for listing, names in (("[peaks]", recipe.peaks), ("little", recipe.little)):
        if unknown := set(names) - recipe.cores.keys():
            raise ValueError(f"{min(unknown)} is in {listing}, but not in [cores]")
    if not all(
        kib in range(16, MAX_BUDGET_KIB + 1) and type(kib) is int
        for kib in (recipe.tile_kib, recipe.weights_kib)
    ):
        raise ValueError(f"tile_kib and weights_kib must be from 16 to {MAX_BUDGET_KIB}")
    keys = dict.fromkeys(path.recipe_key for path in PATHS.values())
    for name, settings in recipe.settings.items():
        if name not in keys:
            raise ValueError(f"{name} is no path; there are {', '.join(keys)}")
        if PATHS[name].architecture != recipe.architecture:
            raise ValueError(f"{name} is not for {recipe.architecture}")
        if missing := set(PATHS[name].features) - set(recipe.features):
            raise ValueError(f"{name} needs the feature {min(missing)}")
        try:
            settings.validate(PATHS[name])
        except ValueError as problem:
            raise ValueError(f"in {name}, {problem}") from None


def data_folder(name: str) -> Path:
    """schedules/ or tuning_logs/: inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.parent / name


@cache
def shipped_recipes() -> dict[str, Recipe]:
    files = sorted(data_folder("schedules").glob("*.toml"))
    return {file.stem: parse_recipe(file.stem, file.read_text(encoding="utf-8")) for file in files}


def little_parts(more: Iterable[Recipe] = ()) -> set[int]:
    """The IDs of the little cores of all our recipes, and of `more`."""
    recipes = [*shipped_recipes().values(), *more]
    return {part for recipe in recipes for core in recipe.little for part in recipe.cores[core]}
