"""The plans that the tuner may try for one layer. All of them share the weights' layout."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from emll_tvm.spec.limits import BLOCK_SIDE, DEPTH_UNIT
from emll_tvm.spec.paths import PATHS, KernelPath
from emll_tvm.spec.records import Plan
from emll_tvm.spec.settings import LOAD_BYTES, ORDERS, Settings
from emll_tvm.spec.workloads import Workload
from emll_tvm.tools.tune.search import SearchSpace

_KERNEL_KNOBS: dict[str, Sequence[Any]] = {
    "rows": range(2, 9),
    "unroll": (1, 2, 4, 8, 16),
    "order": ORDERS,
    "a_load": tuple(LOAD_BYTES),
    "b_load": ("whole", "split"),
    "prefetch": (0, 64, 128, 256, 512, 1024, 4096),
    "lookahead": (0, 1, 2, 4),
}
_KNOBS_OF = {
    "arm64": tuple(_KERNEL_KNOBS),
    "armv7": ("rows", "unroll", "prefetch"),
    "x86-64": ("rows", "unroll"),
}
_CUTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256)


class Space(SearchSpace[Plan]):
    """The plans on a CPU. `usual` holds the recipe's settings for each path that may be used."""

    def __init__(self, workload: Workload, start: Plan, usual: Mapping[str, Settings]) -> None:
        if start.transposed:
            workload = workload._replace(m=workload.n, n=workload.m)
        self._workload, self._usual, self.start = workload, usual, start
        paths = [PATHS[name] for name in usual]
        _, m, n, k, threads = workload
        values = {name: _KERNEL_KNOBS[name] for name in _KNOBS_OF[paths[0].architecture]} | {
            "path": list(usual),
            "block_rows": _blocks(m, 2, smallest=6),
            "block_columns": _blocks(n, min(path.columns for path in paths), smallest=0),
            "block_depth": _blocks(k, DEPTH_UNIT, smallest=0),
            "pack_a": (False, True),
            "threads": range(1, threads + 1),
        }
        if paths[0].product.dynamic:  # a row's scale depends on all of K
            values["block_depth"] = ()
        first = _knob_values(start)
        self.knobs = {name: sorted({*choices, first[name]}) for name, choices in values.items()}

    def __contains__(self, plan: Plan) -> bool:
        return plan.path in self._usual

    def changed(self, plan: Plan, **values: Any) -> Plan | None:
        """None if no kernel can be generated. Knobs that make no difference are left alone."""
        path = PATHS[values.get("path", plan.path)]
        recipe = self._usual[path.name]
        settings = plan.settings if path.name == plan.path else recipe
        settings = replace(settings, **{n: v for n, v in values.items() if n in _KERNEL_KNOBS})
        plan = replace(plan, **{n: v for n, v in values.items() if n not in _KERNEL_KNOBS})
        if path.widen:
            settings = replace(settings, b_load=recipe.b_load)
        if min(settings.rows, recipe.rows) >= self._workload.m:
            settings = replace(settings, rows=recipe.rows)
        if path.direct and path.product.sums != "int32":  # to keep the order of float sums
            plan = replace(plan, block_depth=self.start.block_depth)
        panels = math.ceil(plan.block_columns / path.columns)
        plan = replace(plan, block_columns=min(panels * path.columns, self._workload.n))
        try:
            settings.validate(path)
        except ValueError:
            return None
        return replace(plan, settings=settings, pack_a=plan.pack_a or self._must_pack_a(path))

    def features(self, plan: Plan) -> list[float]:
        """Each knob's rank among its values, and the sizes that decide what fits in a cache."""
        values = _knob_values(plan)
        ranks = [sum(v < values[name] for v in choices) for name, choices in self.knobs.items()]
        rows, columns, depth = plan.block_rows, plan.block_columns, plan.block_depth
        strip = rows / math.ceil(rows / plan.settings.rows)
        return [*ranks, strip, rows * depth, columns * depth, rows * columns]

    def _must_pack_a(self, path: KernelPath) -> bool:
        return path.row_group > 1 or path.a_type not in path.product.inputs


def _knob_values(plan: Plan) -> dict[str, Any]:
    return asdict(plan.settings) | vars(plan)


def _blocks(extent: int, unit: int, smallest: int) -> set[int]:
    sizes = {min(math.ceil(extent / cuts / unit) * unit, extent) for cuts in _CUTS}
    return {size for size in sizes if smallest <= size <= BLOCK_SIDE}
