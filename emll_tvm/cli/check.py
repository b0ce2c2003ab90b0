from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import click

from emll_tvm.cli.inputs import INPUT_OPTIONS, GivenInputs, input_options
from emll_tvm.cli.options import (
    pack_argument,
    place_option,
    require_suitable_options,
    source_option,
)
from emll_tvm.places.names import default_place, is_emulated
from emll_tvm.spec.manifest import Manifest
from emll_tvm.tools.check.check import Outcome, check_pack
from emll_tvm.tools.check.gpu import check_gpu, gpu_loader


@click.command()
@pack_argument
@place_option
@input_options
@source_option
@click.option(
    "--tolerance",
    type=float,
    metavar="X",
    help="For a model: the relative error that an output may have. Left out, 0.001 for floats, "
    "and more for narrower types.",
)
def check(
    manifest: Manifest,
    place: str | None,
    inputs: GivenInputs,
    source: Path | None,
    tolerance: float | None,
) -> None:
    """Compare a model with onnxruntime, or a pack's kernels with numpy."""
    require_suitable_options(manifest, for_models=[*INPUT_OPTIONS, "--model", "--tolerance"])
    if tolerance is not None and not tolerance >= 0:  # which NaN is not either
        raise click.BadParameter("it must be 0 or more", param_hint="--tolerance")
    place = place or default_place(manifest)
    if manifest.model:
        from emll_tvm.cli.check_model import check_model  # onnx is slow to import

        check_model(manifest, place, inputs, source, tolerance)
    else:
        _check_kernels(manifest, place)


def _check_kernels(manifest: Manifest, place: str) -> None:
    cases = failures = 0
    for outcome in chain(check_pack(manifest, place), _check_gpu(manifest, place)):
        cases, failures = cases + outcome.cases, failures + len(outcome.failures)
        if outcome.missing_features:
            click.echo(f"skipped  {outcome.subject}: needs {', '.join(outcome.missing_features)}")
        else:
            click.echo(f"{'FAILED' if outcome.failures else 'ok':8} {outcome.subject}")
        for failure in outcome.failures:
            click.echo(f"         {failure}")
    if failures:
        raise click.ClickException(f"{failures} of {cases} cases are wrong on {place}")
    click.echo(f"All {cases} cases match the reference on {place}")


def _check_gpu(manifest: Manifest, place: str) -> Iterator[Outcome]:
    if not manifest.gpu_kernels:
        return
    with gpu_loader(manifest, place) as load_gpu:
        with load_gpu() as pack:
            click.echo(f"OpenCL: {pack.gpu}")
        if is_emulated(place):
            click.echo(f"{place} has no GPU, so the OpenCL kernels run on this computer's device")
        yield from check_gpu(manifest, load_gpu)
