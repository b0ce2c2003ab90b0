"""`check`, for a model's pack."""

from collections.abc import Iterator
from pathlib import Path

import click

from emll_tvm.api.model import model_of
from emll_tvm.cli.inputs import GivenInputs
from emll_tvm.cli.options import source_model
from emll_tvm.reference.samples import sample_inputs
from emll_tvm.spec.manifest import Manifest
from emll_tvm.spec.models import ListedRoute
from emll_tvm.spec.names import shown
from emll_tvm.tools.check.models import ComparedRun, Divergence, ModelCheck
from emll_tvm.tools.check.tracing import TracedLayer
from emll_tvm.tools.tables import shapes_line


def check_model(
    manifest: Manifest, place: str, inputs: GivenInputs, file: Path | None, tolerance: float | None
) -> None:
    model = model_of(manifest)
    given = inputs.arrays(model)
    cases = [sample_inputs(model.inputs, x) for x in model.samples] if given is None else [given]
    check = ModelCheck(manifest, place, source_model(model, file), tolerance)
    runs = failures = 0
    for run in check.run(cases):
        runs, failures = runs + 1, failures + bool(run.wrong)
        route = f", {_with_features(run.route)}" if len(model.routes) > 1 else ""
        click.echo(f"{'FAILED' if run.wrong else 'ok':8} {shapes_line(run.inputs)}{route}")
        for line in _details(run, check.tolerances.outputs):
            click.echo(f"         {line}")
    for skipped in check.skipped:
        click.echo(f"skipped  the layers that need {', '.join(skipped.features)}")
    if failures:
        raise click.ClickException(
            f"{failures} of {runs} runs on {place} differ from {check.engine}"
        )
    click.echo(f"The model on {place} matches {check.engine} in {runs} run{'s' * (runs > 1)}")


def _with_features(route: ListedRoute) -> str:
    return f"with {', '.join(route.features) or 'no optional feature'}"


def _details(run: ComparedRun, allowed: dict[str, float]) -> Iterator[str]:
    for name, error in run.errors.items():
        verdict = "beyond" if name in run.wrong else "within"
        yield f"{shown(name)}: relative error {error:.2g}, {verdict} {allowed[name]:.2g}"
    if run.divergence:
        yield from _blame(run.divergence)


def _blame(divergence: Divergence) -> Iterator[str]:
    if wrong := divergence.first_wrong:
        yield f"The first node that differs is {_node(wrong)}"
        if wrong.layer.name != wrong.tensor.node:
            operators = ", ".join(wrong.layer.operators)
            yield f"It runs in one layer with {shown(wrong.layer.name)} ({operators})"
    else:
        yield "No tensor that a layer leaves differs, so look at the nodes that make the output"
    if right := divergence.last_right:
        yield f"The last node that matches is {_node(right)}"
    elif wrong:
        yield "No earlier node leaves a tensor to compare"


def _node(traced: TracedLayer) -> str:
    tensor = traced.tensor
    return f"{shown(tensor.node)} ({tensor.operator}), with relative error {traced.error:.2g}"
