"""Reads the recipes in schedules/, and finds those that a device needs."""

import tomllib
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path

from emll_tvm.devices.adb import adb_shell
from emll_tvm.devices.description import Cluster, Description
from emll_tvm.devices.local import host_architecture
from emll_tvm.errors import BuildError
from emll_tvm.intrinsics.paths import PATHS
from emll_tvm.intrinsics.tuning import Tuning

RECIPE_VERSION = 1
MAX_BUDGET_KIB = 512  # the scratch that the runtime has for a block of weights
# What each feature asks of LLVM; the runtime's cpu.c tests the CPU for the same.
FEATURES = {
    "fp16": ["+fullfp16"],
    "dotprod": ["+dotprod"],
    "i8mm": ["+i8mm"],
    "avx2": ["+avx2", "+fma", "+f16c"],
    "avx512": ["+avx512f", "+avx512dq", "+avx512bw", "+avx512vl"],
    "neon": ["+neon"],
    "vfpv4": ["+vfp4", "+fp16"],  # with fused multiply-add, and conversions of fp16
}


@dataclass(frozen=True)
class Recipe:
    name: str
    architecture: str
    features: tuple[str, ...]
    cores: dict[str, list[int]]  # each device that it serves, with the IDs that such cores report
    tile_kib: int
    weights_kib: int
    tunings: dict[str, Tuning]  # by the name of the path
    text: str
    peaks: dict[str, dict[str, float]]  # multiply-accumulates a cycle, by core and arithmetic

    @property
    def in_order(self) -> bool:
        return any(tuning.order != "plain" for tuning in self.tunings.values())


def parse_recipe(name: str, text: str) -> Recipe:
    try:
        table = tomllib.loads(text)
        if table["version"] != RECIPE_VERSION:
            raise ValueError(f"it has version {table['version']}, and we read {RECIPE_VERSION}")
        recipe = Recipe(
            name,
            table["architecture"],
            tuple(table["features"]),
            table.get("cores", {}),
            tunings={path: Tuning(**choices) for path, choices in table["kernels"].items()},
            text=text,
            peaks=table.get("peaks", {}),
            **table["blocks"],
        )
        _validate(recipe)
    except KeyError as missing:
        raise BuildError(f"the recipe {name} has no {missing}") from None
    except (TypeError, ValueError) as problem:
        raise BuildError(f"the recipe {name} is wrong: {problem}") from None
    return recipe


def _validate(recipe: Recipe) -> None:
    if unknown := set(recipe.features) - FEATURES.keys():
        raise ValueError(f"{min(unknown)} is no feature; there are {', '.join(FEATURES)}")
    if unknown := recipe.peaks.keys() - recipe.cores.keys():
        raise ValueError(f"{min(unknown)} is in [peaks], but not in [cores]")
    if not all(16 <= kib <= MAX_BUDGET_KIB for kib in (recipe.tile_kib, recipe.weights_kib)):
        raise ValueError(f"tile_kib and weights_kib must be from 16 to {MAX_BUDGET_KIB}")
    for name, tuning in recipe.tunings.items():
        if name not in PATHS:
            raise ValueError(f"{name} is no path; there are {', '.join(PATHS)}")
        if PATHS[name].architecture != recipe.architecture:
            raise ValueError(f"{name} is not for {recipe.architecture}")
        if missing := set(PATHS[name].features) - set(recipe.features):
            raise ValueError(f"{name} needs the feature {min(missing)}")
        try:
            tuning.validate(PATHS[name])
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


def recipes_for(devices: list[str]) -> list[Recipe]:
    """In the order of the kernel table, where the first that fits serves an unknown core."""
    recipes = {recipe.name: recipe for device in devices for recipe in _recipes_of(device)}
    if len({recipe.architecture for recipe in recipes.values()}) > 1:
        raise BuildError(f"{' and '.join(devices)} differ in architecture: build a pack for each")
    return sorted(recipes.values(), key=lambda r: (r.in_order, len(r.features), r.name))


def recipe_for(description: Description, cluster: Cluster) -> Recipe:
    """The one that lists the cluster's core, if it runs there, or else the nearest that does."""

    def lists_core(recipe: Recipe) -> bool:
        return any(cluster.part in parts for parts in recipe.cores.values())

    def fitness(recipe: Recipe) -> tuple[bool, int, bool, str]:
        # Of equals, the later name is the larger core, which an unknown one more likely resembles.
        return lists_core(recipe), len(recipe.features), recipe.in_order == in_order, recipe.name

    recipes = [r for r in shipped_recipes().values() if r.architecture == description.architecture]
    in_order = any(recipe.in_order for recipe in recipes if lists_core(recipe))
    if runnable := [r for r in recipes if set(r.features) <= set(description.features)]:
        return max(runnable, key=fitness)
    raise BuildError(
        f"no recipe runs on {description.name}, which is {description.architecture}: "
        "packs need arm64, armv7 with NEON, or x86-64 with AVX2"
    )


def resolve_phones(devices: list[str]) -> tuple[list[str], str | None]:
    """Puts the recipes of each adb[:SERIAL] in its place. Also gives the phone's system."""
    names, system = [], None
    for device in devices:
        kind, _, serial = device.partition(":")
        if kind != "adb":
            names.append(device)
            continue
        phone = adb_shell(serial).describe()
        names += [recipe_for(phone, c).name for c in phone.clusters or [Cluster((), 0, 0)]]
        system = phone.os
    return list(dict.fromkeys(names)), system


def _recipes_of(device: str) -> list[Recipe]:
    recipes = shipped_recipes().values()
    if device == "host":
        return _recipes_of(_host_device())
    if device in ("arm64", "armv7"):
        return [recipe for recipe in recipes if recipe.architecture == device]
    if found := [recipe for recipe in recipes if device == recipe.name or device in recipe.cores]:
        return found
    known = sorted({name for recipe in recipes for name in (recipe.name, *recipe.cores)})
    raise BuildError(
        f"unknown device {device!r}; the devices are arm64, armv7, host, adb, {', '.join(known)}"
    )


def _host_device() -> str:
    if (architecture := host_architecture()) in ("arm64", "armv7"):
        return architecture
    # numpy asks the processor and the operating system; LLVM would go by the model's name.
    has = import_module("numpy._core._multiarray_umath").__cpu_features__
    if has.get("AVX512_SKX"):
        return "x86-64-v4"
    if has.get("AVX2") and has.get("FMA3") and has.get("F16C"):
        return "x86-64-v3"
    raise BuildError("a host pack needs Arm, or x86-64 with AVX2; this computer has neither")
