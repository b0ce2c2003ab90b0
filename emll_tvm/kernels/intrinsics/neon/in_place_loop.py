"""The K loop over a row-major b that is not packed.

A step reads part of as many rows as the instruction sums at once, and zips them into the layout of
a panel. It prefetches at two distances that the runtime sets: the same place in the next block of K
into L2, and on an in-order core a nearer one into L1.
"""

from collections import deque
from collections.abc import Iterator
from itertools import cycle

from emll_tvm.kernels.intrinsics.neon.k_loop import STAGING, load_vector, multiply
from emll_tvm.kernels.intrinsics.neon.ordering import LATENCY, Instruction, Kind
from emll_tvm.kernels.intrinsics.neon.panel_loop import PanelLoop

_LANES = {1: "16b", 2: "8h", 4: "4s"}  # by the bytes that move together


class InPlaceLoop(PanelLoop):
    def assembly(self) -> list[str]:
        return ["ldp {near}, {far}, [{ahead}]", *super().assembly()]

    @property
    def _step_bytes(self) -> int:
        return 0

    def _end_step(self, due: int) -> Iterator[Instruction]:
        """Or rather, the end of each of its rows."""
        yield Instruction(Kind.SCALAR_LOAD, "prfm pldl2keep, [{b0}, {far}]", due, ("b0",))
        if self.settings.order != "plain":
            yield Instruction(Kind.SCALAR_LOAD, "prfm pldl1keep, [{b0}, {near}]", due, ("b0",))
        yield Instruction(Kind.POINTER, "add {b0}, {b0}, {b_stride}", due, advances="b0")


class ZippingLoop(InPlaceLoop):
    """For the dot products. A row of the panel is one vector of bytes."""

    @property
    def operand_registers(self) -> range:
        return range(self.sum_registers.start)

    def _steps(
        self, count: int, a_bytes: int, *, split: bool, first: int = 0
    ) -> Iterator[Instruction]:
        path, staging, due = self.path, cycle(STAGING), 0
        free = deque(self.operand_registers[len(self.row_pointers) :])
        lanes, rounds = a_bytes // path.a_step_bytes, path.depth.bit_length() - 1
        splits_a, splits_b = (
            split and x == "split" for x in (self.settings.a_load, self.settings.b_load)
        )
        for step in range(count):
            early, runs = due - rounds * LATENCY[Kind.WIDEN], []
            for _ in range(path.depth):
                runs.append([row := free.popleft()])
                high = next(staging) if splits_b else None
                yield from load_vector(row, "b0", 16, early, offset=0, high=high)
                yield from self._end_step(early - LATENCY[Kind.HALF_LOAD])
            while len(runs) > 1:  # each run is some rows, zipped into as many vectors
                upper, lower, zipped = runs.pop(0), runs.pop(0), []
                for x, y in zip(upper, lower, strict=True):
                    for half in (1, 2):
                        zipped.append(free.popleft())
                        names = [f"v{register}" for register in (zipped[-1], x, y)]
                        text = f"zip{half} " + ", ".join(f"{v}.{_LANES[len(upper)]}" for v in names)
                        yield Instruction(Kind.WIDEN, text, early, (*names[1:],), (names[0],))
                    free += (x, y)
                runs.append(zipped)
            for vector, b in enumerate(runs[0]):
                for a, pointer in enumerate(self.row_pointers):
                    if step % lanes == vector == 0:
                        high = next(staging) if splits_a else None
                        yield from load_vector(a, pointer, a_bytes, due, high=high)
                    total = self.sum_registers[a * self.sums_in_group + vector]
                    yield multiply(path.multiply[0], total, a, b, due, step % lanes)
                    due += 1
            free += runs[0]
