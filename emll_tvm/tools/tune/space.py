"""The plans that the tuner may try for one layer. All of them share the weights' layout."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from emll_tvm.spec.limits import BLOCK_SIDE, DEPTH_UNIT
from emll_tvm.spec.paths import PATHS, KernelPath
from emll_tvm.spec.records import MAX_FIXED_K, Plan
from emll_tvm.spec.settings import Settings
from emll_tvm.spec.workloads import Workload
from emll_tvm.tools.tune.kernel_knobs import kernel_knobs, knob_values, with_knobs
from emll_tvm.tools.tune.search import SearchSpace

_CUTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256)


class Space(SearchSpace[Plan]):
    """The plans on a CPU. `usual` holds the recipe's settings for each path that may be used."""

    def __init__(self, workload: Workload, start: Plan, usual: Mapping[str, Settings]) -> None:
        self._workload, self._usual, self.start = workload, usual, start
        paths, (m, n), k = [PATHS[name] for name in usual], self._sides(start), workload.k
        either = False, True
        values = kernel_knobs(paths[0]) | {
            "path": list(usual),
            "block_rows": _blocks(m, 2, smallest=6),
            "block_columns": _blocks(n, min(path.columns for path in paths), smallest=0),
            # A row's scale depends on all of K.
            "block_depth": () if paths[0].product.dynamic else _blocks(k, DEPTH_UNIT, smallest=0),
            "pack_a": either,
            "threads": range(1, workload.threads + 1),
            "fixed": either if k <= MAX_FIXED_K else (),
            "panels_first": either,
            "narrow": either if 0 < 4 * paths[0].edge_columns == paths[0].columns else (),
            "transposed": either if self._may_transpose else (),
        }
        if paths[0].beside:  # which has no special kernels
            values |= dict.fromkeys(("fixed", "panels_first", "transposed"), ())
        first = _knob_values(start)
        self.knobs = {name: sorted({*choices, first[name]}) for name, choices in values.items()}

    def __contains__(self, plan: Plan) -> bool:
        return isinstance(plan, Plan) and plan.path in self._usual

    def changed(self, plan: Plan, **values: Any) -> Plan | None:
        """None if no kernel can be generated. Knobs that make no difference are left alone."""
        path = PATHS[values.get("path", plan.path)]
        recipe, was_transposed = self._usual[path.name], plan.transposed
        settings = plan.settings if path.name == plan.path else recipe
        plan = replace(plan, **{n: v for n, v in values.items() if n in vars(plan)})
        if path.direct:
            plan = replace(plan, fixed=False, narrow=False, transposed=self.start.transposed)
        if path.direct and path.product.sums != "int32":  # to keep the order of float sums
            plan = replace(plan, block_depth=self.start.block_depth)
        m, n = self._sides(plan)
        if plan.transposed != was_transposed:
            plan = replace(plan, block_rows=plan.block_columns, block_columns=plan.block_rows)
        values |= {"b_load": recipe.b_load} if path.widen else {}
        values |= (
            {"rows": recipe.rows}
            if min(values.get("rows", settings.rows), recipe.rows) >= m
            else {}
        )
        if not (chosen := with_knobs(settings, path, values)):
            return None
        panels = math.ceil(plan.block_columns / path.columns)
        return replace(
            plan,
            settings=chosen,
            block_rows=min(plan.block_rows, m),
            block_columns=min(panels * path.columns, n),
            block_depth=self._workload.k if plan.fixed else plan.block_depth,
            pack_a=plan.pack_a or self._must_pack_a(path),
        )

    def hunches(self) -> Iterator[Plan | None]:
        """Kernels for one K can be unrolled whole, and small weights need no prefetches."""
        if len(self.knobs.get("fixed", ())) < 2:
            return
        for unroll in (self.start.settings.unroll, max(self.knobs["unroll"])):
            for quiet in ({}, {"prefetch": 0}, {"prefetch": 0, "lookahead": 0}):
                yield self.changed(self.start, fixed=True, unroll=unroll, **quiet)

    def features(self, plan: Plan) -> list[float]:
        """Each knob's rank among its values, and the sizes that decide what fits in a cache."""
        values = _knob_values(plan)
        ranks = [sum(v < values[name] for v in choices) for name, choices in self.knobs.items()]
        rows, columns, depth = plan.block_rows, plan.block_columns, plan.block_depth
        strip = rows / math.ceil(rows / plan.settings.rows)
        return [*ranks, strip, rows * depth, columns * depth, rows * columns]

    @property
    def _may_transpose(self) -> bool:
        layer = self._workload.layer_type
        is_direct = PATHS[self.start.path].direct
        return (
            not (layer.packed or layer.requantizes or is_direct) and layer.inputs == layer.weights
        )

    def _sides(self, plan: Plan) -> tuple[int, int]:
        """The rows and the columns of the product as it runs."""
        _, m, n, *_ = self._workload
        return (n, m) if plan.transposed else (m, n)

    def _must_pack_a(self, path: KernelPath) -> bool:
        return path.row_group > 1 or path.a_type not in path.product.inputs


def _knob_values(plan: Plan) -> dict[str, Any]:
    return knob_values(plan.settings) | vars(plan)


def _blocks(extent: int, unit: int, smallest: int) -> set[int]:
    sizes = {min(math.ceil(extent / cuts / unit) * unit, extent) for cuts in _CUTS}
    return {size for size in sizes if smallest <= size <= BLOCK_SIDE}
