"""The command `workloads`, and the options with which other commands take a model too."""

import re
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple

import click

from emll_tvm.cli.options import Command, choice_option
from emll_tvm.graph.survey.layers import is_model, model_workloads
from emll_tvm.spec.models import PRECISIONS
from emll_tvm.spec.workloads import Workload
from emll_tvm.spec.workloads_file import read_workloads

MAX_ROW_COUNTS = 1024


class ModelOptions(NamedTuple):
    rows: list[int] | None
    weights: str | None
    layout: str | None

    def of_model(self, model: Path) -> list[Workload]:
        return model_workloads(model, self.rows or [1], self.weights, self.layout == "kn", _note)

    def of_file(self, file: Path | None) -> list[Workload]:
        """The layers of a model or a workloads file, if there is one."""
        if file and is_model(file):
            return self.of_model(file)
        layers = read_workloads(file) if file else []
        if any(self):
            raise click.UsageError("--rows, --weights and --layout need a model as --workloads")
        return layers


def _note(text: str) -> None:
    click.echo(f"Note: {text}", err=True)


def _parse_rows(_: object, __: object, text: str | None) -> list[int] | None:
    if text is None:
        return None
    number = "0*([1-9][0-9]{0,17})"
    words = re.sub(r"\s*\.\.\s*", "..", text).replace(",", " ").split()
    ends = [re.fullmatch(rf"{number}(?:\.\.{number})?", word) for word in words]
    runs = [range(int(x[1]), int(x[2] or x[1]) + 1) for x in ends if x]
    if not words or len(runs) < len(words) or not all(runs):
        raise click.BadParameter("write whole numbers from 1 up, or ranges, as in 1,7,32..64")
    if sum(map(len, runs)) > MAX_ROW_COUNTS:
        raise click.BadParameter(f"it may list at most {MAX_ROW_COUNTS} numbers")
    return [rows for run in runs for rows in run]


def model_options(command: Command) -> Command:
    """Adds --rows, --weights and --layout, which reach the command together as `reader`."""

    @click.option(
        "--rows",
        metavar="M[..M][,M]",
        callback=_parse_rows,
        help="A model's rows: all leading dimensions of an input, multiplied. Left out, 1.",
    )
    @choice_option("--weights", PRECISIONS, "What a model's float weights will be narrowed to.")
    @choice_option(
        "--layout",
        ["nk", "kn"],
        "How safetensors stores weights: [N, K] as most models do, or [K, N] as GPT-2 does.",
    )
    @wraps(command)
    def with_reader(
        rows: list[int] | None, weights: str | None, layout: str | None, **others: Any
    ) -> None:
        command(reader=ModelOptions(rows, weights, layout), **others)

    return with_reader


@click.command()
@click.argument("model", type=click.Path(path_type=Path, readable=False))
@model_options
def workloads(model: Path, reader: ModelOptions) -> None:
    """Print the layers of an ONNX or safetensors MODEL as a workloads file."""
    layers = reader.of_model(model)
    click.echo("type,m,n,k")
    for layer in layers:
        click.echo(f"{layer.type},{layer.m},{layer.n},{layer.k}")
