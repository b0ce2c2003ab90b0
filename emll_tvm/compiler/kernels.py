"""Names the kernels of each path and product, and gives each one's place in the kernel table."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from emll_tvm.spec.epilogues import ACTIVATIONS, CLAMP, KEEP_SUMS, ROUNDED, SCALE_DOWN, Epilogue
from emll_tvm.spec.limits import IN_PLACE_ROWS
from emll_tvm.spec.maps import Map
from emll_tvm.spec.paths import IN_PLACE, TWINS, KernelPath
from emll_tvm.spec.products import Product, in_blocks
from emll_tvm.spec.settings import EDGE_TILES, Settings
from emll_tvm.spec.types import SHORT_NAMES, c_type, size_of


@dataclass(frozen=True)
class Kernel:
    name: str
    schedule: str  # "module.function" in kernels.schedules, named so that TVM need not be loaded
    arguments: Mapping[str, object] = field(default_factory=dict)
    features: tuple[str, ...] = ()  # beyond the architecture's baseline
    effort: int = 3  # LLVM's level. At 2 it copies fewer loops, and at 1 it vectorizes none itself


class TileSlot(NamedTuple):
    epilogue: Epilogue
    form: str  # an emll_tile_form
    rows: int


class StageSlot(NamedTuple):
    sums: str
    result: str
    epilogue: Epilogue


# Kernels by their place in a struct of kernel_table.h, written as a C designator.
Slots = dict[str, Kernel]
PANEL_TILE = "EMLL_PANEL_TILE"


def tiles(path: KernelPath, settings: Settings, fused: Sequence[str]) -> dict[TileSlot, Kernel]:
    """The GEMM kernels of a variant. `fused` names the activations that they should apply."""
    kernels, blocks = {}, path.product.blocks
    if blocks and not blocks.is_common:  # to save space; a row's blocks then all have the scale 1
        path = replace(path, product=in_blocks(replace(blocks, input_scales=True)))
    effort = 3 if settings.order == "plain" else 2  # an in-order core's loops are long as it is
    for form, shaped, chosen, heights in _tile_forms(path, settings):
        for epilogue in _fused_epilogues(shaped, fused):
            applied = epilogue.after("dequantize") if path.product.dynamic else epilogue
            applied = applied.after("scale_columns") if blocks and not blocks.scales else applied
            for rows in heights:
                name = f"{shaped.name}_{rows}x{shaped.columns}_{epilogue.name}_{chosen.name}"
                arguments = {"path": shaped, "settings": chosen, "rows": rows, "epilogue": applied}
                kernel = Kernel(f"emll_gemm_{name}", "gemm.gemm", arguments, path.features, effort)
                if path.beside:  # one kernel takes any number of rows, and has the first slot
                    del arguments["rows"]
                    kernel = replace(kernel, schedule="matrix_unit.gemm")
                kernels[TileSlot(epilogue, form, 1 if path.beside else rows)] = kernel
    return kernels


def specialised(kernel: Kernel, known: Mapping[str, int], panels_first: bool) -> Kernel:
    """A GEMM kernel for one layer."""
    name = kernel.name + special_suffix(known, panels_first)
    more = {"known": dict(known), "panels_first": panels_first}
    return (
        replace(kernel, name=name, arguments={**kernel.arguments, **more})
        if name != kernel.name
        else kernel
    )


def special_suffix(known: Mapping[str, int], panels_first: bool) -> str:
    return "".join(f"_{value}" for value in known.values() if value) + "_pf" * panels_first


def _tile_forms(
    path: KernelPath, settings: Settings
) -> Iterator[tuple[str, KernelPath, Settings, Sequence[int]]]:
    yield PANEL_TILE, path, settings, range(settings.rows if path.beside else 1, settings.rows + 1)
    if path.can_read_in_place:
        heights = range(1, IN_PLACE_ROWS + 1)
        yield "EMLL_IN_PLACE_TILE", replace(path, reader=IN_PLACE), settings.in_place(path), heights
        if settings.order == "plain" and "float" in path.a_type:
            yield "EMLL_TWIN_TILE", replace(path, reader=TWINS), settings, [1]
    for vectors, form in enumerate(("EMLL_EDGE_TILE", "EMLL_WIDE_EDGE_TILE"), start=1):
        if 0 < vectors * path.edge_columns < path.columns:
            yield form, path.at_edge(vectors), settings.at_edge(path, vectors), EDGE_TILES[vectors]


def _fused_epilogues(path: KernelPath, activations: Sequence[str]) -> list[Epilogue]:
    if not path.reader.packed:
        return [KEEP_SUMS]
    if "float" not in path.product.result:
        return [KEEP_SUMS, SCALE_DOWN]
    floats = [CLAMP, *(ACTIVATIONS[name] for name in activations)]
    return floats if path.product.dynamic else [KEEP_SUMS, *floats]


def product_stages(product: Product, architecture: str) -> dict[StageSlot, Kernel]:
    """An output stage applies an epilogue to a block of sums, where the tiles cannot."""
    if product.dynamic:
        sums, results, epilogues = product.result, [product.result], [CLAMP, *ACTIVATIONS.values()]
    elif "float" in product.result:
        sums, results = product.sums, [product.result, product.sums]
        epilogues = [CLAMP, *ACTIVATIONS.values()]
    else:
        sums, results, epilogues = product.sums, [product.sums], [CLAMP]
    slots = [StageSlot(sums, result, epilogue) for result in results for epilogue in epilogues]
    blends = {slot: _stage(slot, "blend", architecture) for slot in slots}
    return blends if "float" in product.result else blends | requantizing_stages(architecture)


def requantizing_stages(architecture: str) -> dict[StageSlot, Kernel]:
    slots = [StageSlot("int32", "int8", SCALE_DOWN)]
    slots += [StageSlot("int32", t, e) for e in ROUNDED.values() for t in ("int8", "int16")]
    return {slot: _stage(slot, "add_bias", architecture) for slot in slots}


def wide_stages() -> Slots:
    """For sums that may not fit int32. The rounding "floor" wraps around by its definition."""
    slots = {"add_wide": Kernel("emll_add_wide", "output_stages.add_wide", effort=1)}
    for (name, epilogue), dtype in itertools.product(ROUNDED.items(), ("int8", "int16")):
        if name != "floor":
            wide = epilogue._replace(steps=(f"scale_wide_{name}", "narrow"))
            arguments = {"epilogue": wide, "sum_type": "int64", "dtype": dtype}
            kernel = f"emll_stage_wide_{name}_to_{SHORT_NAMES[dtype]}"
            slot = f"wide_stages[{size_of(dtype) - 1}][EMLL_ROUND_{name.upper()}]"
            slots[slot] = Kernel(kernel, "output_stages.stage", arguments, effort=1)
    return slots


def _stage(slot: StageSlot, first_step: str, architecture: str) -> Kernel:
    epilogue = slot.epilogue.after(first_step)
    name = f"emll_stage_{epilogue.steps[1]}_{SHORT_NAMES[slot.sums]}_to_{SHORT_NAMES[slot.result]}"
    arguments = {"epilogue": epilogue, "sum_type": slot.sums, "dtype": slot.result}
    features = conversion_features(architecture, slot.result)
    return Kernel(name, "output_stages.stage", arguments, features)


def packing(path: KernelPath) -> Slots:
    if path.product.dynamic:
        return _quantizing(path)
    slots = _weight_packing(path, () if path.direct else ("row", "column"))
    if path.beside and path.a_type != "float16":  # whose panels have no whole words
        name = f"emll_pack_weights_{8 * size_of(path.a_type)}_bits_on_matrix_unit"
        kernel = Kernel(name, "matrix_unit.pack_weights", {"path": path}, path.features)
        slots["pack_weights[EMLL_COLUMN_MAJOR]"] = kernel
    for dtype in path.product.inputs:
        if dtype != path.a_type or path.row_group > 1:
            name = f"emll_pack_rows_{path.name}_from_{SHORT_NAMES[dtype]}"
            arguments = {"path": path, "source_type": dtype}
            features = conversion_features(path.architecture, dtype)
            kernel = Kernel(name, "packing.pack_rows", arguments, features)
            slots[f"pack_rows[{c_type(dtype)}]"] = kernel
    return slots


def _weight_packing(path: KernelPath, orders: Sequence[str]) -> Slots:
    """Paths with one layout share these kernels."""
    bits = 8 * size_of(path.product.weights)
    slots, name = {}, f"{path.stored_columns}x{path.depth}_of_{bits}_bits"
    for order in orders:
        arguments = {"path": path.layout, "k_contiguous": order == "column"}
        kernel = Kernel(
            f"emll_pack_weights_{name}_{order}_major", "packing.pack_weights", arguments, effort=1
        )
        slots[f"pack_weights[EMLL_{order.upper()}_MAJOR]"] = kernel
    return slots


def _quantizing(path: KernelPath) -> Slots:
    """Each name holds only what its kernel depends on, so that forms of weights share kernels."""
    blocks, features = path.product.blocks, path.layout.features
    rows, bits = f"rows_{path.name}", blocks.bits if blocks else 8
    if blocks:
        rows = f"{'blocks' if blocks.input_scales else 'rows'}_in_{blocks.size}_{path.instruction}"
    slots = _weight_packing(path, ["column"]) | {
        "pack_rows[EMLL_F32]": Kernel(
            f"emll_quantize_{rows}", "dynamic.quantize_rows", {"path": path}, features, 2
        ),
        "quantize_weights": Kernel(
            f"emll_quantize_int{bits}", f"quantized_weights.quantize_int{bits}", effort=1
        ),
    }
    if blocks and blocks.scales:
        stored = replace(blocks, input_scales=False)
        name, schedule = f"emll_import_{stored.name}", "quantized_weights.import_blocks"
        slots["import_weights"] = Kernel(name, schedule, {"blocks": stored}, effort=1)
    return slots


def helpers(product: Product) -> Slots:
    """What a product needs for column-major operands, and for zero points."""
    if product.dynamic:
        return {} if product.blocks else _sum("rows", product.weights)
    integer = "float" not in product.result
    slots = {}
    for size in (1, 2, 4) if integer else (size_of(product.weights), size_of(product.sums)):
        name, arguments = f"emll_transpose_{8 * size}", {"dtype": f"uint{8 * size}"}
        slots[f"transpose[{size}]"] = Kernel(name, "packing.transpose", arguments, effort=2)
    if integer:
        function = "subtract_outer_product"
        slots |= {function: Kernel(f"emll_{function}", f"output_stages.{function}"), **byte_sums()}
    return slots


def byte_sums() -> Slots:
    sums = (_sum(lines, dtype) for lines in ("rows", "columns") for dtype in ("int8", "uint8"))
    return {slot: kernel for each in sums for slot, kernel in each.items()}


def _sum(lines: str, dtype: str) -> Slots:
    name = f"emll_sum_{lines}_{SHORT_NAMES[dtype]}"
    kernel = Kernel(name, f"sums.sum_{lines}", {"dtype": dtype}, effort=2)
    return {f"sum_{lines}[{c_type(dtype)}]": kernel}


def map_kernel(spec: Map) -> Kernel:
    name = "_".join(("emll_map", spec.name, SHORT_NAMES[spec.key], *spec.features))
    schedule = "maps.reduction" if spec.combine else "maps.elementwise"
    return Kernel(name, schedule, {"spec": spec}, spec.features)


def conversion_features(architecture: str, *dtypes: str) -> tuple[str, ...]:
    """The features that it takes to convert these types."""
    return ("vfpv4",) if architecture == "armv7" and "float16" in dtypes else ()
