"""Finds the recipes that a device needs."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module

from emll_tvm.errors import BuildError
from emll_tvm.places.adb import adb_shell
from emll_tvm.places.description import Cluster, Description
from emll_tvm.places.local import host_architecture
from emll_tvm.places.names import describe
from emll_tvm.spec.limits import MAX_RECIPES
from emll_tvm.spec.recipes import Recipe, shipped_recipes


def recipes_for(devices: list[str], given: Sequence[Recipe] = ()) -> list[Recipe]:
    """In the order of the kernel table, where the first that fits serves an unknown core.

    The user's recipes, which are `given`, come before ours for the cores that they list.
    """
    found = (recipe for device in devices for recipe in _recipes_of(device, given))
    recipes = {recipe.name: recipe for recipe in found}
    if len({recipe.architecture for recipe in recipes.values()}) > 1:
        raise BuildError(f"{' and '.join(devices)} differ in architecture: build a pack for each")
    if given and not any(recipe.name in recipes for recipe in given):
        served = ", ".join(name for recipe in given for name in recipe.cores or [recipe.name])
        raise BuildError(f"--recipe is for {served}, and the pack for {', '.join(devices)}")
    if len(recipes) > MAX_RECIPES:
        raise BuildError(f"a pack holds at most {MAX_RECIPES} recipes, and not {len(recipes)}")
    return sorted(recipes.values(), key=lambda r: (r.in_order, len(r.features), r.name))


def _known_recipes(given: Sequence[Recipe]) -> list[Recipe]:
    """One of the user's replaces ours of the same name, and takes its cores from any other."""
    parts = [part for recipe in given for parts in recipe.cores.values() for part in parts]
    if twice := [part for part in parts if parts.count(part) > 1]:
        raise BuildError(f"two of the given recipes or cores have the ID {twice[0]:#x}")
    known = {}
    for name, recipe in shipped_recipes().items():
        left = {core: [x for x in own if x not in parts] for core, own in recipe.cores.items()}
        known[name] = replace(recipe, cores=left) if left != recipe.cores else recipe
    return [*(known | {recipe.name: recipe for recipe in given}).values()]


def recipe_for(description: Description, cluster: Cluster, given: Sequence[Recipe] = ()) -> Recipe:
    """The one that lists the cluster's core, if it runs there, or else the nearest that does."""

    def lists_core(recipe: Recipe) -> bool:
        return any(cluster.part in parts for parts in recipe.cores.values())

    def fitness(recipe: Recipe) -> tuple[bool, int, bool, bool, str]:
        # Of equals, the later name is the larger core, which an unknown one more likely resembles.
        is_ours = recipe.name in shipped_recipes()
        alike = len(recipe.features), recipe.in_order == in_order
        return lists_core(recipe), *alike, is_ours, recipe.name

    recipes = [r for r in _known_recipes(given) if r.architecture == description.architecture]
    in_order = any(recipe.in_order for recipe in recipes if lists_core(recipe))
    if runnable := [r for r in recipes if set(r.features) <= set(description.features)]:
        return max(runnable, key=fitness)
    raise BuildError(
        f"no recipe runs on {description.name}, which is {description.architecture}: "
        "packs need arm64, armv7 with NEON, or x86-64 with AVX2"
    )


def resolve_phones(
    devices: list[str], given: Sequence[Recipe] = ()
) -> tuple[list[str], str | None]:
    """Puts the recipes of each adb[:SERIAL] in its place. Also gives the phone's system."""
    names, system = [], None
    for device in devices:
        kind, _, serial = device.partition(":")
        if kind != "adb":
            names.append(device)
            continue
        phone = adb_shell(serial).describe()
        clusters = phone.clusters or [Cluster((), 0, 0)]
        names += [recipe_for(phone, cluster, given).name for cluster in clusters]
        system = phone.os
    return list(dict.fromkeys(names)), system


def _recipes_of(device: str, given: Sequence[Recipe]) -> list[Recipe]:
    recipes = _known_recipes(given)
    if device == "host":
        return _recipes_of(_host_device(), given)
    if device in ("arm64", "armv7"):
        return [recipe for recipe in recipes if recipe.architecture == device]
    for some in (given, recipes):
        if found := [recipe for recipe in some if device == recipe.name or device in recipe.cores]:
            return found
    known = sorted({name for recipe in recipes for name in (recipe.name, *recipe.cores)})
    devices = ", ".join(["arm64", "armv7", "host", "adb", *known])
    raise BuildError(f"unknown device {device!r}; the devices are {devices}")


def _host_device() -> str:
    if (architecture := host_architecture()) in ("arm64", "armv7"):
        return architecture
    # numpy asks the processor and the operating system; LLVM would go by the model's name. Only
    # Linux knows of AVX-VNNI.
    has = import_module("numpy._core._multiarray_umath").__cpu_features__
    if has.get("AVX512_SKX"):
        return "x86-64-v4-vnni" if has.get("AVX512VNNI") else "x86-64-v4"
    if has.get("AVX2") and has.get("FMA3") and has.get("F16C"):
        return "x86-64-v3-vnni" if "avxvnni" in describe("local").features else "x86-64-v3"
    raise BuildError("a host pack needs Arm, or x86-64 with AVX2; this computer has neither")
