"""Picks the plans to try next, with speeds that xgboost predicts from the trials so far."""

import random
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import xgboost

FEWEST_TO_LEARN_FROM = 8
PARENTS, SAMPLES = 4, 200
_TREES = {"max_depth": 4, "eta": 0.3, "subsample": 0.7, "colsample_bynode": 0.5, "nthread": 1}

_Plan = TypeVar("_Plan")


class SearchSpace(ABC, Generic[_Plan]):
    """The plans that may be tried for one layer. A knob is one thing that a plan chooses."""

    start: _Plan  # the untuned plan
    knobs: Mapping[str, Sequence[Any]]  # the values that each may take

    @abstractmethod
    def __contains__(self, plan: _Plan) -> bool:
        """A log may hold plans that the device can no longer run."""

    @abstractmethod
    def changed(self, plan: _Plan, **values: Any) -> _Plan | None:
        """The plan with other values for some knobs, or None if that is no valid plan."""

    @abstractmethod
    def features(self, plan: _Plan) -> list[float]:
        """The numbers from which a plan's speed is predicted."""

    def hunches(self) -> Iterator[_Plan | None]:
        """Plans to try first. They change several knobs that pay only together."""
        return iter(())

    def neighbours(self, plan: _Plan) -> Iterator[_Plan]:
        """The plans that differ from this one in one knob."""
        for name, values in self.knobs.items():
            changed = (self.changed(plan, **{name: value}) for value in values)
            yield from (other for other in changed if other and other != plan)

    def sample(self, rng: random.Random) -> _Plan | None:
        values = {name: rng.choice(choices) for name, choices in self.knobs.items()}
        return self.changed(self.start, **values)


def propose(
    space: SearchSpace[_Plan], speedups: Mapping[_Plan, float], count: int, rng: random.Random
) -> list[_Plan]:
    """Untried plans, fewer than `count` as the space runs out. A failed trial's speedup is 0."""
    speedups = {space.start: 1.0, **speedups}
    if hunches := _untried(space.hunches(), speedups):
        return hunches[:count]
    best = sorted(speedups, key=speedups.__getitem__, reverse=True)[:PARENTS]
    near = _untried((other for plan in best for other in space.neighbours(plan)), speedups)
    rng.shuffle(near)
    further = [rng.choice([plan, *space.neighbours(plan)]) for plan in near[: SAMPLES // 4]]
    anywhere = _untried((space.sample(rng) for _ in range(SAMPLES)), speedups)
    if len(speedups) < FEWEST_TO_LEARN_FROM:
        return _untried([*near[: count // 2], *further[: count // 4], *anywhere, *near], {})[:count]

    pool = _untried([*near, *further, *anywhere], speedups)
    if len(pool) <= count:
        return pool
    # Train on ranks, so that a few very slow plans do not dominate the predictor.
    _, ranks = np.unique(list(speedups.values()), return_inverse=True)
    trials = xgboost.DMatrix(_features(space, speedups), (ranks / len(ranks)) ** 2, nthread=1)
    candidates = xgboost.DMatrix(_features(space, pool), nthread=1)
    chosen: list[int] = []
    # Each pick trains its own predictor on a random sample, so the picks vary where unsure.
    for _ in range(count):
        trees = xgboost.train(_TREES | {"seed": rng.getrandbits(31)}, trials, num_boost_round=20)
        scores = trees.predict(candidates)
        scores[chosen] = -np.inf
        chosen.append(int(scores.argmax()))
    return [pool[n] for n in chosen]


def _untried(plans: Iterable[_Plan | None], tried: Mapping[_Plan, float]) -> list[_Plan]:
    return [plan for plan in dict.fromkeys(plans) if plan and plan not in tried]


def _features(space: SearchSpace[_Plan], plans: Iterable[_Plan]) -> np.ndarray:
    return np.array([space.features(plan) for plan in plans])
