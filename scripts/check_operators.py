#!/usr/bin/env python3
"""Compiles all of ONNX's node tests, and random graphs, and checks their results at a place."""

import os
import sys
import tempfile
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or it starts a thread that reports its use
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import click
from support.compiled import is_accepted, wrong_node_cases, wrong_random_graphs
from support.onnx_cases import node_cases
from support.random_graphs import QUANTIZERS, quantized_graph, random_graph


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--device", default="host")
@click.option("--on", "place", default="local")
@click.option("--every", default=1, help="Take every so many-th node test, or none for 0.")
@click.option("--graphs", default=100, help="Of floats. A tenth as many go to each quantizer.")
@click.option("--seed", default=1000)
def main(device: str, place: str, every: int, graphs: int, seed: int) -> None:
    models = {f"graph {n}": random_graph(n) for n in range(seed, seed + graphs)}
    for n in range(seed, seed + graphs // 10):
        models |= {f"{name} {n}": quantized_graph(n, name) for name in QUANTIZERS}
    cases = node_cases()[::every] if every else []
    with tempfile.TemporaryDirectory() as name:
        accepted = [case for case in cases if is_accepted(case.model, {}, Path(name))]
        wrong = wrong_node_cases(accepted, device, place, Path(name))
        wrong |= wrong_random_graphs(models, device, place, Path(name))
    for name, problem in wrong.items():
        click.echo(f"WRONG {name}: {problem}")
    plain = [sum(case.has_plain_types for case in each) for each in (accepted, cases)]
    click.echo(f"{len(accepted)} of {len(cases)} node tests are accepted")
    click.echo(f"{plain[0]} of {plain[1]} are in float32, 8 bits, int32, int64 and bool")
    click.echo(f"{len(wrong)} of those and of {len(models)} random graphs are wrong on {place}")
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
