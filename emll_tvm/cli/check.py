import click

from emll_tvm.api.manifest import Manifest
from emll_tvm.checking.check import check_pack
from emll_tvm.cli.options import pack_argument, place_option
from emll_tvm.devices.places import default_place


@click.command()
@pack_argument
@place_option
def check(manifest: Manifest, place: str | None) -> None:
    """Run every kernel that the place can run, against numpy."""
    place = place or default_place(manifest)
    cases = failures = 0
    for outcome in check_pack(manifest, place):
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
