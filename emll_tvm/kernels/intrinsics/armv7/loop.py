"""The K loop for ARMv7, whose NEON has 16 registers and no fused multiply by lane.

Rows of a are in q0 to q3, where any lane can be named. Two steps of weights alternate in q4 to q7,
so that one loads while the other is in use. The sums are in q8 to q15.
"""

from collections.abc import Iterator
from typing import ClassVar

from emll_tvm.kernels.intrinsics.neon.k_loop import KLoop
from emll_tvm.spec.limits import CACHE_LINE
from emll_tvm.spec.types import size_of

FIRST_B, FIRST_SUM = 4, 8


class Armv7Loop(KLoop):
    bank: ClassVar[str] = "q"
    word: ClassVar[str] = "i32"

    @property
    def sums_in_group(self) -> int:
        return 2

    @property
    def sum_registers(self) -> range:
        return range(FIRST_SUM, FIRST_SUM + self.rows * self.sums_in_group)

    @property
    def operand_registers(self) -> range:
        return range(FIRST_SUM)

    def assembly(self) -> list[str]:
        unroll, bits = self.settings.unroll, 8 * size_of(self.path.a_type)
        single = [
            f"vld1.{bits} {{{{ d{2 * a}[0] }}}}, [{{{p}}}]!"
            for a, p in enumerate(self.row_pointers)
        ]
        single += [*self._load_b(0), *self._multiply(0, 0)]
        count = f"subs {{steps}}, {{steps}}, #{unroll}"
        return [
            *self.find_rows(),
            *(count, "blt 2f"),
            *("1:", *self._pass(), count, "bge 1b"),
            *("2:", f"adds {{steps}}, {{steps}}, #{unroll}", "beq 4f"),
            *("3:", *single, "subs {steps}, {steps}, #1", "bne 3b"),
            "4:",
        ]

    def _pass(self) -> Iterator[str]:
        size, step_bytes = size_of(self.path.a_type), self.path.b_step_bytes
        yield from self._load_b(0)
        for step in range(self.settings.unroll):
            lane = step % (16 // size)
            for a, pointer in enumerate(self.row_pointers if lane == 0 else ()):
                yield f"vld1.{8 * size} {{{{ d{2 * a}, d{2 * a + 1} }}}}, [{{{pointer}}}]!"
            if step + 1 < self.settings.unroll:
                yield from self._load_b(step + 1)
            if self.settings.prefetch and step * step_bytes % CACHE_LINE == 0:
                yield f"pld [{{b0}}, #{self.settings.prefetch}]"
            yield from self._multiply(step, lane)

    def _load_b(self, step: int) -> Iterator[str]:
        """Narrow weights arrive in the step's last registers, and are widened downwards."""
        first, count = FIRST_B + 2 * (step % 2), self.path.b_step_bytes // 8
        raw = range(2 * first + 4 - count, 2 * first + 4)
        names = ", ".join(f"d{n}" for n in raw)
        yield f"vld1.{8 * size_of(self.path.product.weights)} {{{{ {names} }}}}, [{{b0}}]!"
        for n, half in enumerate(raw if self.path.widen else ()):
            yield f"{self.path.widen} q{first + n}, d{half}"

    def _multiply(self, step: int, lane: int) -> Iterator[str]:
        first, size = FIRST_B + 2 * (step % 2), size_of(self.path.a_type)
        half, index = divmod(lane, 8 // size)
        for vector in range(self.sums_in_group):
            b = f"q{first + vector}" if size == 4 else f"d{2 * first + vector}"
            for a in range(self.rows):
                total = self.sum_registers[a * self.sums_in_group + vector]
                yield f"{self.path.multiply[0]} q{total}, {b}, d{2 * a + half}[{index}]"
