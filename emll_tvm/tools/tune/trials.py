"""Runs plans at a place, checks their output, and times each beside the untuned plan."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np

from emll_tvm.errors import PackError, PlaceError, UnsupportedError
from emll_tvm.places.description import Cluster
from emll_tvm.places.names import places_at
from emll_tvm.spec.headers import Struct
from emll_tvm.spec.manifest import Manifest
from emll_tvm.spec.records import AnyPlan, Record, Testbed
from emll_tvm.tools.bench.job import Job
from emll_tvm.tools.bench.stopwatch import NO_PLAN, Stopwatch

THROTTLED = 1.2  # the device is throttled if the untuned plan gets this much slower
# The pauses that one layer may take. After the last, trials go on at the lower speed.
COOLING_SECONDS = (1, 1, 2, 4, 8, 8)
# A plan hangs if it takes this many times as long as the untuned plan, and some seconds more.
HANG_FACTOR, HANG_SECONDS = 20, 5


class Trials:
    """The trials of one layer, on one cluster or on a GPU."""

    def __init__(
        self, job: Job, place: str, cpus: Cluster | None, core: Testbed, warn: Callable[[str], None]
    ) -> None:
        self._job, self._place, self._cluster, self._core = job, place, cpus, core
        self._warn, self._cooling = warn, iter(COOLING_SECONDS)
        self._recipe_times: list[float] = []

    def begin(self, pack: Manifest) -> Struct:
        """Runs and returns the untuned plan, whose output every other must repeat bit for bit."""
        with self._open(pack) as watch:
            if watch.threads < self._job.workload.threads:
                raise UnsupportedError(f"{self._place} has only {watch.threads} CPUs")
            try:
                plan, started = watch.plan(self._job, NO_PLAN), time.monotonic()
                taken, self._output = watch.time(self._job, NO_PLAN)
            except (ValueError, MemoryError) as refusal:  # other layers may still run
                raise UnsupportedError(str(refusal)) from refusal
        self.features, self._recipe_times = watch.features, [taken]
        self._limit = HANG_SECONDS + HANG_FACTOR * (time.monotonic() - started)
        if not self._job.is_right(self._output):
            raise PackError(
                f"the untuned kernels give a wrong result for {self._job.workload} on "
                f"{self._place}: please report it, with the output of emll-tvm devices"
            )
        return plan

    @property
    def untuned_time(self) -> float:
        return statistics.median(self._recipe_times)

    def run(
        self, pack: Manifest, plans: Sequence[AnyPlan], done: Callable[[Record], None], rounds: int
    ) -> None:
        self.run_numbered(pack, [*enumerate(plans)] * rounds, done)

    def run_numbered(
        self, pack: Manifest, plans: Sequence[tuple[int, AnyPlan]], done: Callable[[Record], None]
    ) -> None:
        """Each device takes the next plan that is waiting. `done` is called as each trial ends."""
        if not self._recipe_times:
            self.begin(pack)
        waiting, devices = iter(plans), max(1, min(places_at(self._place), len(plans)))
        with ThreadPoolExecutor(devices) as threads:
            try:
                list(threads.map(lambda _: self._serve(pack, waiting, done), range(devices)))
            finally:
                list(waiting)  # empties the queue, so that after Ctrl-C no new trial starts

    def _serve(
        self, pack: Manifest, waiting: Iterator[tuple[int, AnyPlan]], done: Callable[[Record], None]
    ) -> None:
        watch = self._open(pack)
        try:
            for number, plan in waiting:
                record = partial(Record, self._job.workload, self._core, plan=plan)
                # A cable that is pulled and put back looks like a crash, but only once.
                for last_try in (False, True):
                    started = time.monotonic()
                    with suppress(PlaceError):
                        done(self._try(watch, number, record))
                        break
                    hung = time.monotonic() - started >= self._limit
                    watch.close()
                    watch = self._open(pack)  # raises, with advice, if the device has gone
                    if hung or last_try:
                        watch.time(self._job, NO_PLAN)  # raises if the plan was not to blame
                        done(record("hung" if hung else "crashed"))
                        break
        finally:
            watch.close()

    def _try(self, watch: Stopwatch, number: int, record: Callable[..., Record]) -> Record:
        while True:
            try:
                taken, output = watch.time(self._job, number, self._limit)
            except (UnsupportedError, MemoryError):
                if not watch.gpu:
                    raise
                watch.time(self._job, NO_PLAN)  # raises if the plan was not to blame
                return record("refused")
            same = np.array_equal(output.view(np.uint8), self._output.view(np.uint8))
            # Another recipe may take another route, which adds floats in another order.
            if not (same or (watch.has_drafts and self._job.is_right(output))):
                return record("wrong")
            usual = self.untuned_time
            now = usual if watch.modelled else watch.time(self._job, NO_PLAN).time
            if now <= THROTTLED * usual or (pause := next(self._cooling, None)) is None:
                self._recipe_times.append(now)
                return record("right", time=taken, recipe_time=now)
            self._warn(f"The device is {now / usual - 1:.0%} slower than before: pausing {pause} s")
            time.sleep(pause)

    def _open(self, pack: Manifest) -> Stopwatch:
        return Stopwatch(pack, self._place, self._cluster, bool(self._core.gpu))
