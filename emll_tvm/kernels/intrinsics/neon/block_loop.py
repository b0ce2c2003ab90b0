"""The K loop over blocks that each have a scale, for sdot and smmla. A pass takes one block.

compute/scale_blocks.py explains the layouts, and the arithmetic that they allow.
"""

from collections import deque
from collections.abc import Iterator
from itertools import cycle

from emll_tvm.kernels.compute.scale_blocks import HALF_PANEL, MAGIC, SCALE, SUM
from emll_tvm.kernels.intrinsics.neon.k_loop import (
    STAGING,
    KLoop,
    load_vector,
    multiply,
    widen_half,
)
from emll_tvm.kernels.intrinsics.neon.ordering import LATENCY, Instruction, Kind
from emll_tvm.spec.limits import CACHE_LINE
from emll_tvm.spec.products import ScaleBlocks
from emll_tvm.spec.settings import VECTOR_REGISTERS

FACTORS = (0, 1)  # of rows. They are read by 16-bit lane, and so have to be among v0 to v15
LOW_HALF, MAGIC_FLOAT, FIRST_FREE = 2, 3, 4
_NO_LANE = "{sum}.4s, {a}.4s, {b}.4s"


class BlockLoop(KLoop):
    """Each row has two registers of float sums, also where an instruction takes two rows."""

    @property
    def blocks(self) -> ScaleBlocks:
        assert self.path.product.blocks
        return self.path.product.blocks

    @property
    def streams(self) -> tuple[str, ...]:
        held = {"zero_points": self.blocks.zero_points, "scales": self.blocks.scales}
        return tuple(name for name, is_held in held.items() if is_held)

    @property
    def pairs_rows(self) -> bool:
        return False

    @property
    def sums_in_group(self) -> int:
        return 2 * self.path.row_group

    @property
    def sum_registers(self) -> range:
        return range(VECTOR_REGISTERS - 2 * self.rows, VECTOR_REGISTERS)

    @property
    def operand_registers(self) -> range:
        return range(self.sum_registers.start)

    def magnification(self, register: int) -> int:
        return 16 if self.blocks.bits == 4 and register % 2 else 1

    def assembly(self) -> list[str]:
        lines = [f"movi v{LOW_HALF}.16b, #15"] if self.blocks.bits == 4 else []
        lines += [f"movi v{MAGIC_FLOAT}.4s, #{MAGIC >> 24}, lsl #24"]
        lines += [f"orr v{MAGIC_FLOAT}.4s, #{MAGIC >> 16 & 0xFF}, lsl #16"]
        lines += [f"sub {{a0}}, {{a0}}, #{self.path.block_header}", *self.find_rows()]
        one = _Pass(self)
        return [*lines, *self.main_loop(one.instructions(), 1, one.b_bytes), "9:"]


