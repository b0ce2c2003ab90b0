import statistics
from pathlib import Path
from typing import Any

import click
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from emll_tvm.cli.options import choice_option, file_option, gpu_option, progress_bar
from emll_tvm.cli.workloads import ModelOptions, model_options
from emll_tvm.spec.records import Record

TRIALS_IN_A_LINE = 16  # without a terminal, a line of progress follows this many trials


class _ConsoleWatcher:
    def __init__(self, bar: Progress, trials: int) -> None:
        self._bar, self._task = bar, bar.add_task("Compiling kernels", total=trials)
        self._trials = trials

    def progress(self, layer: str, trials: int, speedup: float) -> None:
        text = f"{layer}: best so far {speedup:.2f}x"
        self._bar.update(self._task, description=text, completed=trials)
        if self._bar.disable and not trials % TRIALS_IN_A_LINE:
            self.warn(f"{text}, after {trials} of {self._trials} trials")

    def warn(self, message: str) -> None:
        self._bar.console.out(message, highlight=False)


@click.command()
@click.option(
    "--on",
    "place",
    required=True,
    metavar="PLACE",
    help="adb[:SERIAL], ssh://HOST, rpc://HOST:PORT, tracker://HOST:PORT/KEY, model:CORE or local.",
)
@file_option(
    "--workloads",
    required=True,
    help="A model, or a CSV file with the columns type,m,n,k and optionally threads.",
)
@file_option(
    "--log", required=True, help="Each trial is appended to it, and a stopped run resumes from it."
)
@click.option(
    "--trials",
    type=click.IntRange(1, 10_000),
    default=64,
    show_default=True,
    help="Plans to try for each layer, counting those in the log.",
)
@choice_option(
    "--cluster",
    ["all", "big", "little"],
    "The kinds of core to tune, each on its own.",
    default="all",
)
@click.option("--device", "core", metavar="CORE", help="The core behind an RPC server.")
@gpu_option("Tune the 8-bit layers on the GPU, in place of the cores.")
@model_options
def tune(
    workloads: Path, cluster: str, gpu: str | None, reader: ModelOptions, **options: Any
) -> None:
    """Search for the fastest plan for each layer, for `build --log`."""
    from emll_tvm.tools.tune.tuner import Tuner  # xgboost takes a second to import

    if gpu and cluster != "all":
        raise ValueError("--gpu tunes no core: leave --cluster out")
    layers, choices = reader.of_file(workloads), []
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    with progress_bar(*columns) as bar:
        tuner = Tuner(**options, watcher=_ConsoleWatcher(bar, options["trials"]))
        for choice in tuner.on_gpu(layers) if gpu else tuner.on_cores(layers, cluster):
            choices.append(choice)
            print(f"{choice.workload}, {choice.core.source}: {_verdict(choice)}", flush=True)
    if not choices:
        raise click.ClickException(f"{tuner.place} can run none of the layers in {workloads}")
    mean = statistics.geometric_mean(choice.speedup or 1 for choice in choices)
    label = "modelled" if choices[0].core.modelled else "measured"
    build = f"build --gpu {gpu}" if gpu else "build"
    click.echo(f"Mean gain, {label}: {mean:.2f}x. Pass {tuner.log} to {build} --log.")


def _verdict(choice: Record) -> str:
    text = f"{choice.speedup:.2f}x as fast as untuned" if choice.plan else "no faster plan found"
    if not (time := choice.time or choice.recipe_time):  # older logs lack the untuned time
        return text
    shown = f"{time:,.0f} cycles" if choice.core.modelled else f"{time * 1e6:,.2f} us"
    return f"{text} ({shown})"
