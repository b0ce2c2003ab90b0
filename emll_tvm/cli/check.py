from collections.abc import Iterator
from itertools import chain

import click

from emll_tvm.cli.options import pack_argument, place_option
from emll_tvm.places.names import default_place, is_emulated
from emll_tvm.spec.manifest import Manifest
from emll_tvm.tools.check.check import Outcome, check_pack
from emll_tvm.tools.check.gpu import check_gpu, gpu_loader


@click.command()
@pack_argument
@place_option
def check(manifest: Manifest, place: str | None) -> None:
    """Run every kernel that the place can run, against numpy."""
    place = place or default_place(manifest)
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
