"""Picks the plans to try next, guided by xgboost models of the trials so far."""

import random
from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol, TypeVar

import numpy as np
import xgboost

FEWEST_TO_LEARN_FROM = 8
PARENTS, SAMPLES = 4, 200
_TREES = {"max_depth": 4, "eta": 0.3, "subsample": 0.7, "colsample_bynode": 0.5, "nthread": 1}

_Plan = TypeVar("_Plan")


class SearchSpace(Protocol[_Plan]):
    start: _Plan

    def __contains__(self, plan: _Plan) -> bool: ...

    def neighbours(self, plan: _Plan) -> Iterator[_Plan]: ...

    def sample(self, rng: random.Random) -> _Plan | None: ...

    def features(self, plan: _Plan) -> list[float]: ...


def propose(
    space: SearchSpace[_Plan], speedups: Mapping[_Plan, float], count: int, rng: random.Random
) -> list[_Plan]:
    """Untried plans, fewer than `count` as the space runs out. A failed trial's speedup is 0."""
    speedups = {space.start: 1.0, **speedups}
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
    # Ranks, so that a few very slow plans do not take all of a model's attention.
    _, ranks = np.unique(list(speedups.values()), return_inverse=True)
    trials = xgboost.DMatrix(_features(space, speedups), (ranks / len(ranks)) ** 2, nthread=1)
    candidates = xgboost.DMatrix(_features(space, pool), nthread=1)
    chosen: list[int] = []
    # Each pick has a model of its own, grown on other samples. Where they disagree, they explore.
    for _ in range(count):
        model = xgboost.train(_TREES | {"seed": rng.getrandbits(31)}, trials, num_boost_round=20)
        scores = model.predict(candidates)
        scores[chosen] = -np.inf
        chosen.append(int(scores.argmax()))
    return [pool[n] for n in chosen]


def _untried(plans: Iterable[_Plan | None], tried: Mapping[_Plan, float]) -> list[_Plan]:
    return [plan for plan in dict.fromkeys(plans) if plan and plan not in tried]


def _features(space: SearchSpace[_Plan], plans: Iterable[_Plan]) -> np.ndarray:
    return np.array([space.features(plan) for plan in plans])
