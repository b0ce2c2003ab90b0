import shutil
from collections.abc import Iterator

import click

from emll_tvm.compiler.devices import recipe_for
from emll_tvm.errors import BuildError, PlaceError
from emll_tvm.places.adb import attached_devices
from emll_tvm.places.description import Cluster, Description
from emll_tvm.places.names import describe


@click.command()
@click.argument("place", required=False)
def devices(place: str | None) -> None:
    """List this computer and the phones that adb sees, or describe one PLACE."""
    for line in _lines(describe(place)) if place else _attached():
        click.echo(line)


def _attached() -> Iterator[str]:
    yield from _lines(describe("local"))
    if not shutil.which("adb"):
        yield "No phone can be listed, since adb is not installed."
        return
    phones = attached_devices()
    if not phones:
        yield "adb sees no phone: plug one in, and turn on USB debugging in its developer options."
    for phone in phones:
        name = f"adb:{phone.serial}"
        try:
            yield from _lines(describe(name), phone.model)
        except PlaceError as error:
            yield f"{name}  {phone.state}"
            yield f"  {error}"


def _lines(description: Description, model: str = "") -> Iterator[str]:
    if not description.architecture:
        yield f"{description.name}  answers, but cannot tell its cores"
        return
    system = f"{description.architecture} {description.os}"
    facts = (description.name, model, system, ",".join(description.features))
    yield "  ".join(filter(None, facts))
    for cluster in description.clusters:
        speed = f"{cluster.max_khz / 1e6:.2f} GHz" if cluster.max_khz else ""
        cpus = f"CPUs {','.join(map(str, cluster.cpus))}"
        yield "  " + "  ".join(filter(None, (cpus, speed, _core(description, cluster))))


def _core(description: Description, cluster: Cluster) -> str:
    try:
        recipe = recipe_for(description, cluster)
    except BuildError:
        return "no recipe runs on it"
    names = [name for name, parts in recipe.cores.items() if cluster.part in parts]
    core = names[0] if names else f"part {cluster.part:#x}" if cluster.part else ""
    return f"{core}  recipe {recipe.name}".strip()
