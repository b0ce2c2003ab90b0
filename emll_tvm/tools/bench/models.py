"""Times a compiled model, whole and layer by layer. runtime/agent/models.c does the timing."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emll_tvm.api.model import Model, model_of
from emll_tvm.places.description import Cluster
from emll_tvm.spec.manifest import Manifest
from emll_tvm.spec.models import ListedLayer
from emll_tvm.spec.types import Array
from emll_tvm.tools.bench.benchmark import Benchmark
from emll_tvm.tools.bench.stopwatch import TimingAgent, typical_time

_MOST_SLOW_RUNS = 11  # as in models.c: one to warm up, and five each way
_WORK_PER_ELEMENT = 50  # in multiplies, for the time limit of a layer that has none


@dataclass(frozen=True)
class TimedLayer:
    layer: ListedLayer
    seconds: float
    cycles: int | None  # only on the cycle model
    share: float  # of all the layers' time
    multiplies: int | None  # known only for the largest shapes


@dataclass(frozen=True)
class TimedModel:
    inputs: Mapping[str, Array]
    threads: int
    seconds: float
    cycles: int | None
    is_largest: bool  # whether the inputs have the shapes that the layers are listed for
    layers: list[TimedLayer]  # in the order in which they run


class ModelTimes(NamedTuple):
    """In seconds, or in cycles on the cycle model."""

    total: float
    layers: list[tuple[ListedLayer, float]]
    threads: int
    outputs: Mapping[str, Array]


def run_timed(
    manifest: Manifest,
    place: str,
    cluster: Cluster | None,
    inputs: Mapping[str, Array],
    threads: int = 1,
) -> ModelTimes:
    listed = model_of(manifest)
    with TimingAgent(manifest, place, cluster) as agent:
        model = Model(agent.session, manifest)
        layers = listed.route_for(model.features).layers
        run, outputs = model._describe(inputs)
        run.struct.threads = threads = min(threads, model.threads)
        times = np.zeros(len(layers))
        work = sum(x.multiplies + _WORK_PER_ELEMENT * math.prod(x.shape) for x in layers)
        with agent.trial(agent.limit_for(work * _MOST_SLOW_RUNS)) as trial:
            agent.session.call_plain("emll_time_model", model._handle, run, trial, times)
    total = float(times.sum()) if agent.modelled else typical_time(trial)
    return ModelTimes(total, [*zip(layers, times.tolist(), strict=True)], threads, outputs)


def time_model(benchmark: Benchmark, inputs: Mapping[str, Array], threads: int) -> TimedModel:
    listed, modelled = model_of(benchmark.manifest), benchmark.modelled
    if threads > 1 and modelled:
        raise ValueError("the cycle model times one core: leave --threads out, or use a device")
    times = run_timed(benchmark.manifest, benchmark.place, benchmark.cluster, inputs, threads)
    is_largest = all(list(inputs[port.name].shape) == port.highest for port in listed.inputs)
    whole = sum(time for _, time in times.layers)

    def figures(time: float) -> tuple[float, int | None]:
        return (time / benchmark.hertz, round(time)) if modelled else (time, None)

    timed = [
        TimedLayer(x, *figures(time), time / (whole or 1), x.multiplies if is_largest else None)
        for x, time in times.layers
    ]
    return TimedModel(inputs, times.threads, *figures(times.total), is_largest, timed)