class _Pass:
    """Writes a pass in the simplest order. A value takes the register that has been free longest,
    which leaves most room for reordering."""

    def __init__(self, loop: BlockLoop) -> None:
        self._loop, self._blocks, self._path = loop, loop.blocks, loop.path
        self._free = deque(range(FIRST_FREE, loop.sum_registers.start))
        self._staging, self._due = cycle(STAGING), 0
        self._program: list[Instruction] = []
        self._splits_a = loop.settings.a_load == "split"
        self.b_bytes = self._blocks.size * self._path.stored_columns
        self._a_bytes = self._path.block_header + self._blocks.size * self._path.row_group

    def instructions(self) -> list[Instruction]:
        self._scale(self._multiply())
        for pointer in self._loop.row_pointers:
            text = f"add {{{pointer}}}, {{{pointer}}}, #{self._a_bytes}"
            self._program.append(Instruction(Kind.POINTER, text, self._due, advances=pointer))
        return [*self._program, *self._prefetches()]

    def _multiply(self) -> list[list[int]]:
        """Returns the integer sums of each group of rows, in the order of their columns."""
        path, pointers = self._path, self._loop.row_pointers
        width, steps_in_a = self._loop.sums_in_group, 16 // path.a_step_bytes
        loaded = path.b_step_bytes // 16
        sums = [[self._start(pointer) for _ in range(width)] for pointer in pointers]
        a: list[int] = []
        for step in range(self._blocks.size // path.depth):
            if step % steps_in_a == 0:
                self._free.extend(a)
                offset = path.block_header + step * path.a_step_bytes
                a = [self._load(each, offset, self._loop.settings.a_load) for each in pointers]
            for vector in range(loaded):
                offset, early = (step * loaded + vector) * 16, LATENCY[Kind.WIDEN]
                weights = {vector: self._load("b0", offset, self._loop.settings.b_load, early)}
                if loaded < width:
                    low = self._prepare("and {0}.16b, {1}.16b, {2}.16b", weights[vector], LOW_HALF)
                    weights = {vector + loaded: weights[vector], vector: low}
                for place, b in weights.items():
                    for group, rows in enumerate(a):
                        lane = step % steps_in_a
                        self._add(path.multiply[0], sums[group][place], rows, b, lane)
                self._free.extend(weights.values())
        self._free.extend(a)
        return sums

    def _start(self, pointer: str) -> int:
        if not self._splits_a or self._path.row_group > 1:
            return self._load(pointer, 0, "whole")
        register, due = self._free.popleft(), self._due - LATENCY[Kind.WHOLE_LOAD]
        text = f"ld1r {{{{v{register}.4s}}}}, [{{{pointer}}}]"  # so short a load pairs freely
        self._program.append(Instruction(Kind.HALF_LOAD, text, due, (pointer,), (f"v{register}",)))
        return register

    def _scale(self, sums: list[list[int]]) -> None:
        blocks, group_size = self._blocks, self._path.row_group
        zero_points = self._zero_points() if blocks.zero_points else 0
        scales = self._scales()
        for group, (pointer, integers) in enumerate(
            zip(self._loop.row_pointers, sums, strict=True)
        ):
            factors = FACTORS[group % len(FACTORS)]
            if blocks.zero_points or blocks.input_scales:
                size = 16 if blocks.input_scales else 8
                staging = next(self._staging) if size == 16 and self._splits_a else None
                self._program += load_vector(
                    factors, pointer, size, self._due, offset=4 * SUM, high=staging
                )
            members = range(min(group_size, self._loop.rows - group * group_size))
            for member, (low, high) in enumerate(self._by_rows(integers, members)):
                if blocks.zero_points:
                    for total, text in (
                        (low, "smlal {sum}.4s, {b}.4h"),
                        (high, "smlal2 {sum}.4s, {b}.8h"),
                    ):
                        self._add(text + ", {a}.h[{lane}]", total, factors, zero_points, 2 * member)
                self._add("fsub " + _NO_LANE, high, high, low if blocks.bits == 4 else MAGIC_FLOAT)
                self._add("fsub " + _NO_LANE, low, low, MAGIC_FLOAT)
                row, lane = group * group_size + member, SCALE - SUM + member
                for half, value in ((1, high), (0, low)):
                    total = self._loop.sum_registers[2 * row + half]
                    self._accumulate(total, value, scales[half] if scales else None, factors, lane)
                self._free.extend((low, high))

    def _accumulate(
        self, total: int, value: int, scale: int | None, factors: int, lane: int
    ) -> None:
        by_lane = "{sum}.4s, {a}.4s, {b}.s[{lane}]"
        if scale is None:
            self._add("fmla " + by_lane, total, value, factors, lane)
            return
        if self._blocks.input_scales:
            self._add("fmul " + by_lane, value, value, factors, lane)
        self._add("fmla " + _NO_LANE, total, value, scale)

    def _by_rows(self, sums: list[int], members: range) -> list[list[int]]:
        """A register of smmla holds two columns of two rows."""
        if self._path.row_group == 1:
            return [sums]
        rows: list[list[int]] = [[] for _ in members]
        for pair in (sums[:2], sums[2:]):
            for member in members:
                text = f"zip{member + 1} {{0}}.2d, {{1}}.2d, {{2}}.2d"
                rows[member].append(self._prepare(text, *pair))
            self._free.extend(pair)
        return rows

    def _zero_points(self) -> int:
        register, widen = self._free.popleft(), "sxtl{half} {b}.8h, {raw}.{bytes}"
        self._program += load_vector(register, "zero_points", 8, self._due, widen=widen)
        return register

    def _scales(self) -> list[int]:
        """Of the two halves of the panel."""
        if not self._blocks.scales:
            return []
        low, high = self._free.popleft(), self._free.popleft()
        split = self._loop.settings.b_load == "split"
        widen = "fcvtl{half} {b}.4s, {raw}.{halfwords}"
        if self._blocks.scales == "float32":
            for each in (low, high):
                staging = next(self._staging) if split else None
                self._program += load_vector(each, "scales", 16, self._due, high=staging)
        elif split:
            for each in (low, high):
                self._program += load_vector(each, "scales", 2 * HALF_PANEL, self._due, widen=widen)
        else:
            self._program += load_vector(low, "scales", 16, self._due - LATENCY[Kind.WIDEN])
            self._program.append(widen_half(widen, high, low, self._due, upper=True))
            self._program.append(widen_half(widen, low, low, self._due, upper=False))
        return [low, high]

    def _prefetches(self) -> Iterator[Instruction]:
        distance, text = self._loop.settings.prefetch, "prfm pldl1keep, [{b0}, #{offset}]"
        for offset in range(0, self.b_bytes if distance else 0, CACHE_LINE):
            due = self._due * offset // self.b_bytes
            yield Instruction(Kind.SCALAR_LOAD, text, due, ("b0",), offset=offset + distance)

    def _load(self, pointer: str, offset: int, style: str, early: int = 0) -> int:
        register, high = self._free.popleft(), next(self._staging) if style == "split" else None
        self._program += load_vector(
            register, pointer, 16, self._due - early, offset=offset, high=high
        )
        return register

    def _prepare(self, text: str, *read: int) -> int:
        names = [f"v{register}" for register in (self._free.popleft(), *read)]
        due = self._due - LATENCY[Kind.WIDEN]
        self._program.append(
            Instruction(Kind.WIDEN, text.format(*names), due, (*names[1:],), (names[0],))
        )
        return int(names[0][1:])

    def _add(self, template: str, total: int, a: int, b: int, lane: int = 0) -> None:
        self._program.append(multiply(template, total, a, b, self._due, lane))
        self._due += 1
