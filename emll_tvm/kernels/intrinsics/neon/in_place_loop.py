"""The K loop over a row-major b that is not packed. Each step reads a cache line of one row.

It prefetches into L2 at the distance of the lookahead's pace, which the runtime sets to the same
place in the next block of K. An in-order core also prefetches into L1, a few rows down.
"""

from collections.abc import Iterator

from emll_tvm.kernels.intrinsics.neon.ordering import Instruction, Kind
from emll_tvm.kernels.intrinsics.neon.panel_loop import PanelLoop

LOG_ROWS_AHEAD = 2


class InPlaceLoop(PanelLoop):
    def assembly(self) -> list[str]:
        distances = ["ldr {far}, [{ahead}, #8]", f"lsl {{near}}, {{b_stride}}, #{LOG_ROWS_AHEAD}"]
        return [*distances, *super().assembly()]

    @property
    def _step_bytes(self) -> int:
        return 0

    def _end_step(self, due: int) -> Iterator[Instruction]:
        yield Instruction(Kind.SCALAR_LOAD, "prfm pldl2keep, [{b0}, {far}]", due, ("b0",))
        if self.settings.order != "plain":
            yield Instruction(Kind.SCALAR_LOAD, "prfm pldl1keep, [{b0}, {near}]", due, ("b0",))
        yield Instruction(Kind.POINTER, "add {b0}, {b0}, {b_stride}", due, advances="b0")
