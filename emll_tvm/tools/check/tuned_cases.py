"""Cases for the layers that a pack has tuned plans for. No other shape reaches their kernels."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from emll_tvm.api.requantize import Requantize
from emll_tvm.spec.manifest import ListedVariant, Manifest
from emll_tvm.spec.paths import PATHS
from emll_tvm.spec.records import Plan, listed_choices
from emll_tvm.spec.workloads import Workload
from emll_tvm.tools.check.case import random_array
from emll_tvm.tools.check.dynamic_cases import DynamicCase, dynamic_case
from emll_tvm.tools.check.gemm_cases import GemmCase


def tuned_layers(manifest: Manifest) -> Iterator[tuple[ListedVariant, Workload]]:
    for record in (record for record, _ in listed_choices(manifest) if not record.core.gpu):
        if isinstance(plan := record.plan, Plan):
            yield (
                ListedVariant.of(record.core.recipe, PATHS[plan.path], plan.settings),
                record.workload,
            )


def tuned_cases(workload: Workload) -> Iterator[GemmCase | DynamicCase]:
    """One case with a fused output stage, if the type has such a stage, and one without."""
    layer_type, (_, m, n, k, _) = workload.layer_type, workload
    if layer_type.dynamic:
        yield dynamic_case(layer_type.weights, m, n, k)
        return
    rng = np.random.default_rng(0)
    a, w = random_array(rng, layer_type.inputs, m, k), random_array(rng, layer_type.weights, n, k)
    stages: list[dict[str, Any]] = [{}]
    if layer_type.requantizes:
        stages = [
            {"requantize": Requantize(1e-4, dtype=layer_type.result, rounding=rounding)}
            for rounding in ("single", "double")
        ]
    elif layer_type.sums != "int32":
        stages = [{"clamp": (-1.5, 2)}, {"alpha": 0.5}]
    for stage in stages:
        options = stage | {"dtype": layer_type.result, "sums": layer_type.sums, "wrap_around": True}
        yield GemmCase("tuned layer", a, w.T, options, layer_type.packed)
