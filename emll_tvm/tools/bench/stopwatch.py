"""Times jobs at a place, on the place's own clock. runtime/agent/timing.c does the timing."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from emll_tvm.api.pack import Pack, PackedWeights
from emll_tvm.api.session import Session
from emll_tvm.errors import Error, UnsupportedError
from emll_tvm.places.description import Cluster
from emll_tvm.places.names import is_emulated, is_modelled, open_agent
from emll_tvm.spec.headers import Struct, constant, struct
from emll_tvm.spec.manifest import Manifest
from emll_tvm.spec.structs import GPUS, GemmPlan
from emll_tvm.spec.types import Array
from emll_tvm.spec.workloads import Workload
from emll_tvm.tools.bench.job import Job
from emll_tvm.tools.layers import pack_for

# Which of the pack's tuned plans a call may use. A number from 0 up means that plan alone.
EVERY_PLAN, NO_PLAN = constant("EMLL_ALL_PLANS"), constant("EMLL_NO_PLANS")
DRAFTS = "drafts of a recipe"  # in the place of a trial pack's device
_FEWEST_SAMPLES = 3
_JUNK = 0x7F  # fills an output beforehand: NaN in float16, and extreme in the other types
# Multiply-accumulates a second, far below those of the slowest core and of the cycle model.
_SLOWEST_RATE, _SLOWEST_MODELLED_RATE = 2e7, 2e5
_SPARE_SECONDS = 10
_LONGEST_LIMIT = 2**18  # seconds. poll cannot wait for much more than eight times that
_COMPILING_SECONDS = 60  # for a GPU's driver, in the first call of a plan


class NoGpuError(UnsupportedError):
    """The pack cannot run on a GPU at this place."""


class Timing(NamedTuple):
    time: float  # of one call: seconds, or cycles on the cycle model
    output: Array


def require_clock(place_name: str) -> None:
    if is_emulated(place_name) and not is_modelled(place_name):
        raise ValueError(
            "time on qemu says nothing of speed: use the cycle model, as in --on model:cortex-a55"
        )


def require_timeable(place_name: str, workload: Workload) -> None:
    require_clock(place_name)
    if workload.threads > 1 and is_modelled(place_name):
        raise ValueError(
            f"the cycle model times one core, so not {workload}: set threads to 1, or use a device"
        )


def require_real_device(place_name: str) -> None:
    require_clock(place_name)
    if is_modelled(place_name):
        raise NoGpuError("the cycle model has no GPU: name a device with --on")


class TimingAgent(ExitStack):
    """One agent, pinned to `cluster` if there is one. After a PlaceError, make another."""

    def __init__(
        self, manifest: Manifest, place_name: str, cluster: Cluster | None = None, gpu: bool = False
    ) -> None:
        super().__init__()
        require_clock(place_name)
        self.modelled, self._place_name = is_modelled(place_name), place_name
        self._place = open_agent(manifest, place_name, gpu)
        self._usual_timeout = self._place.timeout
        try:
            if cluster and not self.modelled:
                wanted = np.zeros(constant("EMLL_MASK_CPUS"), np.uint8)
                wanted[list(cluster.cpus)] = 1
                self._place.call("emll_pin", wanted)
        except BaseException:
            self._place.close()
            raise
        api = GPUS["opencl"] if gpu else 0
        self.session = Session(self._place, threads=1 if self.modelled else 0, gpu=api)
        self.callback(self.session.close)

    def limit_for(self, multiplies: int) -> float:
        """The seconds that only a hung call would outlast."""
        rate = _SLOWEST_MODELLED_RATE if self.modelled else _SLOWEST_RATE
        return _SPARE_SECONDS + multiplies / rate

    @contextmanager
    def trial(self, limit_seconds: float, plan: int = EVERY_PLAN) -> Iterator[Struct]:
        """An emll_trial, for one request to the agent."""
        limit = min(max(1, math.ceil(limit_seconds)), _LONGEST_LIMIT)
        # The agent's own limit ends a hung kernel. This later one catches a lost connection.
        self._place.timeout = (self._usual_timeout or 60) + (_FEWEST_SAMPLES + 1) * limit
        try:
            yield struct("emll_trial")(plan=plan, limit_seconds=limit, modelled=self.modelled)
        finally:
            self._place.timeout = self._usual_timeout


def typical_time(trial: Struct) -> float:
    """The lower quartile: other work only ever adds time, but the minimum may be a fluke."""
    return float(np.quantile(trial.samples[: trial.count], 0.25))


class Stopwatch(TimingAgent):
    """Times GEMMs."""

    def __init__(
        self, manifest: Manifest, place_name: str, cluster: Cluster | None = None, gpu: bool = False
    ) -> None:
        super().__init__(manifest, place_name, cluster, gpu)
        self._pack = self.enter_context(Pack(self.session))
        self._weights: WeakKeyDictionary[Job, PackedWeights] = WeakKeyDictionary()
        self.threads = self._pack.threads  # the most that a job gets
        self.features = self._pack.features
        # In such a pack, the untuned plan is recipe 0, and plan n is recipe n + 1.
        self.has_drafts = manifest.device == DRAFTS
        self.gpu = (self._pack.gpu or "an unnamed device") if gpu else None

    def time(self, job: Job, plan: int = EVERY_PLAN, limit_seconds: float | None = None) -> Timing:
        """A call that outlasts `limit_seconds` ends the agent. By default only a hang does."""
        require_timeable(self._place_name, job.workload)
        _, m, n, k, _ = job.workload
        if limit_seconds is None:
            limit_seconds = self.limit_for(m * n * k)
        limit_seconds += _COMPILING_SECONDS if self.gpu else 0
        output = np.empty((m, n), job.workload.layer_type.result)
        output.view(np.uint8).fill(_JUNK)
        descriptor = job.descriptor(self._packed(job), output)
        with self.trial(limit_seconds, plan) as trial:
            trial.recipe = max(plan, -1) + 2 if self.has_drafts else 0
            self.session.call("emll_time_gemm", descriptor, trial)
        return Timing(typical_time(trial), output)

    def plan(self, job: Job, plan: int = EVERY_PLAN) -> Struct:
        found: Struct = GemmPlan()
        descriptor = job.descriptor(self._packed(job), None)
        self.session.call("emll_plan_choice", descriptor, np.array([plan], np.int32), found)
        return found

    def _packed(self, job: Job) -> int:
        """The handle of its weights, which are freed with the job; 0 if they are not packed."""
        if not (layer_type := job.workload.layer_type).packed:
            return 0
        if job not in self._weights:
            self._weights[job] = pack_for(self._pack, layer_type, job.w, job.bias)
        return self._weights[job]._weights.handle


def open_gpu(manifest: Manifest, place_name: str, cluster: Cluster | None) -> Stopwatch:
    """Raises NoGpuError if the GPU cannot be used, for whatever reason."""
    require_real_device(place_name)
    try:
        return Stopwatch(manifest, place_name, cluster, gpu=True)
    except (Error, MemoryError) as reason:
        raise NoGpuError(str(reason)) from reason
