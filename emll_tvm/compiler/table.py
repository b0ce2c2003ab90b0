"""Writes the C source of a catalogue's kernel table, whose types are in kernel_table.h."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from emll_tvm.compiler.catalogue import Catalogue, Variant
from emll_tvm.compiler.facts import c_features, c_product
from emll_tvm.compiler.kernels import Kernel, Slots
from emll_tvm.compiler.tuned_plans import recipe_number
from emll_tvm.spec.maps import Map
from emll_tvm.spec.paths import KernelPath
from emll_tvm.spec.recipes import Recipe
from emll_tvm.spec.records import Choice, Plan
from emll_tvm.spec.types import c_type, size_of
from emll_tvm.spec.workloads import LAYER_TYPES

# A program may be linked with several models, and open.c finds them all. Only the one in libemll.a
# is its context's: if lib/model.o had that name too, the linker would skip the archive's model.
_ONE_AMONG_MODELS = """\
#ifndef EMLL_FURTHER_MODEL
EMLL_API extern const emll_table emll_kernel_table __attribute__((alias("table")));
#endif
__attribute__((used, retain, section("emll_models")))
static const emll_table *const listed = &table;
"""


def table_source(catalogue: Catalogue, device: str) -> str:
    recipes, paths = catalogue.recipes, list(catalogue.paths)
    lines = ['#include "model/program.h"']
    types = {kernel.name: "emll_map_kernel" for _, kernel in catalogue.maps}
    model = catalogue.model
    types |= dict.fromkeys(model.kernels if model else (), "emll_step_kernel")
    lines += [f"{types.get(name, 'emll_kernel')} {name};" for name in catalogue.kernels]
    lines += c_array("emll_path paths", (_path(*entry, paths) for entry in catalogue.paths.items()))
    for number, recipe in enumerate(recipes):
        lines += c_array(f"uint32_t parts{number}", map(hex, recipe.parts))
    lines += c_array("emll_recipe recipes", map(_recipe, recipes, range(len(recipes))))
    variants = list(catalogue.variants)
    for _, variant in catalogue.tuned:
        variants += [] if variant in variants else [variant]
    lists = _KernelLists()
    entries = [_variant(variant, catalogue, lists) for variant in variants]
    by_index: dict[tuple[str, ...], str] = {
        (f"stages[{c_type(sums)}][{size_of(result)}]", epilogue.number): kernel.name
        for (sums, result, epilogue), kernel in catalogue.stages.items()
    }
    stages = lists.nested(by_index, "EMLL_EPILOGUES")
    lines += [*lists.lines, *c_array("emll_variant variants", entries)]
    tuned = (_tuned_plan(choice, variants.index(v), catalogue) for choice, v in catalogue.tuned)
    lines += c_array("emll_tuned_plan tuned", tuned)
    keys = dict.fromkeys(spec.key for spec, _ in catalogue.maps)
    for key in keys:
        maps = (_map(spec, kernel) for spec, kernel in catalogue.maps if spec.key == key)
        lines += c_array(f"emll_map {key}_maps", maps)
    lines += [catalogue.gpu.table if catalogue.gpu else "", model.program if model else ""]
    table = _struct(
        catalogue.shared,
        gpu="&gpu_table" if catalogue.gpu else 0,
        program="&program" if model else 0,
        version="EMLL_TABLE_VERSION",
        features=c_features(catalogue.required_features),
        device=c_string(device),
        path_count=len(paths),
        recipe_count=len(recipes),
        variant_count=len(catalogue.variants),
        tuned_count=len(catalogue.tuned),
        **{array: array for array in ("paths", "recipes", "variants", "tuned")},
        **stages,
        **{f"maps[{c_type(key)}]": f"{key}_maps" for key in keys},
        operators=c_string(",".join(catalogue.whole_operators)),
    )
    lines.append(f'_Static_assert({len(recipes)} <= EMLL_MAX_RECIPES, "too many recipes");')
    if not model:
        return "\n".join([*lines, f"EMLL_API const emll_table emll_kernel_table = {table};", ""])
    return "\n".join([*lines, f"static const emll_table table = {table};", _ONE_AMONG_MODELS])


class _KernelLists:
    """Arrays of kernels, and of such arrays. Equal ones are written once."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self.lines: list[str] = []

    def nested(self, entries: Mapping[tuple[str, ...], str], *lengths: str) -> dict[str, str]:
        """Gives the array for each first index. The later indices have these lengths, or with an
        empty one, end at their last entry."""
        for depth, length in enumerate(reversed(lengths), start=1):
            rows = defaultdict[tuple[str, ...], list[str]](list)
            for (*outer, index), name in entries.items():
                rows[tuple(outer)].append(f"[{index}] = {name}")
            entries = {outer: self._named(row, depth, length) for outer, row in rows.items()}
        return {first: name for (first,), name in entries.items()}

    def _named(self, row: list[str], depth: int, length: str) -> str:
        text = ", ".join(row)
        if text not in self._names:
            name = self._names[text] = f"list{len(self._names)}"
            pointers = "*const " * depth
            self.lines.append(f"static emll_kernel {pointers}{name}[{length}] = {{{text}}};")
        return self._names[text]


