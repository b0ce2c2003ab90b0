"""Tunes a whole recipe for one kind of core, a stage at a time."""

import random
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from emll_tvm.spec.logs import Log
from emll_tvm.spec.recipes import Recipe
from emll_tvm.spec.records import Draft, Record, Testbed
from emll_tvm.spec.settings import Settings
from emll_tvm.spec.workloads import Workload
from emll_tvm.tools.tune.changes import changes_between
from emll_tvm.tools.tune.drafts import DraftSpace, Stage, with_draft
from emll_tvm.tools.tune.layer import FINALISTS, PLANS_IN_A_ROUND, REPEATS
from emll_tvm.tools.tune.search import propose
from emll_tvm.tools.tune.trial_packs import TrialPacks
from emll_tvm.tools.tune.trials import Trials

# What a draft must gain to replace the settings so far. A recipe costs no extra kernels.
MODELLED_MARGIN, MEASURED_MARGIN = 1.001, 1.01


class StageResult(NamedTuple):
    title: str
    gain: float  # over the stage's start, as the geometric mean of its layers
    changes: list[str]


@dataclass
class CoreTuner:
    """Every time is taken beside that of `generic`, which is all that it knows of the core."""

    generic: Recipe
    stages: Sequence[Stage]
    core: Testbed
    packs: TrialPacks
    log: Log
    trials_of: Callable[[Workload], Trials]
    progress: Callable[[str, int, int, float], None]  # a stage, trials done and wanted, best gain
    recipe: Recipe = field(init=False)

    def __post_init__(self) -> None:
        self.recipe = self.generic

    def tune(self, trials: int) -> Iterator[StageResult]:
        """Leaves the result in `recipe`."""
        found: list[Settings] = []
        for stage in self.stages:
            space = DraftSpace(stage, self.recipe, found[:2])
            best, gain = self._search(stage, space, max(round(trials * stage.effort), 1))
            self.recipe = with_draft(self.recipe, best)
            found += [self.recipe.settings[stage.path.name]] if stage.path else []
            yield StageResult(stage.title, gain, changes_between(space.start, best))

    def gain_over(self, rival: Recipe) -> float:
        """Of the result, on the layers of all the stages."""
        gains = []
        for stage in self.stages:
            drafts = [DraftSpace(stage, each, ()).start for each in (self.recipe, rival)]
            self._run(stage, drafts, self._repeats)
            ours, theirs = map(self._speedups(stage).__getitem__, drafts)
            gains += [ours / theirs] if theirs else []
        return statistics.geometric_mean(gains)

    @property
    def _repeats(self) -> int:
        return 1 if self.core.modelled else REPEATS

    def _search(self, stage: Stage, space: DraftSpace, wanted: int) -> tuple[Draft, float]:
        def known() -> dict[Draft, float]:
            return {d: gain for d, gain in self._speedups(stage).items() if d in space}

        self._run(stage, [space.start])
        while True:
            tried = known()
            gains = {draft: x / (tried[space.start] or 1) for draft, x in tried.items()}
            self.progress(stage.title, len(tried) - 1, wanted, max(gains.values()))
            count = min(wanted + 1 - len(tried), PLANS_IN_A_ROUND)
            if count <= 0 or not (
                drafts := propose(space, gains, count, random.Random(len(tried)))
            ):
                break
            self._run(stage, drafts)
        # The lowest of many noisy times is partly luck, so the best are timed again.
        finalists = sorted(tried, key=tried.__getitem__, reverse=True)[:FINALISTS]
        self._run(stage, [space.start, *finalists], self._repeats)
        tried = known()
        best = max(finalists, key=tried.__getitem__)
        gain = tried[best] / (tried[space.start] or 1)
        margin = MODELLED_MARGIN if self.core.modelled else MEASURED_MARGIN
        return (best, gain) if gain >= margin else (space.start, 1)

    def _times(self, layer: Workload) -> dict[Draft, list[float]]:
        speedups = defaultdict(list)
        for record in self.log.records:
            if isinstance(record.plan, Draft) and (record.workload, record.core) == (
                layer,
                self.core,
            ):
                speedups[record.plan].append(record.speedup)
        return speedups

    def _speedups(self, stage: Stage) -> dict[Draft, float]:
        """Of the drafts that all the stage's layers have run. One that failed anywhere has 0."""
        first, *others = by_layer = [self._times(layer) for layer in stage.layers]
        whole = (draft for draft in first if all(draft in times for times in others))
        each = {draft: [times[draft] for times in by_layer] for draft in whole}
        return {
            draft: min(map(min, runs)) and statistics.geometric_mean(map(statistics.median, runs))
            for draft, runs in each.items()
        }

    def _run(self, stage: Stage, drafts: Sequence[Draft], repeats: int = 1) -> None:
        """Until the log has each draft so many times on each layer."""
        done = {layer: self._times(layer) for layer in stage.layers}
        drafts = [*dict.fromkeys(d for d in drafts for x in done.values() if len(x[d]) < repeats)]
        built = [draft for draft in drafts if self.packs.compiles_draft(stage.layers, draft)]
        for draft in set(drafts) - set(built):
            for layer in stage.layers:
                self.log.append(Record(layer, self.core, "uncompilable", draft))
        if not built:
            return
        pack = self.packs.build_drafts(stage.layers, built)
        for layer, times in done.items():
            missing = [(n, d) for n, d in enumerate(built) for _ in range(repeats - len(times[d]))]
            if missing:
                self.trials_of(layer).run_numbered(pack, missing, self.log.append)
