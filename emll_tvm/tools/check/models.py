"""Compares a compiled model, on each route that a place can run, with its ONNX file."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from emll_tvm.api.model import Model, model_of
from emll_tvm.api.session import Session
from emll_tvm.places.names import open_agent
from emll_tvm.spec.manifest import Manifest
from emll_tvm.spec.models import ListedRoute
from emll_tvm.spec.names import shown
from emll_tvm.spec.types import Array
from emll_tvm.tools.check.onnx_reference import OnnxReference
from emll_tvm.tools.check.tolerances import tolerances_for
from emll_tvm.tools.check.tracing import TracedLayer, error_between, trace

Inputs = Mapping[str, Array]


@dataclass(frozen=True)
class Divergence:
    """Where a run leaves the reference. Either is None if no layer is such."""

    first_wrong: TracedLayer | None
    last_right: TracedLayer | None


@dataclass(frozen=True)
class ComparedRun:
    route: ListedRoute
    inputs: Inputs
    errors: dict[str, float]  # of each output
    wrong: list[str]  # the outputs beyond their tolerance
    divergence: Divergence | None  # only for a route's first wrong run, since tracing is slow


class ModelCheck:
    def __init__(self, manifest: Manifest, place: str, file: Path, tolerance: float | None) -> None:
        self._manifest, self._place, self._file = manifest, place, file
        self._listed = model_of(manifest)
        self.tolerances = tolerances_for(self._listed, tolerance)
        self.skipped: list[ListedRoute] = []  # for which the place lacks a feature
        self._reference = OnnxReference(file, self.tolerances.outputs)
        self.engine = self._reference.engine
        if lost := [name for name in self.tolerances.outputs if name not in self._reference.names]:
            raise ValueError(f"{file} has no output {shown(lost[0])}: it is not this pack's model")

    def run(self, cases: Sequence[Inputs]) -> Iterator[ComparedRun]:
        expected: list[dict[str, Array]] = []
        for model in self._on_each_route():
            route, is_traced = self._listed.route_for(model.features), False
            for number, inputs in enumerate(cases):
                found = model.run(inputs)  # first, since it explains bad inputs better
                if number == len(expected):
                    expected.append(self._reference.run(inputs))
                errors = {
                    name: error_between(x, expected[number][name]) for name, x in found.items()
                }
                allowed = self.tolerances.outputs
                wrong = [name for name, error in errors.items() if error > allowed[name]]
                divergence = None
                if wrong and not is_traced:
                    tolerance, is_traced = min(allowed[name] for name in wrong), True
                    divergence = self._divergence(model, route, inputs, tolerance)
                yield ComparedRun(route, inputs, errors, wrong, divergence)

    def _on_each_route(self) -> Iterator[Model]:
        with self._open(set()) as model:
            available, fastest = set(model.features), self._listed.route_for(model.features)
            self.skipped = [x for x in self._listed.routes if not set(x.features) <= available]
            yield model
        for route in self._listed.routes:
            if route is not fastest and route not in self.skipped:
                with self._open(available - {*route.features, *self._manifest.features}) as model:
                    yield model

    def _open(self, disable: set[str]) -> Model:
        """Only an agent can trace, and a kernel that crashes ends only that."""
        session = Session(open_agent(self._manifest, self._place), disable=disable)
        return Model(session, self._manifest)

    def _divergence(
        self, model: Model, route: ListedRoute, inputs: Inputs, tolerance: float
    ) -> Divergence:
        names = [layer.tensor.name for layer in route.layers if layer.tensor]
        reference = OnnxReference(self._file, names).run(inputs) if names else {}
        layers = trace(model, route.layers, inputs, reference)
        # A tensor may be further off than any output by rounding alone, so that is blamed last.
        for bound in (max(tolerance, self.tolerances.layers), tolerance):
            with suppress(StopIteration):
                at = next(n for n, layer in enumerate(layers) if layer.error > bound)
                return Divergence(layers[at], layers[at - 1] if at else None)
        return Divergence(None, layers[-1] if layers else None)
