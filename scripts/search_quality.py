#!/usr/bin/env python3
"""Replays the tuner's search, and a random one, on a space that has been modelled whole."""

import argparse
import csv
import random
import statistics
from collections.abc import Callable
from itertools import product
from pathlib import Path

from emll_tvm.compiler.devices import recipes_for
from emll_tvm.spec.records import Plan, Testbed
from emll_tvm.spec.settings import Settings
from emll_tvm.spec.workloads import Workload
from emll_tvm.tools.bench.job import Job
from emll_tvm.tools.tune.layer import PLANS_IN_A_ROUND
from emll_tvm.tools.tune.search import propose
from emll_tvm.tools.tune.space import Space
from emll_tvm.tools.tune.trial_packs import TrialPacks
from emll_tvm.tools.tune.trials import Trials

TABLE = Path(__file__).with_suffix(".csv")
WORKLOAD, CORE = Workload("q8p", 24, 320, 256), Testbed("cortex-a55", 0x41D05, 0, True)
KNOBS = {
    "rows": [4, 6],
    "unroll": [2, 4, 8],
    "order": ["a55", "plain"],
    "a_load": ["half", "split", "whole"],
    "b_load": ["split", "whole"],
    "prefetch": [0, 256],
    "lookahead": [0, 2],
    "block_columns": [32, 80, 320],
    "block_depth": [128, 256],
}
# The recipe's own plan is too near the best to test a search, so this starts from a big core's.
START = Plan("s8_sdot", Settings(rows=6, unroll=4, lookahead=2), 24, 320, 256, False, 1)


def small_space() -> Space:
    space = Space(WORKLOAD, START, {START.path: START.settings})
    space.knobs = KNOBS
    return space


def model_every_plan(space: Space) -> None:
    plans = {}
    for values in product(*KNOBS.values()):
        if plan := space.changed(START, **dict(zip(KNOBS, values, strict=True))):
            plans[plan] = values
    cycles = {}
    with TrialPacks(recipes_for([CORE.recipe]), "linux") as packs:
        pack = packs.build(WORKLOAD, CORE, list(plans))
        trials = Trials(Job(WORKLOAD), f"model:{CORE.recipe}", None, CORE, print)
        trials.begin(pack)
        trials.run(pack, list(plans), lambda trial: cycles.update({trial.plan: trial.time}), 1)
    with TABLE.open("w", newline="") as file:
        rows = ([*values, int(cycles[plan])] for plan, values in plans.items())
        csv.writer(file, lineterminator="\n").writerows([[*KNOBS, "cycles"], *rows])


def recorded_cycles(space: Space) -> dict[Plan, int]:
    cycles = {}
    with TABLE.open() as file:
        for row in csv.DictReader(file):
            settings = {name: int(text) if text.isdigit() else text for name, text in row.items()}
            taken = settings.pop("cycles")
            cycles[space.changed(START, **settings)] = taken
    return cycles


def guided(space: Space, cycles: dict[Plan, int], trials: int, rng: random.Random) -> list[Plan]:
    speedups: dict[Plan, float] = {}
    while left := trials - len(speedups):
        for plan in propose(space, speedups, min(left, PLANS_IN_A_ROUND), rng):
            speedups[plan] = cycles[START] / cycles[plan]
    return list(speedups)


def at_random(space: Space, cycles: dict[Plan, int], trials: int, rng: random.Random) -> list[Plan]:
    return rng.sample(list(cycles), trials)


def shortfalls(search: Callable[..., list[Plan]], share: float, seeds: int) -> list[float]:
    """How much slower than the best of all is the best that each seed finds."""
    space = small_space()
    cycles = recorded_cycles(space)
    tried = (
        search(space, cycles, int(share * len(cycles)), random.Random(n)) for n in range(seeds)
    )
    return [min(map(cycles.get, plans)) / min(cycles.values()) - 1 for plans in tried]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--model", action="store_true", help=f"first write {TABLE.name} again")
    args = parser.parse_args()
    if args.model:
        model_every_plan(small_space())
    cycles = recorded_cycles(small_space())
    best = min(cycles.values())
    print(f"{len(cycles)} plans; {sum(c <= 1.02 * best for c in cycles.values())} within 2%")
    print(f"the start is {cycles[START] / best - 1:.1%} slower than the best")
    for share, search in product((0.025, 0.05, 0.1), (guided, at_random)):
        found = shortfalls(search, share, args.seeds)
        print(
            f"{share:5.1%} of the plans, {search.__name__:9}: mean {statistics.mean(found):.2%}, "
            f"worst {max(found):.2%}, {sum(gap <= 0.02 for gap in found)} seeds within 2%"
        )


if __name__ == "__main__":
    main()
