"""The list of a pack's kernels. It drives the build, the kernel table, `inspect` and the tests."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from emll_tvm.compiler.operators import GEMMS, MAPS, OPERATORS
from emll_tvm.compiler.tuned_plans import tile_heights
from emll_tvm.spec.maps import Map
from emll_tvm.spec.paths import PATHS, KernelPath
from emll_tvm.spec.recipes import Recipe
from emll_tvm.spec.records import Choice, Plan
from emll_tvm.spec.settings import EDGE_TILES, IN_PLACE_ROWS, Settings
from emll_tvm.spec.types import size_of
from emll_tvm.spec.workloads import LAYER_TYPES

SHORT_NAMES = {
    "float32": "f32",
    "float16": "f16",
    "int8": "s8",
    "uint8": "u8",
    "int16": "s16",
    "uint16": "u16",
    "int32": "s32",
}


@dataclass(frozen=True)
class Kernel:
    name: str
    schedule: (
        str  # "module.function" in emll_tvm.kernels.schedules, named so that TVM need not be loaded
    )
    arguments: Mapping[str, object] = field(default_factory=dict)
    features: tuple[str, ...] = ()  # beyond the architecture's baseline


# Kernels by their place in a struct of kernel_table.h, written as a C designator.
Slots = dict[str, Kernel]


@dataclass(frozen=True)
class Variant:
    recipe: Recipe
    path: KernelPath
    settings: Settings
    slots: Slots

    @property
    def usual_settings(self) -> Settings:
        """The recipe's, which the special kernels keep in a tuned variant too."""
        return self.recipe.settings[self.path.name]


@dataclass(frozen=True)
class GpuKernels:
    sources: dict[str, str]  # the OpenCL C of each, by name
    table: str  # C that defines `gpu_table`
    tuned: Sequence[Choice] = ()


class Catalogue:
    gpu: GpuKernels | None = None

    def __init__(
        self,
        recipes: list[Recipe],
        operators: Sequence[str] = OPERATORS,
        choices: Iterable[Choice] = (),
        left_out: Collection[str] = (),  # the names of paths
    ) -> None:
        self.recipes, self.operators = recipes, operators
        self.architecture = recipes[0].architecture
        self.required_features = [
            feature
            for feature in recipes[0].features
            if all(feature in r.features for r in recipes)
        ]
        products = {product for name in operators for product in GEMMS.get(name, ())}
        self.variants = [
            _variant(recipe, PATHS[name], settings)
            for recipe in recipes
            for name, settings in recipe.settings.items()
            if PATHS[name].product.name in products and name not in left_out
        ]
        used = {variant.path for variant in self.variants}
        lost = {PATHS[name].product.name for name in left_out if not PATHS[name].direct}
        self.whole_operators = [name for name in operators if lost.isdisjoint(GEMMS.get(name, ()))]
        self.paths = {path: dict(_packing_kernels(path)) for path in PATHS.values() if path in used}
        self.tuned = [
            (choice, self._tuned_variant(choice))
            for choice in choices
            if isinstance(choice.record.plan, Plan) and PATHS[choice.record.plan.path] in used
        ]
        offered = {feature for recipe in recipes for feature in recipe.features}
        self.shared = {
            slot: kernel
            for users, slot, kernel in _shared_kernels(self.architecture)
            if users & set(operators) and set(kernel.features) <= offered
        }
        self.maps: list[tuple[Map, Kernel]] = []
        settled = set()  # those with a kernel that every CPU of the pack can run
        for spec in _maps_for(self.architecture):
            wanted = set(spec.operators) & set(operators) and (spec.name, spec.key) not in settled
            if wanted and set(spec.features) <= offered:
                self.maps.append((spec, _map_kernel(spec)))
                if set(spec.features) <= set(self.required_features):
                    settled.add((spec.name, spec.key))

    def variant_for(self, recipe: str, path: str) -> Variant:
        """As the runtime chooses: a recipe without that path borrows the first that has it."""
        variants = [variant for variant in self.variants if variant.path.name == path]
        return next((v for v in variants if v.recipe.name == recipe), variants[0])

    def _tuned_variant(self, choice: Choice) -> Variant:
        """To keep a pack small, the recipe's kernels stay where the layer runs none."""
        record, plan = choice.record, choice.record.plan
        assert isinstance(plan, Plan)
        usual = self.variant_for(record.core.recipe, plan.path)
        heights = set(
            tile_heights(plan, record.workload.n if plan.transposed else record.workload.m)
        )
        fuses = size_of(LAYER_TYPES[record.workload.type].result) == size_of(
            usual.path.product.fused_result
        )

        def runs(kernel: Kernel) -> bool:
            return kernel.arguments["rows"] in heights and (fuses or not kernel.arguments["fused"])

        slots = {
            slot: kernel if runs(kernel) else usual.slots.get(slot, kernel)
            for slot, kernel in _gemm_kernels(usual.path, plan.settings)
        }
        slots |= _special_kernels(usual.path, usual.settings)
        return replace(usual, settings=plan.settings, slots=slots)

    @property
    def kernels(self) -> dict[str, Kernel]:
        """Each once: recipes that make the same choices share their kernels."""
        variants = [*self.variants, *(variant for _, variant in self.tuned)]
        groups = [*(variant.slots for variant in variants), *self.paths.values(), self.shared]
        kernels = [kernel for slots in groups for kernel in slots.values()]
        return {kernel.name: kernel for kernel in (*kernels, *(kernel for _, kernel in self.maps))}


