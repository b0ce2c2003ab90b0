"""Builds a pack."""

import json
import shutil
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict
from itertools import count
from os import PathLike
from pathlib import Path

from emll_tvm.compiler.build_files import write_build_files
from emll_tvm.compiler.catalogue import Catalogue, GpuKernels
from emll_tvm.compiler.devices import destination_for
from emll_tvm.compiler.linking import Linker
from emll_tvm.compiler.objects import KERNELS_PER_WORKER, KernelCompiler
from emll_tvm.compiler.operators import chosen_operators
from emll_tvm.compiler.replacing import files_in, staged_pack
from emll_tvm.compiler.table import table_source
from emll_tvm.compiler.targets import Target
from emll_tvm.compiler.trimming import trimmed_catalogue
from emll_tvm.compiler.tuned_plans import gpu_winners, winners
from emll_tvm.errors import BuildError
from emll_tvm.spec.epilogues import ACTIVATIONS, activation_named
from emll_tvm.spec.headers import HEADERS, RUNTIME
from emll_tvm.spec.logs import choices_in, ranked, shipped_logs
from emll_tvm.spec.manifest import (
    FORMAT,
    FORMAT_VERSION,
    GPU_TABLE,
    MODEL_VERSION,
    ListedVariant,
    opencl_file,
)
from emll_tvm.spec.models import ListedModel
from emll_tvm.spec.recipes import Recipe
from emll_tvm.spec.records import Choice, to_json
from emll_tvm.spec.release import VERSION
from emll_tvm.spec.structs import GPUS
from emll_tvm.spec.workloads import LAYER_TYPES

PACKAGE = Path(__file__).parents[1]
LOADER = ["__init__.py", "drafts.py", "errors.py", "processes.py", "py.typed"]
LOADER += ["api/**/*.py", "places/*.py", "spec/*.py"]

# Called with what is going on, the steps done, and the steps in all.
Progress = Callable[[str, int, int], None]


def build_pack(
    device: str | Sequence[str],
    out: str | PathLike[str],
    ops: str | Sequence[str] | None = None,
    cc: str | None = None,
    progress: Progress = lambda *_: None,
    os: str | None = None,
    tuned: Sequence[Choice] = (),
    types: Collection[str] = (),
    gpu: str | None = None,
    fuse: str | Sequence[str] = (),
    own_recipes: Sequence[Recipe] = (),
) -> Path:
    """With the `types` of some workloads, the pack is trimmed to them and to `ops`."""
    name, recipes, target = destination_for(device, os, own_recipes)
    operators = chosen_operators(None if ops is None else _listed_names(ops))
    logged = ranked([*choices_in(shipped_logs()), *tuned])
    choices = winners(logged, recipes)
    fused = _activations(fuse)
    if types:
        named = [] if ops is None else operators
        catalogue = trimmed_catalogue(recipes, types, named, choices, fused)
    else:
        catalogue = Catalogue(recipes, operators, choices, fused=fused)
    if fused and not any("float" in path.product.result for path in catalogue.paths):
        raise BuildError("--fuse needs a product with float results, and this pack would hold none")
    if gpu is not None:
        catalogue.gpu = _gpu_kernels(gpu, catalogue, logged, types if ops is None else ())
    with staged_pack(out) as staged:
        trimmed_to = catalogue.operators if types else None
        linker = Linker(
            target, cc or None, staged.parent, gpu is not None, trimmed_to, recipes=recipes
        )
        assemble(catalogue, name, linker, staged, progress)
    return Path(out).resolve()


def _gpu_kernels(
    gpu: str, catalogue: Catalogue, logged: Sequence[Choice], only_types: Collection[str]
) -> GpuKernels:
    if not isinstance(gpu, str) or gpu.lower() not in GPUS:
        raise BuildError(f"gpu is {gpu!r}; it can be {' or '.join(GPUS)}")
    if not {"gemm_s8", "gemm_u8"} & set(catalogue.operators):
        raise BuildError("the GPU multiplies 8-bit matrices, so --gpu needs gemm_s8 or gemm_u8")
    from emll_tvm.compiler.opencl_table import gpu_kernels  # which loads TVM

    products = {variant.path.product.name for variant in catalogue.variants}
    types = only_types or [name for name, kind in LAYER_TYPES.items() if kind.product in products]
    return gpu_kernels(gpu_winners(logged, types))


