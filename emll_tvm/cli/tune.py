import shlex
import statistics
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from emll_tvm.cli.inputs import shape_option
from emll_tvm.cli.options import (
    RECIPE_SOURCES,
    choice_option,
    file_option,
    gpu_option,
    progress_bar,
    recipe_option,
)
from emll_tvm.cli.workloads import ModelOptions, model_options
from emll_tvm.places.names import is_modelled
from emll_tvm.spec.records import Record, Testbed
from emll_tvm.spec.workloads import Workload

if TYPE_CHECKING:
    from emll_tvm.tools.tune.model_trials import GivenModel
    from emll_tvm.tools.tune.tuner import Tuner

TRIALS_IN_A_LINE = 16  # without a terminal, a line of progress follows this many trials


class _ConsoleWatcher:
    def __init__(self, bar: Progress) -> None:
        self._bar, self._task = bar, bar.add_task("Compiling kernels", total=None)

    def progress(self, subject: str, trials: int, wanted: int, speedup: float) -> None:
        text = f"{subject}: best so far {speedup:.2f}x"
        self._bar.update(self._task, description=text, completed=trials, total=wanted)
        if self._bar.disable and trials and not trials % TRIALS_IN_A_LINE:
            self.warn(f"{text}, after {trials} of {wanted} trials")

    def warn(self, message: str) -> None:
        self._bar.console.out(message, highlight=False)


@click.command()
@click.argument("model", required=False, type=click.Path(path_type=Path, readable=False))
@click.option(
    "--on",
    "place",
    required=True,
    metavar="PLACE",
    help="adb[:SERIAL], ssh://HOST, rpc://HOST:PORT, tracker://HOST:PORT/KEY, model:CORE or local.",
)
@file_option(
    "--workloads",
    help="Tune these layers: a model, or a CSV file of type,m,n,k and optionally threads.",
)
@file_option(
    "--recipe-out",
    metavar="FOLDER",
    help="Tune the cores themselves, and write a recipe for each kind into this folder.",
)
@file_option(
    "--log",
    help="Each trial is appended to it, and a stopped run resumes from it. With --recipe-out, "
    "the default is a file in that folder.",
)
@click.option(
    "--trials",
    type=click.IntRange(1, 10_000),
    default=64,
    show_default=True,
    help="Plans to try for each layer, counting those in the log. A recipe's longest search takes "
    "as many.",
)
@choice_option(
    "--cluster",
    ["all", "big", "little"],
    "The kinds of core to tune, each on its own.",
    default="all",
)
@click.option("--device", "core", metavar="CORE", help="The core behind an RPC server.")
@recipe_option
@gpu_option("Tune the 8-bit layers on the GPU, in place of the cores.")
@shape_option("For a MODEL: an input's shape, as `compile` takes it.")
@model_options
def tune(
    model: Path | None,
    shapes: dict[str, str],
    workloads: Path | None,
    recipe_out: Path | None,
    log: Path | None,
    cluster: str,
    gpu: str | None,
    reader: ModelOptions,
    **options: Any,
) -> None:
    """Search for the fastest plans for an ONNX MODEL or for some layers, or for a core's recipe."""
    from emll_tvm.tools.tune.model_trials import GivenModel
    from emll_tvm.tools.tune.recipes import LOG_NAME  # xgboost takes a second to import
    from emll_tvm.tools.tune.tuner import Tuner

    if gpu and cluster != "all":
        raise ValueError("--gpu tunes no core: leave --cluster out")
    if shapes and not model:
        model, workloads = workloads, None
    if (model or shapes) and (workloads or recipe_out or gpu or reader.rows or reader.layout):
        raise click.UsageError(
            "a model is tuned as `compile` takes it: leave out --workloads, --recipe-out, --gpu, "
            "--rows and --layout"
        )
    if recipe_out and (workloads or gpu or options["own_recipes"] or any(reader)):
        raise click.UsageError("--recipe-out tunes no layer: it takes no workloads, GPU or recipe")
    if not recipe_out and not ((workloads or model) and log):
        raise click.UsageError("give a MODEL or --workloads, and --log; or else --recipe-out")
    layers = [] if model else reader.of_file(workloads)
    log = log or Path(recipe_out or "", LOG_NAME)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    with progress_bar(*columns) as bar:
        tuner = Tuner(**options, log=log, watcher=_ConsoleWatcher(bar))
        if recipe_out:
            ending = _tune_recipes(tuner, recipe_out, cluster)
        elif model:
            ending = _tune_model(tuner, GivenModel(model, shapes, reader.weights), cluster)
        elif not (ending := _tune_layers(tuner, layers, cluster, gpu)):
            raise click.ClickException(f"{tuner.place} can run none of the layers in {workloads}")
    click.echo(ending)