def c_type(dtype: str) -> str:
    return f"EMLL_{SHORT_NAMES[dtype].upper()}"


def _variant(recipe: Recipe, path: KernelPath, settings: Settings) -> Variant:
    slots = dict([*_gemm_kernels(path, settings), *_special_kernels(path, settings)])
    return Variant(recipe, path, settings, slots)


def _gemm_kernels(path: KernelPath, settings: Settings) -> Iterator[tuple[str, Kernel]]:
    for rows in range(1, settings.rows + 1):
        if path.product.dynamic:
            yield f"dynamic[{rows - 1}]", _gemm_kernel(path, settings, rows, fused=True)
            continue
        for fused in (False,) if path.direct else (False, True):
            yield f"kernels[{fused:d}][{rows - 1}]", _gemm_kernel(path, settings, rows, fused)


def _special_kernels(path: KernelPath, settings: Settings) -> Iterator[tuple[str, Kernel]]:
    """For an unpacked, row-major b, for one long row, and for the last columns."""
    for rows in range(1, IN_PLACE_ROWS + 1) if path.can_read_in_place else ():
        kernel = _gemm_kernel(replace(path, in_place=True), settings.in_place, rows, fused=False)
        yield f"in_place[{rows - 1}]", kernel
    for fused in (False, True) if path.can_read_in_place and settings.order == "plain" else ():
        yield f"twins[{fused:d}]", _gemm_kernel(replace(path, twin=True), settings, 1, fused)
    for fused in (False, True) if path.edge_columns else ():
        for rows, vectors in EDGE_TILES:
            if (edge := path.at_edge(vectors)).columns < path.columns:
                kernel = _gemm_kernel(edge, settings.at_edge(vectors), rows, fused)
                yield f"edges[{fused:d}][{rows.bit_length() - 1}][{vectors - 1}]", kernel


def _gemm_kernel(path: KernelPath, settings: Settings, rows: int, fused: bool) -> Kernel:
    stage = "fused" if fused else "sums"
    name = f"emll_gemm_{path.name}_{rows}x{path.columns}_{stage}_{settings.name}"
    arguments = {"path": path, "settings": settings, "rows": rows, "fused": fused}
    schedule = "dynamic.gemm" if path.product.dynamic else "gemm.gemm"
    return Kernel(name, schedule, arguments, path.features)


