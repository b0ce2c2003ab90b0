"""What `build` and `compile` share: their options, their progress and their logs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from emll_tvm.cli.options import Command, choice_option, file_option, progress_bar, recipe_option
from emll_tvm.compiler.build import Progress
from emll_tvm.compiler.targets import SYSTEMS
from emll_tvm.spec.logs import choices_in, why_unused
from emll_tvm.spec.manifest import Manifest
from emll_tvm.spec.records import GPU_RECIPE

_OPTIONS = (
    click.option(
        "--device",
        required=True,
        metavar="DEVICE[,DEVICE]",
        help="A core such as cortex-a55, arm64 for every Arm core, host for this computer, or "
        "adb[:SERIAL] for the attached phone.",
    ),
    click.option(
        "--out",
        required=True,
        metavar="PACK",
        help="The folder to write. A pack there is replaced.",
    ),
    choice_option(
        "--os",
        SYSTEMS,
        "The system that the pack runs on. Left out, the phone's with adb, and otherwise linux.",
    ),
    click.option("--cc", metavar="COMPILER", help="A C compiler for the device, in place of zig."),
    file_option(
        "--log",
        "logs",
        multiple=True,
        help="A log from `tune`, whose plans the pack holds. It may be repeated.",
    ),
    recipe_option,
)


def building_options(command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


class GivenLogs:
    """Each is read once, since a log may be a pipe."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._by_file = [(file, choices_in([file])) for file in files]
        self.choices = [choice for _, choices in self._by_file for choice in choices]

    def warn_of_unused(self, manifest: Manifest) -> None:
        recipes = [*manifest.recipes, *([GPU_RECIPE] if manifest.gpu_kernels else [])]
        for file, choices in self._by_file:
            if reason := why_unused(choices, recipes, [*manifest.plans, *manifest.gpu_plans]):
                click.echo(f"Warning: the pack holds no plan from {file}, {reason}", err=True)


@contextmanager
def shown_progress(*, or_lines: bool = False) -> Iterator[Progress]:
    """A bar. With `or_lines`, each stage gets a line if there is no terminal to draw on."""
    stages = {"Done"}
    with progress_bar() as bar:
        task = bar.add_task("Starting", total=None)

        def report(stage: str, done: int, total: int) -> None:
            bar.update(task, description=stage, completed=done, total=total)
            if or_lines and bar.disable and stage not in stages:
                stages.add(stage)
                click.echo(stage, err=True)

        yield report
