"""Builds agents that hold some plans for one layer, just as a pack would hold them."""

import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

from emll_tvm.compiler.build import write_manifest
from emll_tvm.compiler.catalogue import Catalogue
from emll_tvm.compiler.linking import Linker
from emll_tvm.compiler.objects import KernelCompiler
from emll_tvm.compiler.table import table_source
from emll_tvm.compiler.targets import target_for
from emll_tvm.errors import BuildError
from emll_tvm.spec.manifest import Manifest, read_manifest
from emll_tvm.spec.products import PRODUCTS
from emll_tvm.spec.recipes import Recipe
from emll_tvm.spec.records import AnyPlan, Choice, Record, Testbed
from emll_tvm.spec.workloads import Workload


class TrialPacks(ExitStack):
    """The runtime and each kernel are compiled once, so a further agent mostly needs linking."""

    def __init__(self, recipes: list[Recipe], system: str, gpu: bool = False) -> None:
        super().__init__()
        self._recipes, self._target = recipes, target_for(recipes[0].architecture, system)
        self._gpu = gpu
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self._compiler = self.enter_context(KernelCompiler(self._target, self._folder))
        self._linker = Linker(self._target, None, self._folder, gpu=gpu)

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
        try:
            self._compiler.compile(self.catalogue(workload, core, [plan]).kernels.values())
        except BuildError:
            return False
        return True

    def build(self, workload: Workload, core: Testbed, plans: Sequence[AnyPlan] = ()) -> Manifest:
        """Replaces the previous trial pack. Its agent knows each plan by its index in `plans`."""
        catalogue, pack = self.catalogue(workload, core, plans), self._folder / "pack"
        device = ",".join(recipe.name for recipe in self._recipes)
        self._compiler.compile(catalogue.kernels.values())
        (self._folder / "table.c").write_text(table_source(catalogue, device))
        self._linker.link_agents(list(catalogue.kernels), pack)
        write_manifest(catalogue, device, self._target, pack)
        return read_manifest(pack)
