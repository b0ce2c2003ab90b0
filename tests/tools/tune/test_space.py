"""The plans that the tuner may try."""

import pytest

from emll_tvm.compiler.catalogue import Catalogue
from emll_tvm.compiler.devices import recipes_for
from emll_tvm.spec.records import Plan
from emll_tvm.spec.workloads import Workload
from emll_tvm.tools.tune.space import Space


@pytest.mark.parametrize(("kind", "path"), [("f32s8p", "f32_s8_sdot"), ("f32s4p", "f32_s4_sdot")])
def test_no_trial_is_spent_on_what_a_layer_with_float_inputs_ignores(kind, path):
    catalogue = Catalogue(recipes_for(["cortex-a55"]), ["linear_int8", "linear_int4"])
    settings = catalogue.variant_for("cortex-a55", path).settings
    start = Plan(path, settings, 7, 96, 512, pack_a=True, threads=1)
    plans = Space(Workload(kind, 7, 96, 512), start, {path: settings}).neighbours(start)
    assert {(plan.block_depth, plan.pack_a) for plan in plans} == {(512, True)}
