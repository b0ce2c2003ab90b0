"""The plans that the tuner may try for one product of a model. All give the same bits."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from emll_tvm.spec.nests import TiledProduct
from emll_tvm.spec.records import StepPlan
from emll_tvm.spec.settings import Settings
from emll_tvm.spec.sizes import highest
from emll_tvm.tools.tune.kernel_knobs import kernel_knobs, knob_values, with_knobs
from emll_tvm.tools.tune.search import SearchSpace

_FEWEST_BLOCKS = 8  # of rows. The search times one thread, and must leave work for others


class StepSpace(SearchSpace[StepPlan]):
    def __init__(self, tiled: TiledProduct, settings: Settings) -> None:
        self._path = tiled.path
        self.start = StepPlan(settings, tiled.block_strips, tiled.block_panels)
        strips, panels = highest(tiled.strip_count), highest(tiled.panel_count)
        most = strips if tiled.batch or tiled.shares_panels else strips // _FEWEST_BLOCKS
        values: dict[str, Any] = kernel_knobs(tiled.path) | {
            "block_strips": _doublings(most),
            "block_panels": _doublings(panels),
            # Prefetching the next weights costs this layer, and pays in the next.
            "lookahead": (),
        }
        first = self._values(self.start)
        self.knobs = {name: sorted({*choices, first[name]}) for name, choices in values.items()}

    def __contains__(self, plan: StepPlan) -> bool:
        return isinstance(plan, StepPlan) and self.changed(plan) is not None

    def changed(self, plan: StepPlan, **values: Any) -> StepPlan | None:
        values |= {"b_load": plan.settings.b_load} if self._path.widen else {}
        if not (settings := with_knobs(plan.settings, self._path, values)):
            return None
        return replace(plan, settings=settings, **{n: x for n, x in values.items() if "block" in n})

    def hunches(self) -> Iterator[StepPlan | None]:
        """Small weights need no prefetches, and a short K no loop."""
        for unroll in (self.start.settings.unroll, max(self.knobs["unroll"])):
            yield self.changed(self.start, unroll=unroll, prefetch=0)

    def features(self, plan: StepPlan) -> list[float]:
        values = self._values(plan)
        return [sum(v < values[name] for v in choices) for name, choices in self.knobs.items()]

    @staticmethod
    def _values(plan: StepPlan) -> dict[str, Any]:
        return knob_values(plan.settings) | vars(plan)


def _doublings(most: int) -> list[int]:
    return [math.ceil(most / 2**n) for n in range(most.bit_length() + 1) if most]
