"""Decides what a pack holds when `build --workloads` names the types of its layers."""

from collections.abc import Collection, Sequence

from emll_tvm.compiler.catalogue import Catalogue
from emll_tvm.compiler.operators import GEMMS, chosen_operators
from emll_tvm.errors import BuildError
from emll_tvm.spec.paths import PATHS, KernelPath
from emll_tvm.spec.products import PRODUCTS
from emll_tvm.spec.recipes import Recipe
from emll_tvm.spec.records import Choice
from emll_tvm.spec.workloads import LAYER_TYPES


def trimmed_catalogue(
    recipes: list[Recipe],
    types: Collection[str],
    named: Sequence[str],
    choices: Sequence[Choice],
    fused: Sequence[str] = (),
) -> Catalogue:
    """What the types need for any shape, and the whole of the `named` operators."""
    types = sorted(set(types))
    operators = chosen_operators([*named, *map(_operator_for, types)])
    parted = set(operators).intersection(GEMMS) - set(named)
    left_out = {
        path.name
        for operator in parted
        for path in PATHS.values()
        if path.product.name in GEMMS[operator] and not any(_runs_on(name, path) for name in types)
    }
    kept = {*types, *(name for name in LAYER_TYPES if _operator_for(name) in named)}
    wanted = [choice for choice in choices if choice.record.workload.type in kept]
    catalogue = Catalogue(recipes, operators, wanted, left_out, fused)
    for name in types:
        if not any(_runs_on(name, path) for path in catalogue.paths):
            cores = " or ".join(recipe.name for recipe in recipes)
            half_sums = LAYER_TYPES[name].sums == "float16"
            hint = "; f16f32 has fp32 sums, and runs there" if half_sums else ""
            raise BuildError(f"no kernel for {cores} computes the type {name}{hint}")
    return catalogue


def _operator_for(type_name: str) -> str:
    return PRODUCTS[LAYER_TYPES[type_name].product].operator


def _runs_on(type_name: str, path: KernelPath) -> bool:
    """Direct kernels read only unpacked weights. The runtime chooses among the forms of int4
    weights by their values, so that type needs them all."""
    kind = LAYER_TYPES[type_name]
    if kind.weights == "int4":
        return path.product.operator == _operator_for(type_name)
    return kind.product == path.product.name and not (kind.packed and path.direct)
