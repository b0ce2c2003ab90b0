"""Builds agents that hold what is being tried, as a pack would: plans, drafts or a model."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace

from emll_tvm.compiler.build import write_manifest
from emll_tvm.compiler.catalogue import Catalogue
from emll_tvm.compiler.kernels import PANEL_TILE, Kernel
from emll_tvm.compiler.linking import Linker
from emll_tvm.compiler.objects import KernelCompiler
from emll_tvm.compiler.table import table_source
from emll_tvm.compiler.targets import target_for
from emll_tvm.drafts import DraftFolder
from emll_tvm.errors import BuildError
from emll_tvm.spec.epilogues import KEEP_SUMS
from emll_tvm.spec.manifest import Manifest, read_manifest
from emll_tvm.spec.models import ListedModel
from emll_tvm.spec.paths import PATHS
from emll_tvm.spec.products import PRODUCTS
from emll_tvm.spec.recipes import Recipe
from emll_tvm.spec.records import AnyPlan, Choice, Draft, Record, Testbed
from emll_tvm.spec.types import size_of
from emll_tvm.spec.workloads import Workload
from emll_tvm.tools.bench.stopwatch import DRAFTS


class TrialPacks(ExitStack):
    """The runtime and each kernel are compiled once, so a further agent mostly needs linking."""

    def __init__(self, recipes: list[Recipe], system: str, gpu: bool = False) -> None:
        super().__init__()
        self._recipes, self._target = recipes, target_for(recipes[0].architecture, system)
        self._gpu = gpu
        self._folder = self.enter_context(DraftFolder())
        self._compiler = self.enter_context(KernelCompiler(self._target, self._folder))
        self._linker = Linker(self._target, None, self._folder, gpu=gpu, recipes=recipes)
        self.pack = self._folder / "pack"
        self.pack.mkdir()

    def catalogue(
        self, workload: Workload, core: Testbed, plans: Iterable[AnyPlan] = ()
    ) -> Catalogue:
        operators = [PRODUCTS[workload.layer_type.product].operator]
        choices = [Choice(Record(workload, core, "chosen", plan), "trial") for plan in plans]
        if not self._gpu:
            return Catalogue(self._recipes, operators, choices)
        from emll_tvm.compiler.opencl_table import gpu_kernels  # which loads TVM

        catalogue = Catalogue(self._recipes, operators)
        catalogue.gpu = gpu_kernels(choices)
        return catalogue

    def compiles(self, workload: Workload, core: Testbed, plan: AnyPlan) -> bool:
        return self.compile(self.catalogue(workload, core, [plan]).kernels.values())

    def compiles_draft(self, layers: Sequence[Workload], draft: Draft) -> bool:
        return self.compile(self._drafts(layers, [draft]).kernels.values())

    def build(self, workload: Workload, core: Testbed, plans: Sequence[AnyPlan] = ()) -> Manifest:
        """Replaces the previous trial pack. Its agent knows each plan by its index in `plans`."""
        device = ",".join(recipe.name for recipe in self._recipes)
        return self._build(self.catalogue(workload, core, plans), device)

    def build_drafts(self, layers: Sequence[Workload], drafts: Sequence[Draft]) -> Manifest:
        """The same for drafts of the first recipe."""
        return self._build(self._drafts(layers, drafts), DRAFTS)

    def build_model(self, catalogue: Catalogue, model: ListedModel) -> Manifest:
        """Its weights must be in `pack` already."""
        return self._build(catalogue, ",".join(recipe.name for recipe in self._recipes), model)

    def _drafts(self, layers: Sequence[Workload], drafts: Sequence[Draft]) -> Catalogue:
        """To compile less, a draft borrows those kernels that its layers hardly run."""
        recipes = [generic := replace(self._recipes[0], cores={})]
        for number, draft in enumerate(drafts):
            own = replace(generic, name=f"draft {number}", settings=dict(draft.settings))
            recipes.append(replace(own, tile_kib=draft.tile_kib, weights_kib=draft.weights_kib))
        recipes += self._recipes[1:]
        products = {layer.layer_type.product for layer in layers}
        others = [name for name, path in PATHS.items() if path.product.name not in products]
        catalogue = Catalogue(recipes, [PRODUCTS[x].operator for x in products], left_out=others)
        types = [layer.layer_type for layer in layers]
        fuses = all(size_of(each.result) == 1 for each in types)
        # Unpacked operands may change places, and then end within a panel.
        for variant in catalogue.variants if all(each.packed for each in types) else ():
            usual = catalogue.variant_for(generic.name, variant.path.name).slots
            for slot in variant.slots.keys() & usual.keys():
                if slot.form != PANEL_TILE or (fuses and slot.epilogue == KEEP_SUMS):
                    variant.slots[slot] = usual[slot]
        return catalogue

    def compile(self, kernels: Iterable[Kernel]) -> bool:
        """Tells whether they all compile."""
        try:
            self._compiler.compile(kernels)
        except BuildError:
            return False
        return True

    def _build(
        self, catalogue: Catalogue, device: str, model: ListedModel | None = None
    ) -> Manifest:
        self._compiler.compile(catalogue.kernels.values())
        (self._folder / "table.c").write_text(table_source(catalogue, device))
        self._linker.link_agents(list(catalogue.kernels), self.pack)
        write_manifest(catalogue, device, self._target, self.pack, model)
        return read_manifest(self.pack)
