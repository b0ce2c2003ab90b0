"""How the commands print fields, tables and sizes."""

from collections.abc import Sequence, Sized

import click

from emll_tvm.spec.manifest import Manifest
from emll_tvm.spec.models import WEIGHTS_FILE, ListedRoute
from emll_tvm.tools.tables import aligned


def show_fields(**fields: object) -> None:
    for name, value in fields.items():
        click.echo(f"{name.replace('_', ' '):10}{value}")


def show_table(table: Sequence[Sequence[str]], figures: Sequence[int] = ()) -> None:
    click.echo("\n".join(["", *aligned(table, figures)]))


def counted(items: Sized, noun: str) -> str:
    return f"{len(items)} {noun}{'s' * (len(items) != 1)}"


def library_sizes(manifest: Manifest) -> str:
    libraries = sorted(manifest.folder.rglob("libemll*.so"))
    return ", ".join(f"{lib.name} {lib.stat().st_size / 1000:.0f} KB" for lib in libraries)


def model_sizes(manifest: Manifest, route: ListedRoute) -> dict[str, str]:
    return {
        "libraries": library_sizes(manifest),
        "weights": _size(manifest.file(WEIGHTS_FILE).stat().st_size),
        "arena": f"{_size(route.arena_bytes)}, for at most {_size(route.most_alive)} alive at once",
    }


def _size(count: int) -> str:
    for unit, name in ((10**9, "GB"), (10**6, "MB"), (10**3, "KB")):
        if count >= unit:
            return f"{count / unit:.1f} {name}"
    return f"{count} bytes"
