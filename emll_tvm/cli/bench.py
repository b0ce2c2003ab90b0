import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from emll_tvm.api.model import model_of
from emll_tvm.cli.inputs import INPUT_OPTIONS, GivenInputs, input_options
from emll_tvm.cli.options import (
    choice_option,
    file_option,
    gpu_option,
    pack_argument,
    require_suitable_options,
)
from emll_tvm.cli.workloads import ModelOptions, model_options
from emll_tvm.reference.samples import sample_inputs
from emll_tvm.spec.limits import MAX_THREADS
from emll_tvm.spec.manifest import Manifest
from emll_tvm.spec.workloads import Workload, without_threads
from emll_tvm.tools.bench import reports
from emll_tvm.tools.bench.benchmark import Benchmark, Result, default_timed_place, default_workloads
from emll_tvm.tools.bench.model_reports import model_report, write_model_json
from emll_tvm.tools.bench.models import time_model
from emll_tvm.tools.bench.stopwatch import NoGpuError, require_timeable


@click.command()
@pack_argument
@click.option(
    "--on",
    "place",
    metavar="PLACE",
    help="Any place but qemu. Left out, local if the pack runs here, or else the cycle model.",
)
@file_option(
    "--workloads",
    help="A model, or a CSV file of type,m,n,k and optionally threads. Left out, a few layers.",
)
@file_option("--json", "json_file", help="Write the results as JSON.")
@file_option("--plot", help="Draw them, as PNG, SVG or PDF.")
@choice_option(
    "--cluster", ["big", "little"], "Run on the fastest cores, or on the slowest.", default="big"
)
@click.option(
    "--modelled",
    "with_model",
    is_flag=True,
    help="On a real device: set the cycle model's time for its core beside each measured one.",
)
@gpu_option("Time only the GPU. Left out, the CPU and then any GPU that the pack has kernels for.")
@model_options
@input_options
@click.option(
    "--threads",
    type=click.IntRange(1, MAX_THREADS),
    default=1,
    metavar="N",
    help="For a model: the most threads that it may use. Left out, 1.",
)
def bench(
    manifest: Manifest,
    place: str | None,
    json_file: Path | None,
    cluster: str,
    with_model: bool,
    inputs: GivenInputs,
    threads: int,
    **for_kernels: Any,
) -> None:
    """Time a model and its layers, or single layers on a pack's kernels."""
    require_suitable_options(
        manifest,
        for_models=[*INPUT_OPTIONS, "--threads"],
        for_kernels=["--workloads", "--plot", "--gpu", "--rows", "--weights", "--layout"],
    )
    place = place or default_timed_place(manifest)
    open_benchmark = partial(Benchmark, manifest, place, cluster == "big", with_model)
    if manifest.model:
        _bench_model(manifest, open_benchmark, json_file, inputs, threads)
    else:
        _bench_kernels(manifest, place, open_benchmark, json_file, **for_kernels)


def _bench_model(
    manifest: Manifest,
    open_benchmark: Callable[[], Benchmark],
    json_file: Path | None,
    inputs: GivenInputs,
    threads: int,
) -> None:
    model = model_of(manifest)
    if (arrays := inputs.arrays(model)) is None:
        arrays = sample_inputs(model.inputs, model.samples[-1])
    _require_writable([json_file] if json_file else [], inputs.archive)
    benchmark = open_benchmark()
    timed = time_model(benchmark, arrays, threads)
    click.echo("\n".join(model_report(benchmark, timed)))
    if benchmark.model:
        seconds = time_model(benchmark.model, arrays, 1).seconds
        ratio = f"{timed.seconds / seconds:.2f} times that"
        click.echo(f"\nModelled on one thread: {seconds * 1e3:,.3f} ms. This run took {ratio}")
    if json_file:
        with _writing(json_file):
            write_model_json(benchmark, timed, json_file)


def _bench_kernels(
    manifest: Manifest,
    place: str,
    open_benchmark: Callable[[], Benchmark],
    json_file: Path | None,
    workloads: Path | None,
    plot: Path | None,
    gpu: str | None,
    reader: ModelOptions,
) -> None:
    layers = reader.of_file(workloads) or default_workloads(manifest)
    cpu_layers = [] if gpu else layers
    gpu_layers = without_threads(layer for layer in layers if layer.suits_gpu)
    if gpu and (workloads or not gpu_layers):  # then an unsuitable layer is listed, with the reason
        gpu_layers = without_threads(layers)
    elif not gpu and not manifest.gpu_kernels:
        gpu_layers = []
    for layer in cpu_layers:
        require_timeable(place, layer)
    if plot:
        _require_plottable(plot, len(cpu_layers) + len(gpu_layers))
    _require_writable([file for file in (json_file, plot) if file], workloads)

    benchmark = open_benchmark()
    table, results = (
        reports.Table(layers, benchmark.modelled, bool(benchmark.model)),
        list[Result](),
    )
    try:
        for result in _results(benchmark, cpu_layers, gpu_layers):
            if not results or result.gpu != results[-1].gpu:
                gap = "\n" if results else ""
                click.echo(f"{gap}{reports.heading(benchmark, result.gpu)}\n\n{table.header()}")
            click.echo(table.row(result))
            results.append(result)
    finally:  # if the device is unplugged, the results so far are still written
        if any(result.outcome != "skipped" for result in results):
            _write(benchmark, results, json_file, plot)

    outcomes = [result.outcome for result in results]
    if wrong := outcomes.count("wrong"):
        raise click.ClickException(f"{wrong} of {len(results)} results are wrong on {place}")
    if "right" not in outcomes:
        raise click.ClickException(f"the pack can run none of these layers on {place}")


def _results(
    benchmark: Benchmark, cpu_layers: list[Workload], gpu_layers: list[Workload]
) -> Iterator[Result]:
    if cpu_layers:
        yield from benchmark.run(cpu_layers)
    try:
        if gpu_layers:
            yield from benchmark.run(gpu_layers, gpu=True)
    except NoGpuError as reason:
        if not cpu_layers:
            raise
        click.echo(f"\nThe GPU was not timed: {reason}")


def _require_plottable(plot: Path, bars: int) -> None:
    if plot.suffix.lower() not in reports.PLOT_SUFFIXES:
        raise ValueError(f"--plot is {plot}; end its name with {', '.join(reports.PLOT_SUFFIXES)}")
    if bars > reports.MAX_BARS:
        raise ValueError(f"a plot holds at most {reports.MAX_BARS} workloads, and there are {bars}")
    if not find_spec("matplotlib"):
        raise ValueError("--plot needs matplotlib: pip install matplotlib")


def _require_writable(files: list[Path], read: Path | None) -> None:
    taken = {os.path.realpath(read)} if read else set()
    for file in files:
        if os.path.realpath(file) in taken:
            raise ValueError(f"{file} is named twice, and would be overwritten")
        taken.add(os.path.realpath(file))
        with _writing(file):
            existed = os.path.lexists(file)
            file.open("a").close()
            if not existed:
                file.unlink()


def _write(
    benchmark: Benchmark, results: list[Result], json_file: Path | None, plot: Path | None
) -> None:
    for file, write in ((json_file, reports.write_json), (plot, reports.write_plot)):
        if file:
            with _writing(file):
                write(benchmark, results, file)


@contextmanager
def _writing(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ValueError(f"cannot write {file}: {error.strerror}") from None
