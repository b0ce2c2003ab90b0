from pathlib import Path
from typing import Any

import click

from emll_tvm.cli.building import GivenLogs, building_options, shown_progress
from emll_tvm.cli.options import file_option, gpu_option
from emll_tvm.cli.workloads import ModelOptions, model_options
from emll_tvm.compiler.build import build_pack
from emll_tvm.compiler.operators import OPERATORS
from emll_tvm.spec.epilogues import ACTIVATIONS
from emll_tvm.spec.manifest import read_manifest


@click.command()
@building_options
@click.option(
    "--ops", metavar="LIST", help=f"Hold only these operators, of: gemm, {', '.join(OPERATORS)}."
)
@file_option(
    "--workloads",
    help="A CSV file of layers, or a model. Hold only what their types need, and any --ops.",
)
@click.option(
    "--fuse",
    default="",
    metavar="LIST",
    help=f"Compile these activations into the GEMM kernels, of: {', '.join(ACTIVATIONS)}.",
)
@gpu_option("Add kernels for 8-bit products on the GPU.")
@model_options
def build(
    out: str, workloads: Path | None, logs: tuple[Path, ...], reader: ModelOptions, **options: Any
) -> None:
    """Compile a kernel pack."""
    types = [layer.type for layer in reader.of_file(workloads)]
    given = GivenLogs(logs)
    with shown_progress() as progress:
        pack = build_pack(out=out, progress=progress, tuned=given.choices, types=types, **options)
    manifest = read_manifest(pack)
    tuned = [*manifest.plans, *manifest.gpu_plans]
    plans = f", {len(manifest.gpu_kernels)} for OpenCL" if manifest.gpu_kernels else ""
    plans += f", {len(tuned)} tuned plans" if tuned else ""
    click.echo(f"Built {out} for {manifest.device}: {len(manifest.kernels)} kernels{plans}")
    given.warn_of_unused(manifest)
