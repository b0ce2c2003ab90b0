"""Writes the C source of a catalogue's kernel table, whose types are in kernel_table.h."""

from collections.abc import Iterable, Mapping

from emll_tvm.compiler.catalogue import Catalogue, Kernel, Slots, Variant, c_type
from emll_tvm.compiler.tuned_plans import recipe_number
from emll_tvm.spec.maps import Map
from emll_tvm.spec.records import Choice, Plan
from emll_tvm.spec.types import size_of
from emll_tvm.spec.workloads import LAYER_TYPES


def table_source(catalogue: Catalogue, device: str, signatures: Mapping[str, str]) -> str:
    """`signatures` holds each kernel's C parameter types."""
    recipes, paths = catalogue.recipes, list(catalogue.paths)
    lines = ['#include "base/kernel_table.h"']
    lines += [f"void {name}({signatures[name]});" for name in catalogue.kernels]
    lines += _array(
        "emll_path paths",
        (
            _struct(
                slots,
                name=c_string(path.name),
                product=f"EMLL_PRODUCT_{path.product.name.upper()}",
                features=_features(path.features),
                columns=path.columns,
                edge_columns=path.edge_columns,
                depth=path.depth,
                row_group=path.row_group,
                direct=int(path.direct),
                block_header=path.block_header,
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
        (_struct({}, name=c_string(r.name), parts=f"parts{n}") for n, r in enumerate(recipes)),
    )
    variants = list(catalogue.variants)
    for _, variant in catalogue.tuned:
        variants += [] if variant in variants else [variant]
    lines += _array("emll_variant variants", (_variant(v, catalogue) for v in variants))
    lines += _array(
        "emll_tuned_plan tuned",
        (_tuned_plan(choice, variants.index(v), catalogue) for choice, v in catalogue.tuned),
    )
    keys = dict.fromkeys(spec.key for spec, _ in catalogue.maps)
    for key in keys:
        maps = (_map(spec, kernel) for spec, kernel in catalogue.maps if spec.key == key)
        lines += _array(f"emll_map {key}_maps", maps)
    lines.append(catalogue.gpu.table if catalogue.gpu else "")
    table = _struct(
        catalogue.shared,
        gpu="&gpu_table" if catalogue.gpu else 0,
        version="EMLL_TABLE_VERSION",
        features=_features(catalogue.required_features),
        device=c_string(device),
        path_count=len(paths),
        recipe_count=len(recipes),
        variant_count=len(catalogue.variants),
        tuned_count=len(catalogue.tuned),
        tuned="tuned",
        paths="paths",
        recipes="recipes",
        variants="variants",
        **{f"maps[{c_type(key)}]": f"{key}_maps" for key in keys},
        operators=c_string(",".join(catalogue.whole_operators)),
    )
    lines.append(f'_Static_assert({len(recipes)} <= EMLL_MAX_RECIPES, "too many recipes");')
    return "\n".join([*lines, f"EMLL_API const emll_table emll_kernel_table = {table};", ""])


def _variant(variant: Variant, catalogue: Catalogue) -> str:
    return _struct(
        variant.slots,
        path=f"&paths[{list(catalogue.paths).index(variant.path)}]",
        settings=c_string(variant.settings.name),
        in_place_settings=c_string(variant.usual_settings.in_place.name),
        recipe=catalogue.recipes.index(variant.recipe),
        rows=variant.settings.rows,
        up_to=variant.settings.up_to,
        steps_per_prefetch=variant.settings.steps_per_prefetch(variant.path),
        steps_per_edge_prefetch=variant.usual_settings.at_edge(1).steps_per_prefetch(variant.path),
        tile_bytes=variant.recipe.tile_kib << 10,
        weights_bytes=variant.recipe.weights_kib << 10,
    )


def _tuned_plan(choice: Choice, variant: int, catalogue: Catalogue) -> str:
    workload, plan = choice.record.workload, choice.record.plan
    assert isinstance(plan, Plan)
    kind, recipe = LAYER_TYPES[workload.type], recipe_number(choice.record.core, catalogue.recipes)
    return _struct(
        {},
        n=workload.n,
        k=workload.k,
        m=workload.m,
        recipe="EMLL_UNKNOWN_CORE" if recipe is None else recipe,
        thread_limit=workload.threads,
        a_type=c_type(kind.inputs),
        c_type=c_type(kind.result),
        packed=int(kind.packed),
        pack_a=int(plan.pack_a),
        rows=plan.block_rows,
        columns=plan.block_columns,
        depth=plan.block_depth,
        threads=plan.threads,
        variant=f"&variants[{variant}]",
        origin=c_string(choice.origin),
    )


def _map(spec: Map, kernel: Kernel) -> str:
    types = [*spec.outputs, *spec.inputs.values(), *spec.per_row.values()]
    return _struct(
        {"kernel": kernel},
        name=c_string(spec.name),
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


def c_string(text: str) -> str:
    """A C string. A log's name may hold anything."""
    data = text.encode(errors="replace")
    return '"' + "".join(chr(n) if bytes([n]).isalnum() else f"\\{n:03o}" for n in data) + '"'
