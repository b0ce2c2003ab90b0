"""The list of a pack's kernels. It drives the build, the kernel table, `inspect` and the tests."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from emll_tvm.compiler import kernels
from emll_tvm.compiler.kernels import PANEL_TILE, Kernel, Slots, StageSlot, TileSlot
from emll_tvm.compiler.operators import GEMMS, MAPS, OPERATORS
from emll_tvm.compiler.tuned_plans import known_arguments, tile_heights
from emll_tvm.spec.epilogues import KEEP_SUMS
from emll_tvm.spec.limits import MAX_ROWS
from emll_tvm.spec.maps import Map
from emll_tvm.spec.paths import PATHS, KernelPath
from emll_tvm.spec.recipes import Recipe
from emll_tvm.spec.records import Choice, Plan
from emll_tvm.spec.settings import Settings
from emll_tvm.spec.types import size_of


@dataclass(frozen=True)
class Variant:
    """One recipe's GEMM kernels for one path."""

    recipe: Recipe
    path: KernelPath
    settings: Settings
    slots: dict[TileSlot, Kernel]
    suffix: str = ""  # of the names of its kernels, if they are for one layer

    @property
    def usual_settings(self) -> Settings:
        """The recipe's. A tuned variant changes them only for its tiles of whole panels."""
        return self.recipe.settings[self.path.recipe_key]


@dataclass(frozen=True)
class GpuKernels:
    sources: dict[str, str]  # the OpenCL C of each, by name
    table: str  # C that defines `gpu_table`
    tuned: Sequence[Choice] = ()


@dataclass(frozen=True)
class ModelKernels:
    fingerprint: str
    kernels: dict[str, Kernel]
    program: str  # C that defines `program`


class Catalogue:
    gpu: GpuKernels | None = None
    model: ModelKernels | None = None

    def __init__(
        self,
        recipes: list[Recipe],
        operators: Sequence[str] = OPERATORS,
        choices: Iterable[Choice] = (),
        left_out: Collection[str] = (),  # the names of paths
        fused: Sequence[str] = (),  # the activations that GEMM kernels apply themselves
    ) -> None:
        self.recipes, self.operators, self.fused = recipes, operators, fused
        self.architecture = recipes[0].architecture
        common = set.intersection(*(set(recipe.needs) for recipe in recipes))
        self.required_features = [feature for feature in recipes[0].features if feature in common]
        products = {product for name in operators for product in GEMMS.get(name, ())}
        self.variants = [
            Variant(recipe, path, settings, kernels.tiles(path, settings, fused))
            for recipe in recipes
            for key, settings in recipe.settings.items()
            for path in PATHS.values()
            if path.recipe_key == key
            if path.product.name in products and path.name not in left_out
        ]
        used = {variant.path for variant in self.variants}
        used = {path for path in used if path.layout in used}
        self.variants = [variant for variant in self.variants if variant.path in used]
        lost = {PATHS[name].product.name for name in left_out if not PATHS[name].direct}
        self.whole_operators = [name for name in operators if lost.isdisjoint(GEMMS.get(name, ()))]
        self.paths = {path: kernels.packing(path) for path in PATHS.values() if path in used}
        self.tuned = [
            (choice, self._tuned_variant(choice))
            for choice in choices
            if isinstance(choice.record.plan, Plan) and PATHS[choice.record.plan.path] in used
        ]
        offered = {feature for recipe in recipes for feature in recipe.features}
        self.shared: Slots = kernels.byte_sums() if "sum" in operators else {}
        self.stages: dict[StageSlot, Kernel] = {}
        if "requantize" in operators:
            self.stages |= kernels.requantizing_stages(self.architecture)
        for path in self.paths:
            self.shared |= kernels.helpers(path.product)
            self.stages |= kernels.product_stages(path.product, self.architecture)
        if any(slot.sums == "int32" for slot in self.stages):
            self.shared |= kernels.wide_stages()
        self.maps: list[tuple[Map, Kernel]] = []
        settled = set()  # those with a kernel that every CPU of the pack can run
        for spec in _maps_for(self.architecture):
            wanted = spec.operator in operators and (spec.name, spec.key) not in settled
            if wanted and set(spec.features) <= offered:
                self.maps.append((spec, kernels.map_kernel(spec)))
                if set(spec.features) <= common:
                    settled.add((spec.name, spec.key))

    def variant_for(self, recipe: str, path: str) -> Variant:
        """As the runtime chooses. A recipe without that path borrows the first that has it, or if
        it is for in-order cores, the last such."""
        variants = [variant for variant in self.variants if variant.path.name == path]
        in_order = any(each.in_order for each in self.recipes if each.name == recipe)
        lenders = [v for v in reversed(variants) if in_order and v.recipe.in_order] + variants
        return next((v for v in variants if v.recipe.name == recipe), lenders[0])

    def _tuned_variant(self, choice: Choice) -> Variant:
        """To keep a pack small, the recipe's kernels stay where the layer runs none."""
        record, plan = choice.record, choice.record.plan
        assert isinstance(plan, Plan)
        usual = self.variant_for(record.core.recipe, plan.path)
        if usual.path.beside:
            slots = kernels.tiles(usual.path, plan.settings, self.fused)
            return replace(usual, settings=plan.settings, slots=slots)
        layer = record.workload
        heights = set(tile_heights(plan, layer.n if plan.transposed else layer.m))
        fuses = size_of(layer.layer_type.result) == size_of(usual.path.product.result)

        def runs(slot: TileSlot) -> bool:
            return slot.rows in heights and not plan.narrow and is_applied(slot)

        def runs_edge(slot: TileSlot) -> bool:
            has_edges = (
                plan.narrow or (layer.m if plan.transposed else layer.n) % usual.path.columns
            )
            return slot.rows == MAX_ROWS and bool(has_edges) and is_applied(slot)

        def is_applied(slot: TileSlot) -> bool:
            return fuses or slot.epilogue == KEEP_SUMS

        known = known_arguments(plan, layer)
        slots = {slot: kernel for slot, kernel in usual.slots.items() if slot.form != PANEL_TILE}
        for slot, kernel in kernels.tiles(usual.path, plan.settings, self.fused).items():
            if slot.form == PANEL_TILE:
                special = kernels.specialised(kernel, known, plan.panels_first)
                slots[slot] = special if runs(slot) else usual.slots.get(slot, kernel)
            elif known and "EDGE" in slot.form and runs_edge(slot):
                slots[slot] = kernels.specialised(kernel, known, panels_first=False)
        suffix = kernels.special_suffix(known, plan.panels_first)
        return replace(usual, settings=plan.settings, slots=slots, suffix=suffix)

    @property
    def kernels(self) -> dict[str, Kernel]:
        """Each once: recipes with the same settings share their kernels."""
        variants = [*self.variants, *(variant for _, variant in self.tuned)]
        found = [kernel for variant in variants for kernel in variant.slots.values()]
        found += [kernel for slots in self.paths.values() for kernel in slots.values()]
        found += [*self.shared.values(), *self.stages.values(), *(k for _, k in self.maps)]
        return {kernel.name: kernel for kernel in found} | (
            self.model.kernels if self.model else {}
        )


def _maps_for(architecture: str) -> Iterator[Map]:
    for spec in MAPS:
        types = (*spec.outputs, *spec.inputs.values())
        features = spec.features + kernels.conversion_features(architecture, *types)
        if spec.fuses and architecture == "armv7" and not features:
            yield replace(spec, features=("vfpv4",))  # without it, fusing is slowly emulated
        yield replace(spec, features=features)
