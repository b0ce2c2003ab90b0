"""Times a pack's workloads on one cluster, and compares each speed with the core's peak."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from emll_tvm.errors import PackError, UnsupportedError
from emll_tvm.places.description import Cluster
from emll_tvm.places.modelled import describe_model, modelled_cores
from emll_tvm.places.names import default_place, describe, is_modelled
from emll_tvm.spec.manifest import Manifest
from emll_tvm.spec.recipes import shipped_recipes
from emll_tvm.spec.workloads import TYPICAL_TYPES, LayerType, Workload
from emll_tvm.tools.bench.job import Job
from emll_tvm.tools.bench.stopwatch import Stopwatch, open_gpu, require_clock

_DEFAULT_SHAPES = ((1, 1024, 512), (7, 2048, 192), (128, 128, 128))  # vector, skinny and square


@dataclass(frozen=True)
class Result:
    """A figure that is unknown is None. Its fields are those of the JSON report."""

    workload: Workload
    outcome: str  # "right", "wrong" or "skipped"
    reason: str | None = None  # for skipping it
    seconds: float | None = None
    cycles: int | None = None  # only on the cycle model
    gops: float | None = None  # two operations for each multiply-accumulate
    share_of_peak: float | None = None
    cpus: int | None = None  # that the call was free to use
    kernel: str | None = None
    origin: str | None = None
    gpu: str | None = None  # the OpenCL device's name; None on the CPU
    modelled_seconds: float | None = None  # at the same clock, if asked for beside a measurement


class Benchmark:
    def __init__(
        self, manifest: Manifest, place: str, big: bool = True, with_model: bool = False
    ) -> None:
        """`with_model` also times everything on the cycle model of the device's core."""
        require_clock(place)
        self.manifest, self.modelled = manifest, is_modelled(place)
        description = describe(place)
        self.place, clusters = description.name, description.clusters
        if not big:
            description.require_little_cores()
        self.cluster: Cluster | None = clusters[0 if big else -1] if clusters else None
        self.hertz = self.cluster.max_khz * 1000 if self.cluster else 0
        self.core, self._peaks = _identify(self.cluster, manifest.architecture)
        self.model = self._modelled_twin() if with_model else None

    def _modelled_twin(self) -> "Benchmark":
        if self.modelled:
            raise ValueError(f"{self.place} is the cycle model: --modelled needs a real device")
        if self.manifest.architecture != "arm64" or self.core not in modelled_cores():
            raise ValueError(
                f"the cycle model runs arm64 packs on {', '.join(modelled_cores())}, "
                f"and not this one on {self.core or self.place}: try another --cluster"
            )
        twin = Benchmark(self.manifest, f"model:{self.core}")
        twin.hertz = self.hertz or twin.hertz
        return twin

    def run(self, workloads: Iterable[Workload], gpu: bool = False) -> Iterator[Result]:
        for result in self._run(workloads, gpu):
            if self.model and result.seconds and result.workload.threads == 1 and not gpu:
                (modelled,) = self.model.run([result.workload])
                result = replace(result, modelled_seconds=modelled.seconds)
            yield result

    def _run(self, workloads: Iterable[Workload], gpu: bool) -> Iterator[Result]:
        open_stopwatch = open_gpu if gpu else Stopwatch
        with open_stopwatch(self.manifest, self.place, self.cluster) as stopwatch:
            for workload in workloads:
                try:
                    yield self._time(stopwatch, Job(workload))
                except (UnsupportedError, ValueError, MemoryError) as refusal:
                    yield Result(workload, "skipped", str(refusal), gpu=stopwatch.gpu)

    def _time(self, stopwatch: Stopwatch, job: Job) -> Result:
        workload, plan = job.workload, stopwatch.plan(job)
        time, output = stopwatch.time(job)
        seconds = time / self.hertz if self.modelled else time
        rate = workload.m * workload.n * workload.k / seconds
        cpus = min(workload.threads, stopwatch.threads)
        peak = 0 if stopwatch.gpu else self._peak(workload.layer_type) * self.hertz * cpus
        return Result(
            workload,
            "right" if job.is_right(output) else "wrong",
            seconds=seconds,
            cycles=round(time) if self.modelled else None,
            gops=2 * rate / 1e9,
            share_of_peak=rate / peak if peak else None,
            cpus=None if stopwatch.gpu else cpus,
            kernel=plan.kernel.decode(),
            origin=plan.origin.decode(errors="replace"),
            gpu=stopwatch.gpu,
        )

    def _peak(self, layer_type: LayerType) -> float:
        """Multiply-accumulates a cycle, from the [peaks] of the core's recipe; 0 if unknown."""
        if layer_type.weights.startswith("float"):
            return self._peaks.get("f16" if layer_type.sums == "float16" else "f32", 0)
        return self._peaks.get("int16" if layer_type.inputs == "int16" else "int8", 0)


def default_workloads(manifest: Manifest) -> list[Workload]:
    products = {variant.product for variant in manifest.variants}
    types = [name for product, name in TYPICAL_TYPES.items() if product in products]
    if not types:
        raise PackError(f"{manifest.folder} holds no GEMM to time: add gemm to build's --ops")
    return [Workload(name, *shape) for name in types for shape in _DEFAULT_SHAPES]


def default_timed_place(manifest: Manifest) -> str:
    """This computer if the pack runs here, and otherwise a core of the cycle model that can run it.

    That is the last core that the pack has a recipe for, or else the first.
    """
    if default_place(manifest) == "local":
        return "local"
    cores = modelled_cores() if manifest.architecture == "arm64" else {}
    able = [core for core in cores if set(manifest.features) <= set(describe_model(core).features)]
    if not able:
        raise PackError(
            f"{manifest.folder} runs neither here nor on the cycle model: name a device with --on"
        )
    served = [core for core in able if core in manifest.recipes]
    return f"model:{served[-1] if served else able[0]}"


def _identify(cluster: Cluster | None, architecture: str) -> tuple[str | None, dict[str, float]]:
    """The core's name, and its peaks for code of that architecture."""
    for recipe in shipped_recipes().values():
        for name, parts in recipe.cores.items():
            if cluster and cluster.part in parts:
                same = recipe.architecture == architecture
                return name, recipe.peaks.get(name, {}) if same else {}
    return None, {}