def _packing_kernels(path: KernelPath) -> Iterator[tuple[str, Kernel]]:
    if path.product.dynamic:
        for function in ("quantize_rows", "sum_blocks")[: 1 + bool(path.block_header)]:
            yield (
                function,
                Kernel(
                    f"emll_{function}_{path.name}",
                    f"dynamic.{function}",
                    {"path": path},
                    path.features,
                ),
            )
    for order in () if path.direct else ("row", "column")[path.product.dynamic :]:
        name = f"emll_pack_weights_{path.name}_{order}_major"
        arguments = {"path": path, "k_contiguous": order == "column"}
        yield (
            f"pack_weights[EMLL_{order.upper()}_MAJOR]",
            Kernel(name, "packing.pack_weights", arguments),
        )
    for dtype in path.input_types:
        if dtype != path.a_type or path.row_group > 1:
            name = f"emll_pack_rows_{path.name}_from_{SHORT_NAMES[dtype]}"
            arguments = {"path": path, "source_type": dtype}
            yield (
                f"pack_rows[{c_type(dtype)}]",
                Kernel(name, "packing.pack_rows", arguments, _to_convert(path.architecture, dtype)),
            )


def _shared_kernels(architecture: str) -> Iterator[tuple[set[str], str, Kernel]]:
    """Each after the operators that use it."""
    integer = {"gemm_s8", "gemm_u8", "gemm_s16"}
    for size, users in (
        (1, integer),
        (2, integer | {"gemm_f16"}),
        (4, integer | {"gemm_f16", "gemm_f32"}),
    ):
        name, dtype = f"emll_transpose_{8 * size}", f"uint{8 * size}"
        yield users, f"transpose[{size}]", Kernel(name, "packing.transpose", {"dtype": dtype})
    for function in ("sum_rows", "sum_columns"):
        for dtype in ("int8", "uint8"):
            kernel = Kernel(
                f"emll_{function}_{SHORT_NAMES[dtype]}", f"sums.{function}", {"dtype": dtype}
            )
            users = {"sum", "linear_int8"} if (function, dtype) == ("sum_rows", "int8") else {"sum"}
            yield integer | users, f"{function}[{c_type(dtype)}]", kernel
    for function in ("quantize_int8", "quantize_int4", "import_int4"):
        kernel = Kernel(f"emll_{function}", f"quantized_weights.{function}")
        yield {f"linear_{function[-4:]}"}, function, kernel
    function = "subtract_outer_product"
    yield integer, function, Kernel(f"emll_{function}", f"output_stages.{function}")
    for rounding in ("single", "double", "float", "floor", "float_away"):
        for dtype in ("int8", "int16"):
            name = f"emll_requantize_{rounding}_{8 * size_of(dtype)}"
            kernel = Kernel(
                name, "output_stages.requantize", {"rounding": rounding, "dtype": dtype}
            )
            slot = f"requantize[EMLL_ROUND_{rounding.upper()}][{size_of(dtype)}]"
            yield integer | {"requantize"}, slot, kernel
    for sums, dtype, users in (
        ("float32", "float32", {"gemm_f32", "gemm_f16"}),
        ("float32", "float16", {"gemm_f16"}),
        ("float16", "float16", {"gemm_f16"}),
        ("int32", "int32", integer),
    ):
        if sums == "float16" and architecture == "armv7":  # which has no such sums
            continue
        name = f"emll_blend_{SHORT_NAMES[sums]}_to_{SHORT_NAMES[dtype]}"
        kernel = Kernel(
            name,
            "output_stages.blend",
            {"sum_type": sums, "dtype": dtype},
            _to_convert(architecture, dtype),
        )
        yield users, f"blend[{c_type(sums)}][{c_type(dtype)}]", kernel


def _to_convert(architecture: str, *dtypes: str) -> tuple[str, ...]:
    """The features that it takes to convert these types."""
    return ("vfpv4",) if architecture == "armv7" and "float16" in dtypes else ()


def _maps_for(architecture: str) -> Iterator[Map]:
    for spec in MAPS:
        features = spec.features + _to_convert(architecture, *spec.outputs, *spec.inputs.values())
        if spec.fuses and architecture == "armv7" and not features:
            yield replace(spec, features=("vfpv4",))  # without it, fusing is slowly emulated
        yield replace(spec, features=features)


def _map_kernel(spec: Map) -> Kernel:
    name = "_".join(("emll_map", spec.name, SHORT_NAMES[spec.key], *spec.features))
    schedule = "maps.reduction" if spec.combine else "maps.elementwise"
    return Kernel(name, schedule, {"spec": spec}, spec.features)
