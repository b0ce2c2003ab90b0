"""The layers that a pack has tuned plans for, which alone reach those plans' kernels."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from emll_tvm.api.manifest import Manifest, Variant
from emll_tvm.api.plans import KINDS
from emll_tvm.api.requantize import Requantize
from emll_tvm.checking.case import random_array
from emll_tvm.checking.dynamic_cases import DynamicCase, dynamic_case
from emll_tvm.checking.gemm_cases import GemmCase
from emll_tvm.intrinsics.paths import PATHS
from emll_tvm.timing.workloads import Workload
from emll_tvm.tuning.records import Plan, from_json


def tuned_layers(manifest: Manifest) -> Iterator[tuple[Variant, Workload]]:
    for record in map(from_json, manifest.plans):
        if isinstance(plan := record.plan, Plan):
            path = PATHS[plan.path]
            tile = (plan.tuning.rows, path.columns, path.direct, plan.tuning.name)
            names = (record.core.recipe, path.name, path.product.name, list(path.features))
            yield Variant(*names, *tile), record.workload


def tuned_cases(workload: Workload) -> Iterator[GemmCase | DynamicCase]:
    """With an output stage that is fused, if the type has one, and with one that is not."""
    kind, (_, m, n, k, _) = KINDS[workload.type], workload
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
