import difflib
import re
from pathlib import Path
from typing import Any

import click

from emll_tvm import PackError, __version__, load
from emll_tvm.cli.inspect_model import model_kernel, show_model
from emll_tvm.cli.options import (
    gpu_option,
    pack_argument,
    place_option,
    require_suitable_options,
    source_option,
)
from emll_tvm.cli.tables import library_sizes, show_fields, show_table
from emll_tvm.compiler.catalogue import Catalogue
from emll_tvm.places.names import default_place
from emll_tvm.spec.manifest import Manifest
from emll_tvm.spec.recipes import parse_recipe
from emll_tvm.spec.records import listed_choices
from emll_tvm.spec.workloads import LAYER_TYPES
from emll_tvm.tools.layers import plan_for


@click.command()
@pack_argument
@click.option("--kernels", "listing", is_flag=True, help="List the name of every kernel.")
@click.option("--shape", metavar="MxNxK", help="Show the plan for a layer of this shape.")
@click.option(
    "--type",
    "type_name",
    type=click.Choice(list(LAYER_TYPES), case_sensitive=False),
    default="f32",
    show_default=True,
    help="The layer's type. A final p means packed weights.",
)
@click.option("--threads", default=1, show_default=True, help="The most that the plan may use.")
@gpu_option("Show the GPU's plan.")
@place_option
@click.option("--tir", metavar="KERNEL", help="Show a kernel's scheduled TIR.")
@click.option("--asm", metavar="KERNEL", help="Show a kernel's assembly, or its OpenCL C.")
@source_option
def inspect(
    manifest: Manifest,
    listing: bool,
    shape: str | None,
    tir: str | None,
    asm: str | None,
    source: Path | None,
    **layer: Any,
) -> None:
    """Show a pack's contents, the plan for a shape, or a kernel's code."""
    for_kernels = ["--shape", "--type", "--threads", "--gpu"]
    require_suitable_options(manifest, for_models=["--model"], for_kernels=for_kernels)
    if listing:
        click.echo("\n".join([*manifest.kernels, *manifest.gpu_kernels]))
    if shape is not None:
        _show_plan(manifest, shape, **layer)
    if tir is not None:
        click.echo(_code(manifest, tir, source, assembly=False))
    if asm is not None:
        click.echo(_code(manifest, asm, source, assembly=True))
    if not listing and shape is tir is asm is None:
        _show_target(manifest)
        if manifest.model:
            show_model(manifest, layer["place"])
        else:
            _show_kernels(manifest)
        _show_tuned(manifest)


def _show_target(manifest: Manifest) -> None:
    show_fields(
        device=f"{manifest.device} ({manifest.architecture})",
        os=manifest.os,
        needs=", ".join(manifest.features) or "no CPU feature",
        built_by=f"emll-tvm {manifest.built_by}",
    )


def _show_kernels(manifest: Manifest) -> None:
    show_fields(
        operators=", ".join(manifest.operators),
        **({"fused": ", ".join(manifest.fused)} if manifest.fused else {}),
        kernels=len(manifest.kernels),
        libraries=library_sizes(manifest),
    )
    table = [("recipe", "path", "tile", "settings", "needs")] + [
        (v.recipe, v.path, f"{v.rows}x{v.columns}", v.settings, ", ".join(v.features))
        for v in manifest.variants
    ]
    show_table(table)
    if manifest.gpu_kernels:
        show_table([[name] for name in ("OpenCL kernel", *manifest.gpu_kernels)])


def _show_tuned(manifest: Manifest) -> None:
    if choices := listed_choices(manifest):
        rows = [
            (str(record.workload), record.plan.name, f"{record.speedup:.2f}x", origin)
            for record, origin in choices
            if record.plan
        ]
        show_table([("tuned layer", "settings", "gain", "origin"), *rows])


def _show_plan(
    manifest: Manifest, shape: str, type_name: str, threads: int, gpu: str | None, place: str | None
) -> None:
    place = place or default_place(manifest)
    extents = re.fullmatch(r"\s*(\d+)\s*[x,]\s*(\d+)\s*[x,]\s*(\d+)\s*", shape, re.IGNORECASE)
    if not extents:
        raise click.BadParameter(f"{shape!r} is not MxNxK, as in 23x1536x320", param_hint="--shape")
    m, n, k = map(int, extents.groups())
    with load(manifest.folder, on=place, threads=threads, gpu=gpu) as pack:
        plan = plan_for(pack, LAYER_TYPES[type_name], m, n, k)
    packed = [name for name, packs in (("a", plan.packs_a), ("b", plan.packs_b)) if packs]
    show_fields(
        layer=f"{type_name} {m}x{n}x{k} on {place}" + (", transposed" if plan.transposed else ""),
        kernel=plan.kernel.decode(),
        block=f"{plan.block_rows}x{plan.block_columns}x{plan.block_depth}",
        packs=" and ".join(packed) or "nothing",
        threads=plan.threads,
        origin=plan.origin.decode(errors="replace"),
    )


def _code(manifest: Manifest, name: str, source: Path | None, *, assembly: bool) -> str:
    """Compiles the kernel again from the pack's recipes, which needs the release that built it."""
    if name in manifest.gpu_kernels:
        if not assembly:
            raise PackError(f"{name} is an OpenCL kernel: --asm shows its source")
        return manifest.opencl_source(name)
    if name not in manifest.kernels:
        nearest = difflib.get_close_matches(name, [*manifest.kernels, *manifest.gpu_kernels], n=1)
        hint = f"; the nearest is {nearest[0]}" if nearest else ""
        raise PackError(f"the pack has no kernel {name!r}{hint}. --kernels lists them")
    if manifest.built_by != __version__:
        raise PackError(f"emll-tvm {manifest.built_by} built this pack: use it to see the code")
    from emll_tvm.compiler.lowering import define, machine_code

    recipes = [parse_recipe(*recipe) for recipe in manifest.recipes.items()]
    if manifest.model:
        kernel = model_kernel(manifest, name, recipes, listed_choices(manifest), source)
    else:
        kernel = Catalogue(recipes, choices=listed_choices(manifest), fused=manifest.fused).kernels[
            name
        ]
    function = define(kernel, manifest.architecture)
    if assembly:
        return str(machine_code(function, kernel, manifest.os).inspect_source("asm"))
    return str(function.prim_func().script())
