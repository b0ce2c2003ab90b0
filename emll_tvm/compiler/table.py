"""Writes the C source of a catalogue's kernel table, whose types are in kernel_table.h."""

import json
from collections.abc import Iterable, Mapping

from emll_tvm.compiler.catalogue import Catalogue, Kernel, Slots, c_type
from emll_tvm.compiler.maps import Map
from emll_tvm.intrinsics.paths import size_of


def table_source(catalogue: Catalogue, device: str, signatures: Mapping[str, str]) -> str:
    """`signatures` holds each kernel's C parameter types."""
    recipes, paths = catalogue.recipes, list(catalogue.paths)
    lines = ['#include "kernel_table.h"']
    lines += [f"void {name}({signatures[name]});" for name in catalogue.kernels]
    lines += _array(
        "emll_path paths",
        (
            _struct(
                slots,
                name=json.dumps(path.name),
                product=f"EMLL_PRODUCT_{path.product.name.upper()}",
                features=_features(path.features),
                columns=path.columns,
                depth=path.depth,
                row_group=path.row_group,
                direct=int(path.direct),
                a_size=size_of(path.a_type),
            )
            for path, slots in catalogue.paths.items()
        ),
    )
    for number, recipe in enumerate(recipes):
        parts = [hex(part) for parts in recipe.cores.values() for part in parts]
        lines += _array(f"uint32_t parts{number}", parts)
    lines += _array(
        "emll_recipe recipes",
        (_struct({}, name=json.dumps(r.name), parts=f"parts{n}") for n, r in enumerate(recipes)),
    )
    lines += _array(
        "emll_variant variants",
        (
            _struct(
                variant.slots,
                path=f"&paths[{paths.index(variant.path)}]",
                tuning=json.dumps(variant.tuning.name),
                recipe=recipes.index(variant.recipe),
                rows=variant.tuning.rows,
                up_to=variant.tuning.up_to,
                steps_per_prefetch=variant.tuning.steps_per_prefetch(variant.path),
                tile_bytes=variant.recipe.tile_kib << 10,
                weights_bytes=variant.recipe.weights_kib << 10,
            )
            for variant in catalogue.variants
        ),
    )
    keys = dict.fromkeys(spec.key for spec, _ in catalogue.maps)
    for key in keys:
        maps = (_map(spec, kernel) for spec, kernel in catalogue.maps if spec.key == key)
        lines += _array(f"emll_map {key}_maps", maps)
    table = _struct(
        catalogue.shared,
        version="EMLL_TABLE_VERSION",
        features=_features(catalogue.required_features),
        device=json.dumps(device),
        path_count=len(paths),
        recipe_count=len(recipes),
        variant_count=len(catalogue.variants),
        paths="paths",
        recipes="recipes",
        variants="variants",
        **{f"maps[{c_type(key)}]": f"{key}_maps" for key in keys},
        operators=json.dumps(",".join(catalogue.operators)),
    )
    lines.append(f'_Static_assert({len(recipes)} <= EMLL_MAX_RECIPES, "too many recipes");')
    return "\n".join([*lines, f"EMLL_API const emll_table emll_kernel_table = {table};", ""])


def _map(spec: Map, kernel: Kernel) -> str:
    types = [*spec.outputs, *spec.inputs.values(), *spec.per_row.values()]
    return _struct(
        {"kernel": kernel},
        name=json.dumps(spec.name),
        features=_features(spec.features),
        reduces=int(bool(spec.combine)),
        outputs=len(spec.outputs),
        matrices=len(spec.outputs) + len(spec.inputs),
        operands=len(types),
        sizes="{" + ", ".join(str(size_of(dtype)) for dtype in types) + "}",
    )


def _array(declaration: str, items: Iterable[str]) -> list[str]:
    """It ends with an entry of zeros."""
    return [f"static const {declaration}[] = {{", *(f"{item}," for item in items), "{0}};"]


def _struct(slots: Slots, **fields: object) -> str:
    fields |= {slot: kernel.name for slot, kernel in slots.items()}
    return "{" + ",\n ".join(f".{name} = {value}" for name, value in fields.items()) + "}"


def _features(names: Iterable[str]) -> str:
    return " | ".join(f"EMLL_FEATURE_{name.upper()}" for name in names) or "0"
