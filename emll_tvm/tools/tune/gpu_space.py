"""The OpenCL plans that the tuner may try for one layer."""

import math
from dataclasses import replace
from typing import Any

from emll_tvm.spec.gpu_plans import GROUP_SIDES, PADDING, TILE_SIDES, GpuPlan
from emll_tvm.spec.workloads import Workload
from emll_tvm.tools.tune.search import SearchSpace


class GpuSpace(SearchSpace[GpuPlan]):
    """`has_dot` says whether the driver offers dot products, which the untuned plan then uses."""

    def __init__(self, workload: Workload, has_dot: bool) -> None:
        self._workload, self.start = workload, GpuPlan(dot=has_dot)
        self.knobs = {
            "rows": TILE_SIDES,
            "columns": TILE_SIDES,
            "group_rows": GROUP_SIDES,
            "group_columns": GROUP_SIDES,
            "dot": (False, True) if has_dot else (False,),
        }

    def __contains__(self, plan: GpuPlan) -> bool:
        return plan.dot in self.knobs["dot"]

    def changed(self, plan: GpuPlan, **values: Any) -> GpuPlan | None:
        """None if its work group is too large. A group is cut down to the layer's work items."""
        plan = replace(plan, **values)
        down, across = self._items(plan)
        plan = replace(
            plan,
            group_rows=_fitted(plan.group_rows, down),
            group_columns=_fitted(plan.group_columns, across),
        )
        try:
            plan.validate()
        except ValueError:
            return None
        return plan

    def features(self, plan: GpuPlan) -> list[float]:
        """The knobs, the sums in registers, the size of a work group, and the number of groups."""
        down, across = self._items(plan)
        groups = math.ceil(down / plan.group_rows) * math.ceil(across / plan.group_columns)
        sizes = (plan.rows * plan.columns, plan.group_rows * plan.group_columns, groups)
        return [*(float(getattr(plan, name)) for name in self.knobs), *sizes]

    def _items(self, plan: GpuPlan) -> tuple[int, int]:
        m, n = (math.ceil(extent / PADDING) * PADDING for extent in self._workload[1:3])
        return m // plan.rows, n // plan.columns


def _fitted(side: int, items: int) -> int:
    return next(smaller for smaller in GROUP_SIDES if smaller >= min(side, items))
