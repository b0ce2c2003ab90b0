"""Finds the recipes that a device needs."""

from importlib import import_module

from emll_tvm.errors import BuildError
from emll_tvm.places.adb import adb_shell
from emll_tvm.places.description import Cluster, Description
from emll_tvm.places.local import host_architecture
from emll_tvm.places.names import describe
from emll_tvm.spec.recipes import Recipe, shipped_recipes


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
