"""The options, and the progress bar, that several commands share."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import click
from rich.console import Console
from rich.progress import Progress, ProgressColumn

from emll_tvm.spec.manifest import read_manifest
from emll_tvm.spec.structs import GPUS

Command = Callable[..., None]

pack_argument = click.argument(
    "manifest", metavar="PACK", callback=lambda _, __, value: read_manifest(Path(value))
)
place_option = click.option(
    "--on",
    "place",
    metavar="PLACE",
    help="local, qemu:CPU, model:CORE, adb[:SERIAL], ssh://HOST, rpc://HOST:PORT or "
    "tracker://HOST:PORT/KEY. Left out, local if the pack runs here, and otherwise qemu:max.",
)
file_option = partial(click.option, metavar="FILE", type=click.Path(path_type=Path, readable=False))


def choice_option(
    name: str, choices: Iterable[str], help: str, default: str | None = None
) -> Callable[[Command], Command]:
    choice = click.Choice(list(choices), case_sensitive=False)
    return click.option(name, type=choice, default=default, show_default=True, help=help)


gpu_option = partial(choice_option, "--gpu", GPUS)


def progress_bar(*columns: ProgressColumn) -> Progress:
    """It is drawn only if standard error is a terminal, and vanishes when it ends."""
    console = Console(stderr=True)
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
