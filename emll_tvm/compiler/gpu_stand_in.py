"""Builds a runtime for this computer around the OpenCL kernels of a pack for another."""

from dataclasses import replace
from pathlib import Path

from emll_tvm.compiler.build import write_manifest
from emll_tvm.compiler.catalogue import Catalogue, GpuKernels
from emll_tvm.compiler.devices import recipes_for
from emll_tvm.compiler.linking import Linker
from emll_tvm.compiler.table import table_source
from emll_tvm.compiler.targets import target_for
from emll_tvm.errors import PackError
from emll_tvm.spec.manifest import GPU_TABLE, Manifest, read_manifest
from emll_tvm.spec.release import VERSION


def build_stand_in(manifest: Manifest, folder: Path) -> Manifest:
    """A pack that has only the agent for the GPU."""
    if manifest.built_by not in ("0.1.0", VERSION):  # whose OpenCL tables have one form
        raise PackError(
            f"emll-tvm {manifest.built_by} built this pack: use it to check the OpenCL kernels "
            "on this computer"
        )
    catalogue = _without_kernels(Catalogue(recipes_for(["host"]), ["gemm_s8", "gemm_u8"]))
    sources = {name: manifest.opencl_source(name) for name in manifest.gpu_kernels}
    catalogue.gpu = GpuKernels(sources, manifest.file(GPU_TABLE).read_text())
    target, pack = target_for(catalogue.architecture), folder / "pack"
    (folder / "table.c").write_text(table_source(catalogue, "host"))
    Linker(target, None, folder, gpu=True).link_gpu_agent_alone(pack)
    write_manifest(catalogue, "host", target, pack)
    return read_manifest(pack)


def _without_kernels(catalogue: Catalogue) -> Catalogue:
    """A call on the GPU is validated against the CPU's variants, but runs none of their code."""
    catalogue.variants = [replace(variant, slots={}) for variant in catalogue.variants]
    catalogue.paths = {path: {} for path in catalogue.paths}
    catalogue.shared, catalogue.stages, catalogue.maps = {}, {}, []
    return catalogue
