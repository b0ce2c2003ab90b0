"""The K loop of one row over two panels, `b_stride` apart, for an out-of-order core.

A long panel pushes the row out of L1. Two at a time fetch it half as often.
"""

from collections.abc import Iterator

from emll_tvm.kernels.intrinsics.neon.k_loop import KLoop, load_vector, multiply, spread
from emll_tvm.kernels.intrinsics.neon.ordering import Instruction, Kind
from emll_tvm.spec.types import size_of

VECTORS = 4  # in a step of a panel, which is a cache line
PREFETCH = 2048  # one row uses its weights as fast as L2 gives them, so it asks far ahead


class TwinLoop(KLoop):
    """Its two "rows" of sums belong to the two panels."""

    @property
    def sums_in_group(self) -> int:
        return VECTORS

    @property
    def operand_registers(self) -> range:
        return range(1 + VECTORS)

    def assembly(self) -> list[str]:
        lanes, lines = 16 // size_of(self.path.a_type), spread(["b0", "b1"], "b_stride")
        for count in (lanes, 1):
            lines += self.remainder_loop([*self._steps(count)], count)
        return [*lines, "9:"]

    def _steps(self, count: int) -> Iterator[Instruction]:
        yield from load_vector(0, "a0", count * self.path.a_step_bytes, 0)
        for step in range(count):
            for twin, pointer in enumerate(("b0", "b1")):
                start = step * self.path.b_step_bytes
                for vector in range(VECTORS):
                    total = self.sum_registers[twin * VECTORS + vector]
                    yield from load_vector(1 + vector, pointer, 16, 0, offset=start + 16 * vector)
                    yield multiply(self.path.multiply[0], total, 0, 1 + vector, 0, step)
                text = f"prfm pldl1keep, [{{{pointer}}}, #{start + PREFETCH}]"
                yield Instruction(Kind.SCALAR_LOAD, text, 0)
        for pointer in ("{b0}", "{b1}"):
            text = f"add {pointer}, {pointer}, #{count * self.path.b_step_bytes}"
            yield Instruction(Kind.POINTER, text, 0)
