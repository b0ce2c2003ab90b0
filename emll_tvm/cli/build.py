import signal
from pathlib import Path
from typing import Any

import click

from emll_tvm.cli.options import choice_option, file_option, gpu_option, progress_bar
from emll_tvm.cli.workloads import ModelOptions, model_options
from emll_tvm.compiler.build import build_pack
from emll_tvm.compiler.operators import OPERATORS
from emll_tvm.compiler.targets import SYSTEMS
from emll_tvm.spec.epilogues import ACTIVATIONS
from emll_tvm.spec.logs import choices_in, why_unused
from emll_tvm.spec.manifest import read_manifest
from emll_tvm.spec.records import GPU_RECIPE


@click.command()
@click.option(
    "--device",
    required=True,
    metavar="DEVICE[,DEVICE]",
    help="A core such as cortex-a55, arm64 for every Arm core, host for this computer, or "
    "adb[:SERIAL] for the attached phone.",
)
@click.option(
    "--out", required=True, metavar="PACK", help="The folder to write. A pack there is replaced."
)
@choice_option(
    "--os",
    SYSTEMS,
    "The system that the pack runs on. Left out, the phone's with adb, and otherwise linux.",
)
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
@click.option("--cc", metavar="COMPILER", help="A C compiler for the device, in place of zig.")
@file_option(
    "--log",
    "logs",
    multiple=True,
    help="A log from `tune`, whose plans the pack holds. It may be repeated.",
)
@model_options
def build(
    out: str, workloads: Path | None, logs: tuple[Path, ...], reader: ModelOptions, **options: Any
) -> None:
    """Compile a kernel pack."""
    _stop_as_for_ctrl_c(signal.SIGTERM)
    types = [layer.type for layer in reader.of_file(workloads)]
    by_log = [choices_in([log]) for log in logs]  # read once, since a log may be a pipe
    logged = [choice for choices in by_log for choice in choices]
    with progress_bar() as bar:
        task = bar.add_task("Starting", total=None)

        def report(activity: str, done: int, total: int) -> None:
            bar.update(task, description=activity, completed=done, total=total)

        pack = build_pack(out=out, progress=report, tuned=logged, types=types, **options)
    manifest = read_manifest(pack)
    tuned = [*manifest.plans, *manifest.gpu_plans]
    plans = f", {len(manifest.gpu_kernels)} for OpenCL" if manifest.gpu_kernels else ""
    plans += f", {len(tuned)} tuned plans" if tuned else ""
    click.echo(f"Built {out} for {manifest.device}: {len(manifest.kernels)} kernels{plans}")
    recipes = [*manifest.recipes, *([GPU_RECIPE] if manifest.gpu_kernels else [])]
    for log, choices in zip(logs, by_log, strict=True):
        if reason := why_unused(choices, recipes, tuned):
            click.echo(f"Warning: the pack holds no plan from {log}, {reason}", err=True)


def _stop_as_for_ctrl_c(number: signal.Signals) -> None:
    """Treats the signal like Ctrl-C, so that it leaves no compiler running and no half a pack."""
    before = signal.signal(number, signal.default_int_handler)
    click.get_current_context().call_on_close(lambda: signal.signal(number, before))