def _activations(given: str | Sequence[str]) -> list[str]:
    names = {activation_named(name) or name for name in _listed_names(given or ())}
    if unknown := sorted(names - ACTIVATIONS.keys()):
        raise BuildError(f"unknown activation {unknown[0]!r}; there are {', '.join(ACTIVATIONS)}")
    return [name for name in ACTIVATIONS if name in names]


def _listed_names(given: str | Sequence[str]) -> list[str]:
    text = given if isinstance(given, str) else ",".join(given)
    return list(dict.fromkeys(text.lower().replace(",", " ").split()))


def assemble(
    catalogue: Catalogue,
    device: str,
    linker: Linker,
    pack: Path,
    progress: Progress,
    model: ListedModel | None = None,
    model_plans: Sequence[Choice] = (),
) -> None:
    target, kernels, done = linker.target, catalogue.kernels, count(1)
    steps = len(kernels) + 1
    progress("Compiling kernels", 0, steps)
    with KernelCompiler(target, pack.parent, len(kernels) // KERNELS_PER_WORKER) as compiler:
        compiler.compile(kernels.values(), lambda: progress("Compiling kernels", next(done), steps))
    progress("Linking (a minute or two the first time)", steps - 1, steps)
    (pack.parent / "table.c").write_text(table_source(catalogue, device))
    linker.link(list(kernels), pack)
    _copy(RUNTIME, ["include/*.h"], pack)
    _copy(RUNTIME / "compat", [] if model else ["include/*.h"], pack)
    _copy(PACKAGE, LOADER, pack / "python/emll_tvm")
    _copy(RUNTIME, HEADERS, pack / "python/emll_tvm/runtime")
    if catalogue.gpu:
        _write_opencl(catalogue.gpu, pack)
    write_build_files(target, pack)
    write_manifest(catalogue, device, target, pack, model, model_plans)
    progress("Done", steps, steps)


def write_manifest(
    catalogue: Catalogue,
    device: str,
    target: Target,
    pack: Path,
    model: ListedModel | None = None,
    model_plans: Sequence[Choice] = (),
) -> None:
    variants = [ListedVariant.of(v.recipe.name, v.path, v.settings) for v in catalogue.variants]
    manifest = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "built_by": VERSION,
        "device": device,
        "architecture": catalogue.architecture,
        "os": target.os,
        "features": catalogue.required_features,
        "operators": catalogue.operators,
        "recipes": {recipe.name: recipe.text for recipe in catalogue.recipes},
        "variants": [variant.to_json() for variant in variants],
        "plans": [_plan_entry(choice) for choice, _ in catalogue.tuned],
        "gpu_plans": list(map(_plan_entry, catalogue.gpu.tuned)) if catalogue.gpu else [],
        "kernels": list(catalogue.kernels),
        "gpu_kernels": list(catalogue.gpu.sources) if catalogue.gpu else [],
        "files": files_in(pack),
    }
    if catalogue.fused:  # otherwise the first release can read this manifest too
        manifest["fused"] = catalogue.fused
    if model:
        plans = [*map(_plan_entry, model_plans)]
        manifest |= {"version": MODEL_VERSION, "model": asdict(model), "plans": plans}
    (pack / "manifest.json").write_text(json.dumps(manifest, indent=1) + "\n")


def _write_opencl(gpu: GpuKernels, pack: Path) -> None:
    """For `inspect` and `check`. The libraries hold their own copy."""
    (pack / GPU_TABLE).parent.mkdir()
    (pack / GPU_TABLE).write_text(gpu.table)
    for kernel, source in gpu.sources.items():
        (pack / opencl_file(kernel)).write_text(source)


def _plan_entry(choice: Choice) -> dict[str, object]:
    return to_json(choice.record) | {"origin": choice.origin}


def _copy(source: Path, patterns: Sequence[str], target: Path) -> None:
    for file in (file for pattern in patterns for file in source.glob(pattern)):
        copy = target / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
