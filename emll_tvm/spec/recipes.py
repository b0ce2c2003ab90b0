"""Reads the recipes in schedules/."""

import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from emll_tvm.errors import BuildError
from emll_tvm.spec.cores import FEATURES, MATRIX_FEATURE
from emll_tvm.spec.orders import order_of
from emll_tvm.spec.paths import PATHS
from emll_tvm.spec.settings import Settings

RECIPE_VERSION = 2  # which adds [orders]
MAX_RECIPE_BYTES = 1 << 20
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
    def parts(self) -> list[int]:
        return [part for parts in self.cores.values() for part in parts]

    @property
    def needs(self) -> tuple[str, ...]:
        """The features without which it cannot run at all."""
        return tuple(feature for feature in self.features if feature != MATRIX_FEATURE)

    @property
    def is_for_unit(self) -> bool:
        """Whether it is for the matrix unit alone, and so serves beside a core's recipe."""
        return all(PATHS[name].beside for name in self.settings)

    @property
    def in_order(self) -> bool:
        return any(settings.order != "plain" for settings in self.settings.values())


@dataclass(frozen=True)
class _Blocks:
    tile_kib: int
    weights_kib: int


def parse_recipe(name: str, text: str, file: str | None = None) -> Recipe:
    from emll_tvm.spec.schemas import RecipeTable  # a pack's loader has no pydantic
    from emll_tvm.spec.validation import built, validated

    try:
        raw = tomllib.loads(text)
        if type(version := raw.get("version")) is int and not 1 <= version <= RECIPE_VERSION:
            raise ValueError(f"it has version {version}, and we read 1 to {RECIPE_VERSION}")
        table = validated(RecipeTable, raw)
        orders = {key: order_of(rules).name for key, rules in table.orders.items()}
        settings = {k: built(Settings, x, "kernels", k) for k, x in table.kernels.items()}
        blocks = built(_Blocks, table.blocks, "blocks")
        recipe = Recipe(
            name,
            table.architecture,
            tuple(table.features),
            table.cores,
            blocks.tile_kib,
            blocks.weights_kib,
            {path: replace(x, order=orders.get(x.order, x.order)) for path, x in settings.items()},
            text,
            table.peaks,
            tuple(table.little),
        )
        _validate(recipe)
    except (RecursionError, ValueError) as problem:
        raise BuildError(f"the recipe {file or name} is wrong: {problem}") from None
    return recipe


def read_recipe(file: Path) -> Recipe:
    """It takes the name of its file."""
    try:
        with file.open(encoding="utf-8-sig") as stream:
            text = stream.read(MAX_RECIPE_BYTES + 1)
    except OSError as error:
        raise BuildError(f"cannot read the recipe {file}: {error.strerror}") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:  # as UTF-16 without a mark has
        raise BuildError(f"the recipe {file} is not UTF-8: save it as that")
    if len(text) > MAX_RECIPE_BYTES:
        raise BuildError(f"{file} is over {MAX_RECIPE_BYTES >> 20} MiB, and so is no recipe")
    return parse_recipe(file.stem.lower(), text, str(file))


def visible_files(folder: Path, suffix: str) -> list[Path]:
    """Without the hidden ones that macOS and editors leave beside a file."""
    files = (file for file in folder.glob("[!.]*") if file.suffix.lower() == suffix)
    return sorted(files)


def _validate(recipe: Recipe) -> None:
    if unknown := set(recipe.features) - FEATURES.keys():
        raise ValueError(f"{min(unknown)} is no feature; there are {', '.join(FEATURES)}")
    if not recipe.settings:
        raise ValueError("[kernels] lists no path")
    for core, parts in recipe.cores.items():
        if not all(0 < part < 1 << 20 for part in parts):
            raise ValueError(f"the IDs of {core} must be numbers from 1 to 0xfffff")
    for listing, names in (("[peaks]", recipe.peaks), ("little", recipe.little)):
        if unknown := set(names) - recipe.cores.keys():
            raise ValueError(f"{min(unknown)} is in {listing}, but not in [cores]")
    if not all(16 <= kib <= MAX_BUDGET_KIB for kib in (recipe.tile_kib, recipe.weights_kib)):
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
    recipes = map(read_recipe, visible_files(data_folder("schedules"), ".toml"))
    return {recipe.name: recipe for recipe in recipes}


def little_parts(more: Iterable[Recipe] = ()) -> set[int]:
    """The IDs of the little cores of all our recipes, and of `more`."""
    recipes = [*shipped_recipes().values(), *more]
    return {part for recipe in recipes for core in recipe.little for part in recipe.cores[core]}


def known_parts(more: Iterable[Recipe] = ()) -> set[int]:
    """The IDs of all the cores that our recipes, or `more`, list."""
    return {part for recipe in (*shipped_recipes().values(), *more) for part in recipe.parts}
