import statistics
from pathlib import Path

import click
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from emll_tvm.cli.workloads import ModelOptions, model_options
from emll_tvm.spec.structs import GPUS

TRIALS_IN_A_LINE = 16  # where there is no terminal for a bar


class _Watcher:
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
@click.option(
    "--workloads",
    required=True,
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="A model, or a CSV file with the columns type,m,n,k and optionally threads.",
)
@click.option(
    "--log",
    required=True,
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Each trial is appended to it, and a stopped run resumes from it.",
)
@click.option(
    "--trials",
    type=click.IntRange(1, 10_000),
    default=64,
    show_default=True,
    help="Plans to try for each layer, counting those in the log.",
)
@click.option(
    "--cluster",
    type=click.Choice(["all", "big", "little"], case_sensitive=False),
    default="all",
    show_default=True,
    help="The kinds of core to tune, each on its own.",
)
@click.option("--device", metavar="CORE", help="The core behind an RPC server, which cannot say.")
@click.option(
    "--gpu",
    type=click.Choice(list(GPUS), case_sensitive=False),
    help="Tune the 8-bit layers on the GPU, in place of the cores.",
)
@model_options
def tune(
    place: str,
    workloads: Path,
    log: Path,
    trials: int,
    cluster: str,
    device: str | None,
    gpu: str | None,
    reader: ModelOptions,
) -> None:
    """Search for the fastest plan for each layer, for `build --log`."""
    from emll_tvm.tools.tune import tuner  # xgboost takes a second to import

    if gpu and cluster != "all":
        raise ValueError("--gpu tunes no core: leave --cluster out")
    usual = "the default plan" if gpu else "the recipe's plan"
    layers, console = reader.of_file(workloads), Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    choices = []
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        run = place, layers, log, trials, _Watcher(bar, trials)
        for choice in tuner.tune_gpu(*run, device) if gpu else tuner.tune(*run, cluster, device):
            choices.append(choice)
            gain = f"{choice.speedup:.2f}x {usual}" if choice.plan else usual
            print(f"{choice.workload}, {choice.core.source}: {gain}", flush=True)
    if not choices:
        raise click.ClickException(f"{place} can run none of the layers in {workloads}")
    mean = statistics.geometric_mean(choice.speedup or 1 for choice in choices)
    label = "modelled" if choices[0].core.modelled else "measured"
    build = f"build --gpu {gpu}" if gpu else "build"
    click.echo(f"Mean gain, {label}: {mean:.2f}x. Pass {log} to {build} --log.")
