"""The layers that a pack has tuned plans for, which alone reach those plans' kernels."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from emll_tvm.api.requantize import Requantize
from emll_tvm.spec.manifest import ListedVariant, Manifest
from emll_tvm.spec.paths import PATHS
from emll_tvm.spec.records import Plan, from_json
from emll_tvm.spec.workloads import LAYER_TYPES, Workload
from emll_tvm.tools.check.case import random_array
from emll_tvm.tools.check.dynamic_cases import DynamicCase, dynamic_case
from emll_tvm.tools.check.gemm_cases import GemmCase


def tuned_layers(manifest: Manifest) -> Iterator[tuple[ListedVariant, Workload]]:
    for record in map(from_json, manifest.plans):
        if isinstance(plan := record.plan, Plan):
            path = PATHS[plan.path]
            tile = (plan.settings.rows, path.columns, path.direct, plan.settings.name)
            names = (record.core.recipe, path.name, path.product.name, list(path.features))
            yield ListedVariant(*names, *tile), record.workload


def tuned_cases(workload: Workload) -> Iterator[GemmCase | DynamicCase]:
    """With an output stage that is fused, if the type has one, and with one that is not."""
    kind, (_, m, n, k, _) = LAYER_TYPES[workload.type], workload
    if kind.dynamic:
        yield dynamic_case(kind.weights, m, n, k)
        return
    rng = np.random.default_rng(0)
    a, w = random_array(rng, kind.inputs, m, k), random_array(rng, kind.weights, n, k)
    stages: list[dict[str, Any]] = [{}]
    if kind.requantizes:
        stages = [
            {"requantize": Requantize(1e-4, dtype=kind.result, rounding=rounding)}
            for rounding in ("single", "double")
        ]
    elif kind.sums != "int32":
        stages = [{"clamp": (-1.5, 2)}, {"alpha": 0.5}]
    for stage in stages:
        options = stage | {"dtype": kind.result, "sums": kind.sums, "wrap_around": True}
        yield GemmCase("tuned layer", a, w.T, options, kind.packed)