def _recipe(recipe: Recipe, number: int) -> str:
    kind = {"in_order": int(recipe.in_order), "is_for_unit": int(recipe.is_for_unit)}
    features = c_features(recipe.needs)
    return _struct(
        {}, name=c_string(recipe.name), parts=f"parts{number}", features=features, **kind
    )


def _path(path: KernelPath, slots: Slots, paths: list[KernelPath]) -> str:
    kind = "ON_MATRIX_UNIT" if path.beside else "DIRECT" if path.direct else "BY_PANELS"
    layout = ("columns", "edge_columns", "depth", "k_per_step", "row_group", "block_header")
    return _struct(
        slots,
        **{name: getattr(path, name) for name in layout},
        name=c_string(path.name),
        kind=f"EMLL_{kind}",
        layout=f"&paths[{paths.index(path.layout)}]",
        product=c_product(path.product),
        features=c_features(path.features),
        direct=int(path.direct),
        a_size=size_of(path.a_type),
        a_bytes_type=c_type(path.a_bytes_type),
    )


def _variant(variant: Variant, catalogue: Catalogue, lists: _KernelLists) -> str:
    tiles: dict[tuple[str, ...], str] = {
        (f"tiles[{epilogue.number}]", form, str(rows - 1)): kernel.name
        for (epilogue, form, rows), kernel in variant.slots.items()
    }
    at_edge = variant.usual_settings.at_edge(variant.path, 1)
    return _struct(
        {},
        **lists.nested(tiles, "EMLL_TILE_FORMS", ""),
        path=f"&paths[{list(catalogue.paths).index(variant.path)}]",
        settings=c_string(variant.settings.name + variant.suffix),
        in_place_settings=c_string(variant.usual_settings.in_place(variant.path).name),
        recipe=catalogue.recipes.index(variant.recipe),
        rows=variant.settings.rows,
        up_to=variant.settings.up_to,
        least_work=variant.settings.least_work,
        steps_per_prefetch=variant.settings.steps_per_prefetch(variant.path),
        steps_per_edge_prefetch=at_edge.steps_per_prefetch(variant.path),
        tile_bytes=variant.recipe.tile_kib << 10,
        weights_bytes=variant.recipe.weights_kib << 10,
    )


def _tuned_plan(choice: Choice, variant: int, catalogue: Catalogue) -> str:
    workload, plan = choice.record.workload, choice.record.plan
    assert isinstance(plan, Plan)
    kind, recipe = LAYER_TYPES[workload.type], recipe_number(choice.record.core, catalogue.recipes)
    return _struct(
        {},
        **{extent: getattr(workload, extent) for extent in "mnk"},
        recipe="EMLL_UNKNOWN_CORE" if recipe is None else recipe,
        thread_limit=workload.threads,
        a_type=c_type(kind.inputs),
        c_type=c_type(kind.result),
        packed=int(kind.packed),
        pack_a=int(plan.pack_a),
        transposed=int(plan.transposed),
        fixed=int(plan.fixed),
        narrow=int(plan.narrow),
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
        features=c_features(spec.features),
        reduces=int(bool(spec.combine)),
        outputs=len(spec.outputs),
        matrices=len(spec.outputs) + len(spec.inputs),
        operands=len(types),
        sizes="{" + ", ".join(str(size_of(dtype)) for dtype in types) + "}",
    )


def c_array(declaration: str, items: Iterable[str]) -> list[str]:
    """It ends with an entry of zeros."""
    return [f"static const {declaration}[] = {{", *(f"{item}," for item in items), "{0}};"]


def _struct(slots: Slots, **fields: object) -> str:
    fields |= {slot: kernel.name for slot, kernel in slots.items()}
    return "{" + ",\n ".join(f".{name} = {value}" for name, value in fields.items()) + "}"


def c_string(text: str) -> str:
    """A C string. A log's name may hold anything."""
    data = text.encode(errors="replace")
    return '"' + "".join(chr(n) if bytes([n]).isalnum() else f"\\{n:03o}" for n in data) + '"'
