"""The options, and the progress bar, that several commands share."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import click
from click.core import ParameterSource
from rich.console import Console
from rich.progress import Progress, ProgressColumn

from emll_tvm.spec.manifest import Manifest, read_manifest
from emll_tvm.spec.models import ListedModel
from emll_tvm.spec.names import printable
from emll_tvm.spec.recipe_files import read_recipes
from emll_tvm.spec.recipes import Recipe
from emll_tvm.spec.structs import GPUS

Command = Callable[..., None]
RECIPE_SOURCES = "emll_tvm.recipes"  # where a command finds --recipe as it was typed

pack_argument = click.argument(
    "manifest", metavar="PACK", callback=lambda _, __, value: read_manifest(Path(value))
)
place_option = click.option(
    "--on",
    "place",
    metavar="PLACE",
    help="local, qemu:CPU, model:CORE, adb[:SERIAL], ssh://HOST, rpc://HOST:PORT or "
    "tracker://HOST:PORT/KEY. Left out, local if the pack runs here, and otherwise qemu.",
)
file_option = partial(click.option, metavar="FILE", type=click.Path(path_type=Path, readable=False))


def choice_option(
    name: str, choices: Iterable[str], help: str, default: str | None = None
) -> Callable[[Command], Command]:
    choice = click.Choice(list(choices), case_sensitive=False)
    return click.option(name, type=choice, default=default, show_default=True, help=help)


def _read_recipes(context: click.Context, _: object, sources: Sequence[Path]) -> list[Recipe]:
    context.meta[RECIPE_SOURCES] = sources
    return read_recipes(sources)


recipe_option = file_option(
    "--recipe",
    "own_recipes",
    multiple=True,
    callback=_read_recipes,
    help="A recipe, or a folder of them, for the cores that it lists. It may be repeated.",
)
gpu_option = partial(choice_option, "--gpu", GPUS)
source_option = file_option(
    "--model", "source", help="For a model: its ONNX file, if that has moved since `compile`."
)


def source_model(model: ListedModel, given: Path | None) -> Path:
    if not given and not Path(model.source).is_file():
        raise ValueError(
            f"the pack was compiled from {printable(model.source)}, which is no longer there: "
            "name the ONNX file with --model"
        )
    return given or Path(model.source)


def require_suitable_options(
    manifest: Manifest, *, for_models: Iterable[str] = (), for_kernels: Iterable[str] = ()
) -> None:
    """Refuses an option that is only for the other kind of pack."""
    context, kinds = click.get_current_context(), ["kernels from `build`", "a model from `compile`"]
    other, held = kinds if manifest.model else reversed(kinds)
    unsuitable = set(for_kernels if manifest.model else for_models)
    for option in (x for x in context.command.params if x.opts[0] in unsuitable):
        if context.get_parameter_source(option.name or "") != ParameterSource.DEFAULT:
            raise click.UsageError(
                f"{option.opts[0]} is for a pack of {other}, and {manifest.folder} holds {held}"
            )


def progress_bar(*columns: ProgressColumn) -> Progress:
    """It is drawn only if standard error is a terminal, and vanishes when it ends."""
    console = Console(stderr=True)
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
