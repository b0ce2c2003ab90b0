#!/usr/bin/env python3
"""Models the cycles of whole models on one thread, beside those recorded for ONNX Runtime."""

import csv
import statistics
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

import click
import onnx
from comparison_reports import draw_models, models_table
from cycles import measure
from listed_models import LISTED, Trial, listed, reference

import emll_tvm
from emll_tvm.api.model import model_of
from emll_tvm.places.cycle_model import emulator
from emll_tvm.places.cycle_model.cores import CORES
from emll_tvm.spec.manifest import read_manifest
from emll_tvm.spec.models import PRECISIONS

SCRIPTS = Path(__file__).parent
RECORDED = SCRIPTS / "peers/models.csv"


def link_bench(pack: Path, program: Path, *more: str | Path) -> Path:
    sources = [SCRIPTS / "peers/bench_model.c", SCRIPTS / "model_adapter.c", *more]
    headers = [SCRIPTS / "peers", Path(emulator.__file__).parent, pack / "include"]
    flags = ["-O2", *(f"-I{folder}" for folder in headers), "-lm", "-o", program]
    subprocess.run(["aarch64-linux-gnu-gcc", *sources, pack / "lib/libemll.a", *flags], check=True)
    return program


def bench_arguments(trial: Trial, folder: Path) -> list[str]:
    """Writes the inputs and the expected output. Gives bench_model's arguments after PATH."""
    session, (feed,) = reference(trial.file), trial.feeds
    session.run(None, feed)[0].tofile(folder / "expected")
    arguments = [folder / "expected", trial.tolerance]
    for number, name in enumerate(port.name for port in session.get_inputs()):
        feed[name].tofile(file := folder / f"input{number}")
        onnx_type = onnx.helper.np_dtype_to_tensor_dtype(feed[name].dtype)
        arguments += [name, onnx_type, "x".join(map(str, feed[name].shape)), file]
    return [*map(str, arguments)]


def cycles_of(core: str, command: list[str]) -> int:
    return measure(core, command)[0].cycles


def our_command(trial: Trial, core: str, weights: str | None, folder: Path) -> list[str]:
    pack = folder / f"{core}-{weights}"
    emll_tvm.compile(trial.file, f"cortex-{core}", pack, shapes=trial.shapes, weights=weights)
    for output, change in model_of(read_manifest(pack)).moved.items():
        print(f"{trial.name}: {weights} moves {output} by {change:.2%}")
    return [str(link_bench(pack, pack.with_suffix(".bench"))), str(pack)]


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice([*LISTED]))
@click.option("--core", "cores", multiple=True, type=click.Choice([*CORES]), default=[*CORES])
@click.option("--weights", type=click.Choice(PRECISIONS), help="Compare this with our own fp32.")
@click.option("--peer", type=Path, help="Print models.csv's rows for this program of build.sh.")
@click.option("--chart", type=Path, help="Draw the speedups into this .svg or .png.")
def main(
    names: list[str], cores: list[str], weights: str | None, peer: Path | None, chart: Path | None
) -> None:
    recorded = {(row[1], row[2]): int(row[3]) for row in csv.reader(RECORDED.open())}
    speedups: dict[str, dict[str, float]] = {}
    with tempfile.TemporaryDirectory() as work, ProcessPoolExecutor() as pool:
        runs = {}
        for name in names or LISTED:
            (folder := Path(work, name)).mkdir()
            trial = listed(name, folder)
            arguments = bench_arguments(trial._replace(tolerance=1) if weights else trial, folder)
            for core, precision in product(cores, {None, weights}):
                command = [str(peer), str(trial.file)]
                command = command if peer else our_command(trial, core, precision, folder)
                runs[core, name, precision] = pool.submit(cycles_of, core, command + arguments)
        for name, core in product(names or LISTED, cores):
            cycles = runs[core, name, weights].result()
            if peer:
                print(peer.name, core, name, cycles, sep=",", flush=True)
                continue
            rival = runs[core, name, None].result() if weights else recorded[core, name]
            speedups.setdefault(name, {})[core] = rival / cycles
            print(f"{core:4} {name:18} {cycles:>11} cycles  {rival / cycles:.2f}x", flush=True)
    if gains := [gain for row in speedups.values() for gain in row.values()]:
        mean, rival = statistics.geometric_mean(gains), "fp32" if weights else "ONNX Runtime"
        print(f"\n{models_table(speedups)}\n")
        print(f"{len(gains)} cases: {mean:.3f}x {rival}, worst {min(gains):.3f}x")
    if chart:
        draw_models(speedups, chart)


if __name__ == "__main__":
    main()