def _tune_recipes(tuner: "Tuner", folder: Path, cluster: str) -> str:
    """Returns what to say at the end."""
    from emll_tvm.tools.tune.recipes import WrittenRecipe, tune_recipes

    written, label = [], _label(tuner)
    for result in tune_recipes(tuner, folder, cluster):
        if isinstance(result, WrittenRecipe):
            written.append(result)
            speed = f"{result.gain:.2f}x the {label} speed of our recipe {result.rival}"
            print(f"Wrote {result.file}, with {speed}", flush=True)
        else:
            changes = ", ".join(result.changes) or "nothing changed"
            print(f"{result.title}: {result.gain:.2f}x, {changes}", flush=True)
    if not (better := [each.file for each in written if each.is_better]):
        return "Our recipes are as fast here, so there is nothing to use."
    sources = [folder] if len(better) == len(written) else better
    recipes = [word for source in sources for word in ("--recipe", source)]
    return _advice(tuner, [each.device for each in written], *recipes)


def _tune_model(tuner: "Tuner", model: "GivenModel", cluster: str) -> str:
    """Returns what to say at the end."""
    from emll_tvm.tools.tune.model import ModelResult

    has_plans = False
    for result in tuner.on_model(model, cluster):
        if isinstance(result, ModelResult):
            core, before, after = result
            print(f"The whole model, {core.source}: {_gain(core, before, after)}", flush=True)
        else:
            choice, has_plans = result.choice, has_plans or bool(result.choice.plan)
            print(f"{choice.workload} ({choice.layer}): {_verdict(*result)}", flush=True)
    if not has_plans:
        return "No plan is faster than the untuned one, so there is nothing to use."
    words = [word for pair in model.shapes.items() for word in ("--shape", "=".join(pair))]
    words += ["--weights", model.weights] if model.weights else []
    return _advice(tuner, tuner.recipe_names(), *words, *_log_options(tuner), model=model.file)


def _tune_layers(tuner: "Tuner", layers: list[Workload], cluster: str, gpu: str | None) -> str:
    """Returns what to say at the end, which is nothing if no layer ran."""
    choices = []
    for choice, changes in tuner.on_gpu(layers) if gpu else tuner.on_cores(layers, cluster):
        choices.append(choice)
        print(f"{choice.workload}, {choice.core.source}: {_verdict(choice, changes)}", flush=True)
    if not choices:
        return ""
    mean = statistics.geometric_mean(choice.speedup or 1 for choice in choices)
    ending = f"Mean gain, {_label(tuner)}: {mean:.2f}x."
    if not any(choice.speedup for choice in choices):
        return f"{ending} No plan is faster than the untuned one, so there is nothing to use."
    before = sum(choice.recipe_time or 0 for choice in choices)
    after = sum(choice.time or choice.recipe_time or 0 for choice in choices)
    words = [*_log_options(tuner), *(["--gpu", gpu] if gpu else [])]
    advice = _advice(tuner, tuner.recipe_names(), *words)
    return f"{ending} All layers together: {_gain(choices[0].core, before, after)}.\n{advice}"


def _log_options(tuner: "Tuner") -> list[object]:
    sources = click.get_current_context().meta.get(RECIPE_SOURCES, ())
    return [*(word for source in sources for word in ("--recipe", source)), "--log", tuner.log]


def _advice(tuner: "Tuner", devices: list[str], *words: object, model: Path | None = None) -> str:
    is_phone = tuner.place.lower().startswith("adb")
    device = tuner.place if is_phone else ",".join(dict.fromkeys(devices))
    action = ["compile", model] if model else ["build"]
    command = ["emll-tvm", *action, "--device", device, *words, "--out", "pack"]
    return f"To use it, run: {shlex.join(map(str, command))}"


def _label(tuner: "Tuner") -> str:
    return "modelled" if is_modelled(tuner.place) else "measured"


def _verdict(choice: Record, changes: list[str]) -> str:
    before = choice.recipe_time  # which older logs lack
    if not (choice.plan and choice.time and before):
        return "no faster plan found" + (f" ({_time(choice.core, before)})" if before else "")
    return f"{_gain(choice.core, before, choice.time)} as fast as untuned: {', '.join(changes)}"


def _gain(core: Testbed, before: float, after: float) -> str:
    return f"{_time(core, before)} -> {_time(core, after)}, {before / after:.2f}x"


def _time(core: Testbed, time: float) -> str:
    return f"{time:,.0f} cycles" if core.modelled else f"{time * 1e6:,.2f} us"
