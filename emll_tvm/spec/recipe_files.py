"""Reads the recipes that users give, and writes those that `tune` finds."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, fields
from os import PathLike
from pathlib import Path

from emll_tvm.errors import BuildError
from emll_tvm.spec.orders import NAMED_ORDERS, PLAIN, order_named
from emll_tvm.spec.recipes import RECIPE_VERSION, Recipe, read_recipe, visible_files
from emll_tvm.spec.settings import Settings


def read_recipes(sources: Iterable[str | PathLike[str]]) -> list[Recipe]:
    """Each source is a file or a folder of them."""
    recipes: dict[str, Recipe] = {}
    for file in dict.fromkeys(file for source in sources for file in _files_at(Path(source))):
        if (recipe := read_recipe(file)).name in recipes:
            raise BuildError(f"two recipes are named {recipe.name}: rename {file}")
        recipes[recipe.name] = recipe
    return [*recipes.values()]


def _files_at(source: Path) -> list[Path]:
    if files := visible_files(source, ".toml") if source.is_dir() else [source]:
        return files
    raise BuildError(f"{source} holds no recipe, which is a .toml file: has tune finished there?")


def recipe_text(recipe: Recipe, remarks: Iterable[str]) -> str:
    return "\n".join([*(f"# {remark}" for remark in remarks), *_lines(recipe), ""])


def _lines(recipe: Recipe) -> Iterator[str]:
    yield f"version = {RECIPE_VERSION}"
    for key in ("architecture", "features", "little"):
        yield f"{key} = {json.dumps(getattr(recipe, key))}"
    yield "\n[cores]"
    for core, parts in recipe.cores.items():
        yield f"{json.dumps(core)} = [{', '.join(map(hex, parts))}]"
    yield f"\n[blocks]\ntile_kib = {recipe.tile_kib}\nweights_kib = {recipe.weights_kib}"
    orders = dict.fromkeys(settings.order for settings in recipe.settings.values())
    new = [order for order in orders if order not in (PLAIN, *NAMED_ORDERS)]
    names = {order: f"own{number}" for number, order in enumerate(new, start=1)}
    yield from ["\n[orders]"] if new else []
    yield from (f"{name} = {_table(order_named(order)._asdict())}" for order, name in names.items())
    yield "\n[kernels]"
    defaults = {field.name: field.default for field in fields(Settings)}
    for path, settings in recipe.settings.items():
        values = asdict(settings) | {"order": names.get(settings.order, settings.order)}
        yield f"{path} = {_table({k: v for k, v in values.items() if v != defaults[k]})}"


def _table(values: dict[str, object]) -> str:
    return "{ " + ", ".join(f"{key} = {json.dumps(value)}" for key, value in values.items()) + " }"
