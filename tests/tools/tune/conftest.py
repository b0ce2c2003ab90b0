import re
from contextlib import ExitStack, nullcontext
from dataclasses import replace

import pytest

from emll_tvm.tools.tune import layer, recipes, trial_packs, trials, tuner

FAULTY_KERNELS = """
static void crashed() { __builtin_trap(); }
static void hung() { for (volatile int forever = 1; forever;); }
static void wrong() {}
"""


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    """Other tests make this computer look throttled."""
    monkeypatch.setattr(trials, "COOLING_SECONDS", (0, 0))


@pytest.fixture(scope="module", autouse=True)
def shared_objects():
    """A file's runs of `tune` compile the runtime and each kernel once, which is most of a run."""
    made = {}

    def packs_for(held, system, gpu=False):
        key = (system, gpu, *(recipe.name for recipe in held))
        if key not in made:
            made[key] = stack.enter_context(trial_packs.TrialPacks(held, system, gpu))
        return nullcontext(made[key])

    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        for module in (tuner, recipes):
            patch.setattr(module, "TrialPacks", packs_for)
        yield


@pytest.fixture
def unrollings(monkeypatch):
    """Makes the search propose the recipe's plan with these unrollings."""

    def propose_these(*factors):
        def propose(space, *_):
            start = space.start
            return [replace(start, settings=replace(start.settings, unroll=n)) for n in factors]

        monkeypatch.setattr(layer, "propose", propose)

    return propose_these


@pytest.fixture
def faults(monkeypatch):
    """Breaks the kernels of three unrollings, and gives the outcome that each must have."""
    outcomes, write_table = {3: "crashed", 5: "hung", 6: "wrong"}, trial_packs.table_source

    def with_faults(*arguments):
        table = write_table(*arguments)
        for unroll, fault in outcomes.items():
            table = re.sub(rf"= emll_gemm\w+_u{unroll}ww\w+", f"= (emll_kernel *){fault}", table)
        return FAULTY_KERNELS + table

    monkeypatch.setattr(trial_packs, "table_source", with_faults)
    monkeypatch.setattr(trials, "HANG_SECONDS", 1)
    monkeypatch.setattr(trials, "HANG_FACTOR", 5)
    return outcomes
