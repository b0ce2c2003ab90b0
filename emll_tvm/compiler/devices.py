"""Finds the recipes that a device needs."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from typing import NamedTuple

from emll_tvm.compiler.targets import SYSTEMS, Target, target_for
from emll_tvm.errors import BuildError
from emll_tvm.places.adb import adb_shell
from emll_tvm.places.description import Cluster, Description
from emll_tvm.places.local import host_architecture, host_os
from emll_tvm.places.names import describe
from emll_tvm.spec.limits import MAX_RECIPES
from emll_tvm.spec.recipes import Recipe, known_parts, little_parts, shipped_recipes


def recipes_for(devices: list[str], given: Sequence[Recipe] = ()) -> list[Recipe]:
    """In the order of the kernel table, where the first that fits serves an unknown core.

    The user's recipes, which are `given`, come before ours for the cores that they list.
    """
    found = (recipe for device in devices for recipe in _recipes_of(device, given))
    recipes = {recipe.name: recipe for recipe in found}
    if len({recipe.architecture for recipe in recipes.values()}) > 1:
        raise BuildError(f"{' and '.join(devices)} differ in architecture: build a pack for each")
    if all(recipe.is_for_unit for recipe in recipes.values()):
        raise BuildError(f"{devices[0]} is for the matrix unit: name a core too, such as c1-ultra")
    if given and not any(recipe.name in recipes for recipe in given):
        served = ", ".join(name for recipe in given for name in recipe.cores or [recipe.name])
        raise BuildError(f"--recipe is for {served}, and the pack for {', '.join(devices)}")
    if len(recipes) > MAX_RECIPES:
        raise BuildError(f"a pack holds at most {MAX_RECIPES} recipes, and not {len(recipes)}")
    return sorted(recipes.values(), key=_place_in_table)


def _place_in_table(recipe: Recipe) -> tuple[bool, bool, int, bool, str]:
    """Of equals, the later name is the larger core, which an unknown one more likely resembles."""
    is_ours = recipe.name in shipped_recipes()
    return recipe.is_for_unit, recipe.in_order, len(recipe.features), is_ours, recipe.name


def _known_recipes(given: Sequence[Recipe]) -> list[Recipe]:
    """One of the user's replaces ours of the same name, and takes its cores from any other."""
    parts = [part for recipe in given for part in recipe.parts]
    if twice := [part for part in parts if parts.count(part) > 1]:
        raise BuildError(f"two of the given recipes or cores have the ID {twice[0]:#x}")
    known = {}
    for name, recipe in shipped_recipes().items():
        left = {core: [x for x in own if x not in parts] for core, own in recipe.cores.items()}
        known[name] = replace(recipe, cores=left) if left != recipe.cores else recipe
    return [*(known | {recipe.name: recipe for recipe in given}).values()]


def recipe_for(description: Description, cluster: Cluster, given: Sequence[Recipe] = ()) -> Recipe:
    """Of those that can run there: the one that lists the cluster's core, or else the last one for
    its kind of core. runtime/base/recipes.c follows the same rule."""
    is_little = cluster.part in little_parts(given)

    def fitness(recipe: Recipe) -> tuple[object, ...]:
        return cluster.part in recipe.parts, recipe.in_order == is_little, _place_in_table(recipe)

    recipes = [r for r in _known_recipes(given) if r.architecture == description.architecture]
    recipes = [recipe for recipe in recipes if not recipe.is_for_unit]
    if runnable := [r for r in recipes if set(r.needs) <= set(description.features)]:
        return max(runnable, key=fitness)
    raise BuildError(
        f"no recipe runs on {description.name}, which is {description.architecture}: "
        "packs need arm64, armv7 with NEON, or x86-64 with AVX2"
    )


def unit_recipes(description: Description, given: Sequence[Recipe] = ()) -> list[str]:
    """The names of those for the device's matrix unit, if it has one."""
    units = (recipe for recipe in _known_recipes(given) if recipe.is_for_unit)
    return [unit.name for unit in units if set(unit.features) <= set(description.features)]


class Destination(NamedTuple):
    """What a pack is built for."""

    name: str
    recipes: list[Recipe]
    target: Target


def destination_for(
    device: str | Sequence[str], os: str | None, given: Sequence[Recipe] = ()
) -> Destination:
    """Each adb[:SERIAL] stands for the recipes of that phone, and gives the system too."""
    names, system, strangers = [], "linux", dict[int, str]()
    for each in _device_names(device, given) or [""]:
        kind, _, serial = each.partition(":")
        if kind != "adb":
            names.append(each)
            continue
        system = (phone := adb_shell(serial).describe()).os
        for cluster in phone.clusters or [Cluster((), 0, 0)]:
            names.append(recipe_for(phone, cluster, given).name)
            if cluster.part not in {0, *known_parts(given)}:
                strangers[cluster.part] = names[-1]
        names += unit_recipes(phone, given)
    recipes = recipes_for(names := list(dict.fromkeys(names)), given)
    for number, recipe in enumerate(recipes):  # so that the runtime makes the same choice
        own = {f"core-{part:x}": [part] for part, name in strangers.items() if name == recipe.name}
        recipes[number] = replace(recipe, cores=recipe.cores | own) if own else recipe
    return Destination(",".join(names), recipes, target_for(recipes[0].architecture, os or system))


def _device_names(device: str | Sequence[str], given: Sequence[Recipe]) -> list[str]:
    """Commas or spaces part them. But a serial may hold spaces, as wireless ones do."""
    names, known = list[str](), _all_devices(given)
    for piece in (device if isinstance(device, str) else ",".join(device)).split(","):
        in_serial = False
        for word in piece.split():
            kind, colon, serial = word.partition(":")
            if in_serial and kind.lower() not in known:
                names[-1] += f" {word}"
            else:
                names.append(kind.lower() + colon + serial)
                in_serial = names[-1].startswith("adb:")
    return list(dict.fromkeys(names))


def _all_devices(given: Sequence[Recipe]) -> list[str]:
    named = {name for recipe in _known_recipes(given) for name in (recipe.name, *recipe.cores)}
    return ["arm64", "armv7", "host", "adb", *sorted(named)]


def _recipes_of(device: str, given: Sequence[Recipe]) -> list[Recipe]:
    recipes = _known_recipes(given)
    if device == "host":
        return _recipes_of(_host_device(), given)
    if device in ("arm64", "armv7"):
        return [recipe for recipe in recipes if recipe.architecture == device]
    serving = [recipe for recipe in recipes if device == recipe.name or device in recipe.cores]
    units = [recipe for recipe in serving if recipe.is_for_unit]
    own = [recipe for recipe in serving if recipe in given and not recipe.is_for_unit]
    if serving:
        return own + units if own else serving
    raise BuildError(f"unknown device {device!r}; the devices are {', '.join(_all_devices(given))}")


def _host_device() -> str:
    if host_os() not in SYSTEMS:
        raise BuildError(
            f"packs run on Linux and Android, and not {host_os()}: name another device"
        )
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
