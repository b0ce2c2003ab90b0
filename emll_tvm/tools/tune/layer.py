"""Tunes one layer on a cluster or a GPU: searches, times the best plans again and chooses one."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from emll_tvm.compiler.catalogue import Catalogue
from emll_tvm.spec.headers import Struct
from emll_tvm.spec.logs import Log
from emll_tvm.spec.paths import PATHS
from emll_tvm.spec.records import AnyPlan, Draft, Plan, Record, Testbed
from emll_tvm.spec.workloads import Workload
from emll_tvm.tools.tune.changes import changes_between
from emll_tvm.tools.tune.gpu_space import GpuSpace
from emll_tvm.tools.tune.search import SearchSpace, propose
from emll_tvm.tools.tune.space import Space
from emll_tvm.tools.tune.trial_packs import TrialPacks
from emll_tvm.tools.tune.trials import Trials

PLANS_IN_A_ROUND, FINALISTS = 8, 3
REPEATS = 5  # of each finalist, on hardware
# The speedup that a new plan needs, to be worth its extra kernels and to exceed a clock's noise.
MODELLED_MARGIN, MEASURED_MARGIN = 1.02, 1.03

# Called with the trials done so far, and their best speedup.
Progress = Callable[[int, float], None]


class LayerResult(NamedTuple):
    choice: Record
    changes: list[str]  # from the untuned plan


class LayerTuner:
    def __init__(self, workload: Workload, core: Testbed, packs: TrialPacks, log: Log) -> None:
        self._workload, self._core, self._packs, self._log = workload, core, packs, log

    def tune(
        self,
        new_trials: Callable[[], Trials],
        wanted: int,
        rivals: Sequence[AnyPlan],
        progress: Progress,
    ) -> LayerResult:
        """`rivals` are the plans that earlier searches chose. A new plan has to beat them too."""
        history = self._history()
        has_ended = history and history[-1].outcome == "chosen" and len(self._speedups()) >= wanted
        if has_ended:  # which takes neither a pack nor the device
            plan = history[-1].plan
            return LayerResult(history[-1], [f"{plan.name}, from the log"] if plan else [])
        space = self._space(trials := new_trials())
        choice = self._search(trials, space, wanted, rivals, progress)
        return LayerResult(choice, changes_between(space.start, choice.plan or space.start))

    def _search(
        self,
        trials: Trials,
        space: SearchSpace[Any],
        wanted: int,
        rivals: Sequence[AnyPlan],
        progress: Progress,
    ) -> Record:
        rivals = [plan for plan in dict.fromkeys(rivals) if plan in space]

        def record(trial: Record) -> None:
            self._log.append(trial)
            speedups = self._speedups()
            progress(len(speedups), max(1, *speedups.values()))

        while True:
            tried = self._speedups()
            known = {plan: speedup for plan, speedup in tried.items() if plan in space}
            count, rng = min(wanted - len(tried), PLANS_IN_A_ROUND), random.Random(len(tried))
            plans = [*rivals, *propose(space, known, count, rng)] if count > 0 else []
            if not (plans := [plan for plan in dict.fromkeys(plans) if plan not in tried][:count]):
                break
            self._run(trials, plans, record)
        self._log.append(choice := self._choose(trials, known, rivals))
        return choice

    def _space(self, trials: Trials) -> SearchSpace[Any]:
        usual = trials.begin(self._packs.build(self._workload, self._core))
        if self._core.gpu:
            return GpuSpace(self._workload, "dotprod" in trials.features)
        catalogue = self._packs.catalogue(self._workload, self._core)
        return space_around(usual, self._workload, self._core, catalogue)

    def _history(self) -> list[Record]:
        own = self._log.history(self._workload, self._core)
        return [record for record in own if not isinstance(record.plan, Draft)]

    def _speedups(self) -> dict[AnyPlan, float]:
        return {r.plan: r.speedup for r in self._history() if r.plan and r.outcome != "chosen"}

    def _run(
        self, trials: Trials, plans: list[AnyPlan], done: Callable[[Record], None], rounds: int = 1
    ) -> None:
        built = [plan for plan in plans if self._packs.compiles(self._workload, self._core, plan)]
        for plan in plans:
            if plan not in built:
                done(Record(self._workload, self._core, "uncompilable", plan))
        if built:
            trials.run(self._packs.build(self._workload, self._core, built), built, done, rounds)

    def _choose(
        self, trials: Trials, speedups: dict[AnyPlan, float], rivals: Sequence[AnyPlan]
    ) -> Record:
        """Times the best plans again, since the lowest of many noisy times is partly luck."""
        margin = MODELLED_MARGIN if self._core.modelled else MEASURED_MARGIN
        best = sorted(speedups, key=speedups.__getitem__, reverse=True)[:FINALISTS]
        challengers = [plan for plan in best if speedups[plan] >= margin and plan not in rivals]
        results: list[Record] = []
        rounds = 1 if self._core.modelled else REPEATS
        self._run(trials, [*rivals, *challengers], results.append, rounds)
        winner = Record(self._workload, self._core, "chosen", None, None, trials.untuned_time)
        to_beat = 1.0
        for group, needed in ((rivals, 1.0), (challengers, margin)):
            typical = (_typical([r for r in results if r.plan == plan]) for plan in group)
            leader = max(typical, key=lambda record: record.speedup, default=winner)
            if leader.speedup > needed * to_beat:
                winner, to_beat = replace(leader, outcome="chosen"), leader.speedup
        return winner


def _typical(repeats: list[Record]) -> Record:
    """The repeat with the median speedup, or a failed repeat if there is one."""
    ranked = sorted(repeats, key=lambda record: record.speedup)
    return ranked[len(ranked) // 2 if ranked[0].speedup else 0]


def space_around(usual: Struct, workload: Workload, core: Testbed, catalogue: Catalogue) -> Space:
    """`usual` is the untuned plan, as an emll_gemm_plan."""
    layer_type, path = workload.layer_type, PATHS[usual.path.decode()]
    paths = [path]
    # Floats keep their path, since another would add them in another order.
    if layer_type.sums == "int32" and not (layer_type.packed or path.beside):
        same = [p for p in catalogue.paths if p.product == path.product and not p.beside]
        paths += [p for p in same if p.direct != path.direct][-1:]
    settings = {p.name: catalogue.variant_for(core.recipe, p.name).settings for p in paths}
    blocks = (usual.block_rows, usual.block_columns, usual.block_depth)
    rest = (bool(usual.packs_a), usual.threads, bool(usual.transposed))
    start = Plan(path.name, settings[path.name], *blocks, *rest)
    return Space(workload, start, settings)
