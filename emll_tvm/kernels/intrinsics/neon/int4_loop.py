"""The K loop over int4 weights, for sdot and smmla. Each pass takes one block.

The low and the high halves of a vector's bytes are two vectors of weights. They stay unsigned: the
block's integer sums start from the zero points times the negated sums of a, which precede each of
a's blocks. At the block's end they are scaled, and added to the sums in floats.
"""

from collections.abc import Iterator
from itertools import cycle, product
from typing import ClassVar

from emll_tvm.kernels.intrinsics.neon.k_loop import STAGING, KLoop, load_vector, multiply, spread
from emll_tvm.kernels.intrinsics.neon.ordering import LATENCY, Instruction, Kind
from emll_tvm.spec.limits import CACHE_LINE, INT4_BLOCK, INT4_COLUMNS

BLOCK_BYTES = INT4_COLUMNS * INT4_BLOCK // 2
# The first two are read by 16-bit lane, and so are among v0 to v15.
ROW_SUMS, ZERO_POINTS, MASK, FIRST_A = (0, 1), 2, 3, 4


class Int4Loop(KLoop):
    streams: ClassVar[tuple[str, ...]] = ("zero_points", "scales")

    @property
    def sums_in_group(self) -> int:
        return 2 * self.path.row_group

    @property
    def operand_registers(self) -> range:
        return range(self.sum_registers.start)

    def assembly(self) -> list[str]:
        lines = [f"movi v{MASK}.16b, #15", f"sub {{a0}}, {{a0}}, #{self.path.block_header}"]
        lines += spread(self.row_pointers, "a_stride")
        return [*lines, *self.main_loop(_Block(self).instructions(), 1, BLOCK_BYTES), "9:"]


class _Block:
    """Writes a pass in the simplest order. a takes as many registers as the sums do."""

    def __init__(self, loop: Int4Loop) -> None:
        self._loop, self._width = loop, loop.sums_in_group
        self._paired = loop.path.row_group == 2
        self._groups, tile = range(len(loop.row_pointers)), len(loop.sum_registers)
        self._integers = range(FIRST_A + tile, FIRST_A + 2 * tile)
        self._spare = cycle(range(self._integers.stop, loop.sum_registers.start))
        self._staging, self._due = cycle(STAGING), 0
        self._program: list[Instruction] = []

    def instructions(self) -> list[Instruction]:
        self._start()
        for number in range(BLOCK_BYTES // 16):
            self._multiply(number)
        self._scale()
        return [*self._program, *self._prefetches()]

    def _start(self) -> None:
        self._load(ZERO_POINTS, "zero_points", 8, widen="uxtl{half} {b}.8h, {raw}.{bytes}")
        for group, register in zip(self._groups, cycle(ROW_SUMS), strict=False):
            self._load(register, f"a{group}", 8, advance=self._loop.path.block_header)
            for vector in range(self._width):
                total = self._integers[group * self._width + vector]
                if self._paired:
                    pair = next(self._spare)
                    self._prepare(f"dup v{pair}.4s, v{ZERO_POINTS}.s[{vector}]", pair, ZERO_POINTS)
                    self._compute("smull {sum}.4s, {b}.4h, {a}.4h", total, register, pair)
                else:
                    half = "smull2 {sum}.4s, {b}.8h" if vector else "smull {sum}.4s, {b}.4h"
                    self._compute(half + ", {a}.h[0]", total, register, ZERO_POINTS)
        for group, part in product(self._groups, range(self._width)):
            split = self._loop.settings.a_load == "split"
            self._load(FIRST_A + group * self._width + part, f"a{group}", 16, split=split)

    def _multiply(self, number: int) -> None:
        step, vector = divmod(number, self._width)
        low, high = next(self._spare), next(self._spare)
        split = self._loop.settings.b_load == "split"
        self._load(high, "b0", 16, split=split, early=LATENCY[Kind.WIDEN], offset=16 * number)
        self._prepare(f"and v{low}.16b, v{high}.16b, v{MASK}.16b", low, high)
        self._prepare(f"ushr v{high}.16b, v{high}.16b, #4", high, high)
        for (half, b), group in product(enumerate((low, high)), self._groups):
            a = FIRST_A + group * self._width + (2 * half + step if self._paired else half)
            total = self._integers[group * self._width + vector]
            self._compute(self._loop.path.multiply[0], total, a, b, step)

    def _scale(self) -> None:
        for total in self._integers:
            self._compute("scvtf {sum}.4s, {a}.4s", total, total, total)
        for vector in range(self._width):
            scale = next(self._spare)
            if self._paired:
                self._load(scale, "scales", 8, widen="dup {b}.2d, {raw}.d[0]")
            else:
                self._load(scale, "scales", 16, split=self._loop.settings.b_load == "split")
            for n in range(vector, len(self._integers), self._width):
                total = self._loop.sum_registers[n]
                self._compute("fmla {sum}.4s, {a}.4s, {b}.4s", total, self._integers[n], scale)

    def _prefetches(self) -> Iterator[Instruction]:
        distance, text = self._loop.settings.prefetch, "prfm pldl1keep, [{b0}, #{offset}]"
        for offset in range(0, BLOCK_BYTES if distance else 0, CACHE_LINE):
            due = self._due * offset // BLOCK_BYTES
            yield Instruction(Kind.SCALAR_LOAD, text, due, ("b0",), offset=offset + distance)

    def _load(
        self,
        register: int,
        pointer: str,
        size: int,
        *,
        split: bool = False,
        early: int = 0,
        offset: int | None = None,
        widen: str | None = None,
        advance: int = 0,
    ) -> None:
        high, due = next(self._staging) if split else None, self._due - early
        self._program += load_vector(
            register, pointer, size, due, offset=offset, high=high, widen=widen, advance=advance
        )

    def _prepare(self, text: str, written: int, read: int) -> None:
        due = self._due - LATENCY[Kind.WIDEN]
        self._program.append(Instruction(Kind.WIDEN, text, due, (f"v{read}",), (f"v{written}",)))

    def _compute(self, template: str, total: int, a: int, b: int, lane: int = 0) -> None:
        self._program.append(multiply(template, total, a, b, self._due, lane))
        self._due += 1
