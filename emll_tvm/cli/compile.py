from pathlib import Path
from typing import Any

import click

from emll_tvm.api.model import model_of
from emll_tvm.cli.building import GivenLogs, building_options, shown_progress
from emll_tvm.cli.inputs import shape_option
from emll_tvm.cli.options import choice_option
from emll_tvm.cli.tables import counted, model_sizes, show_fields
from emll_tvm.spec.manifest import read_manifest
from emll_tvm.spec.models import PRECISIONS
from emll_tvm.spec.names import shown


@click.command()
@click.argument("model", type=click.Path(path_type=Path, readable=False))
@building_options
@shape_option("An input's shape, as in x=1x3x224x224, or with a range, as in input_ids=1x1..128.")
@choice_option("--weights", PRECISIONS, "Run a float model's products in this precision.")
def compile(model: Path, out: str, logs: tuple[Path, ...], **options: Any) -> None:
    """Compile an ONNX MODEL into a pack."""
    from emll_tvm.graph.compiling import compile_model  # onnx is slow to import

    given = GivenLogs(logs)
    with shown_progress(or_lines=True) as progress:
        pack = compile_model(model, out=out, tuned=given.choices, progress=progress, **options)
    manifest = read_manifest(pack)
    listed = model_of(manifest)
    counts = [counted(listed.routes[0].layers, "layer"), counted(manifest.kernels, "kernel")]
    counts += [counted(manifest.plans, "tuned plan")] if manifest.plans else []
    click.echo(f"Compiled {out} for {manifest.device}: {', '.join(counts)}")
    show_fields(**model_sizes(manifest, listed.routes[0]))
    for name, change in listed.moved.items():
        click.echo(f"On a sample, {listed.weights} moved the output {shown(name)} by {change:.2%}")
    given.warn_of_unused(manifest)
