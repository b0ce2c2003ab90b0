"""Tunes the products of a model on one kind of core, the costliest first."""

import random
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import NamedTuple

from emll_tvm.graph.planning.cores import LayerKey
from emll_tvm.spec.logs import Log
from emll_tvm.spec.records import Record, StepPlan, Testbed
from emll_tvm.tools.tune.changes import changes_between
from emll_tvm.tools.tune.layer import (
    MEASURED_MARGIN,
    MODELLED_MARGIN,
    PLANS_IN_A_ROUND,
    REPEATS,
    LayerResult,
)
from emll_tvm.tools.tune.model_trials import ModelTrials, Plans, RunTimes
from emll_tvm.tools.tune.search import propose

LAYERS_AT_ONCE = 16
SMALLEST_SHARE = 0.005  # of the model's time. A cheaper product is not searched


class ModelResult(NamedTuple):
    """The whole model's time on one kind of core."""

    core: Testbed
    before: float
    after: float


class ModelTuner:
    def __init__(self, trials: ModelTrials, core: Testbed, log: Log) -> None:
        self._trials, self._core, self._log = trials, core, log
        self._margin = MODELLED_MARGIN if core.modelled else MEASURED_MARGIN

    def tune(
        self, wanted: int, progress: Callable[[str, int, float], None]
    ) -> Iterator[LayerResult | ModelResult]:
        """`progress` gets what is being searched, the trials done, and the best gain so far."""
        total, times = self._trials.untuned
        costly = [key for key, time in times.items() if time >= SMALLEST_SHARE * total]
        costly.sort(key=times.__getitem__, reverse=True)
        winners: dict[LayerKey, StepPlan] = {}
        for first in range(0, len(costly), LAYERS_AT_ONCE):
            keys = costly[first : first + LAYERS_AT_ONCE]
            subject = f"layers {first + 1} to {first + len(keys)} of {len(costly)}"
            if not all(self._has_ended(key, wanted) for key in keys):
                self._search(keys, wanted, partial(progress, subject))
                self._choose(keys, winners)
            for key in keys:
                choice, start = self._history(key)[-1], self._trials.spaces[key].start
                winners |= {key: choice.plan} if isinstance(choice.plan, StepPlan) else {}
                yield LayerResult(choice, changes_between(start, choice.plan or start))
        before, after = self._compare({}, winners) or [self._trials.untuned] * 2
        yield ModelResult(self._core, before.total, after.total)

    def _search(
        self, keys: Sequence[LayerKey], wanted: int, progress: Callable[[int, float], None]
    ) -> None:
        times = self._trials.untuned.layers
        while any(proposals := [self._proposals(key, wanted) for key in keys]):
            self._trials.time_untuned()
            for plans in zip_longest(*proposals):
                self._try({key: plan for key, plan in zip(keys, plans, strict=True) if plan})
                best = (times[key] / max([1, *self._speedups(key).values()]) for key in keys)
                done = max(len(self._speedups(key)) for key in keys)
                progress(done, sum(times[key] for key in keys) / sum(best))

    def _proposals(self, key: LayerKey, wanted: int) -> list[StepPlan]:
        tried, space = self._speedups(key), self._trials.spaces[key]
        count = min(wanted - len(tried), PLANS_IN_A_ROUND)
        return propose(space, tried, count, random.Random(len(tried))) if count > 0 else []

    def _try(self, plans: Plans) -> None:
        """After a failure, each half is tried alone, until the plan that is to blame is found."""
        found, pairs = self._trials.attempt(plans), [*plans.items()]
        if isinstance(found, RunTimes):
            for key, plan in pairs:
                times = found.layers[key], self._trials.untuned.layers[key]
                self._log.append(Record(key.workload, self._core, "right", plan, *times, key.layer))
        elif len(pairs) > 1:
            self._try(dict(pairs[::2]))
            self._try(dict(pairs[1::2]))
        else:
            ((key, plan),) = pairs
            self._log.append(Record(key.workload, self._core, found, plan, layer=key.layer))

    def _choose(self, keys: Sequence[LayerKey], earlier: Plans) -> None:
        """The best plans must win again, each by itself and the model as a whole."""
        best: dict[LayerKey, StepPlan] = {}
        for key in keys:
            speedups = self._speedups(key)
            plan = max(speedups, key=speedups.__getitem__, default=None)
            best |= {key: plan} if plan and speedups[plan] >= self._margin else {}
        untuned = self._trials.untuned
        before, after = self._compare(earlier, {**earlier, **best}) or (untuned, untuned)
        for key in keys:
            usual, time = before.layers[key], after.layers[key]
            choice = Record(key.workload, self._core, "chosen", None, None, usual, key.layer)
            if key in best and usual >= self._margin * time and after.total < before.total:
                choice = replace(choice, plan=best[key], time=time)
            self._log.append(choice)

    def _compare(self, old: Plans, new: Plans) -> tuple[RunTimes, RunTimes] | None:
        """Their median times, taken in turns. None if there is nothing to compare, or one fails."""
        if old == new:
            return None
        turns = [old, new] * (1 if self._core.modelled else REPEATS)
        found = [self._trials.attempt(x) if x else self._trials.time_untuned() for x in turns]
        runs = [run for run in found if isinstance(run, RunTimes)]
        return (_median(runs[::2]), _median(runs[1::2])) if runs == found else None

    def _has_ended(self, key: LayerKey, wanted: int) -> bool:
        history = self._history(key)
        return (
            bool(history) and history[-1].outcome == "chosen" and not self._proposals(key, wanted)
        )

    def _history(self, key: LayerKey) -> list[Record]:
        return self._log.history(key.workload, self._core, key.layer)

    def _speedups(self, key: LayerKey) -> dict[StepPlan, float]:
        trials = (record for record in self._history(key) if record.outcome != "chosen")
        space = self._trials.spaces[key]
        return {
            r.plan: r.speedup for r in trials if isinstance(r.plan, StepPlan) and r.plan in space
        }


def _median(runs: Sequence[RunTimes]) -> RunTimes:
    layers = {key: statistics.median(run.layers[key] for run in runs) for key in runs[0].layers}
    return RunTimes(statistics.median(run.total for run in runs), layers)
