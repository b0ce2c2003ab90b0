"""The K loop over a packed panel of weights.

Rows of a are read where they lie, a few steps of K to a register, and used lane by lane. The
weights stream through the remaining registers.
"""

from collections.abc import Iterator
from itertools import cycle, pairwise

from emll_tvm.kernels.intrinsics.neon import k_loop
from emll_tvm.kernels.intrinsics.neon.k_loop import KLoop, load_vector, multiply, widen_half
from emll_tvm.kernels.intrinsics.neon.ordering import LATENCY, Instruction, Kind
from emll_tvm.spec.limits import CACHE_LINE
from emll_tvm.spec.settings import LOAD_BYTES
from emll_tvm.spec.types import size_of


class PanelLoop(KLoop):
    @property
    def sums_in_group(self) -> int:
        return self._b_vectors * len(self.path.multiply)

    @property
    def operand_registers(self) -> range:
        return range(len(self.row_pointers) + self._b_registers)

    @property
    def given_sums(self) -> int:
        copies = self.starts_alike and self.known_steps
        return self.sums_in_group if copies else len(self.sum_registers)

    def assembly(self) -> list[str]:
        if self.known_steps:
            return self._for_known_steps(self.known_steps)
        unroll, step_bytes = self.settings.unroll, self._step_bytes
        lines = self.find_rows()
        lines += self.main_loop(self._pass(unroll), unroll, unroll * step_bytes)
        # A single step loads as much of a as a whole pass, so a long remainder goes in pairs.
        for count in (2, 1) if unroll >= 8 and self.path.widen else (1,) if unroll > 1 else ():
            rest = [*self._steps(count, count * self.path.a_step_bytes, split=False)]
            lines += self.remainder_loop(rest, count, count * step_bytes)
        return [*lines, "9:"]

    def _for_known_steps(self, steps: int) -> list[str]:
        """Nothing is left to decide, so all but the repeated passes is ordered as one program."""
        unroll, opening = self.settings.unroll, [*self._opening()]
        if steps < 2 * unroll:
            return self.straight([*opening, *self._pass(steps)], steps)
        lines = self.main_loop(self._pass(unroll), unroll, unroll * self._step_bytes, opening)
        rest = steps % unroll
        return [*lines, *(self.straight(self._pass(rest), rest) if rest else ()), "9:"]

    def _opening(self) -> Iterator[Instruction]:
        """Finds the rows and copies their start, beside which the first loads can issue."""
        for (before, later), text in zip(
            pairwise(self.row_pointers), self.find_rows(), strict=False
        ):
            yield Instruction(
                Kind.POINTER, text, -2 * LATENCY[Kind.WHOLE_LOAD], (before,), advances=later
            )
        for n in range(self.given_sums, len(self.sum_registers)):
            place = n % self.sums_in_group
            copy, first = (f"v{self.sum_registers[each]}" for each in (n, place))
            due = place * len(self.row_pointers) - LATENCY[Kind.WIDEN]
            yield Instruction(Kind.WIDEN, f"mov {copy}.16b, {first}.16b", due, (first,), (copy,))

    def _pass(self, count: int) -> list[Instruction]:
        """The steps that do not fill a load of a take shorter loads."""
        lanes, done = LOAD_BYTES[self.settings.a_load] // self.path.a_step_bytes, 0
        body: list[Instruction] = []
        while done < count:
            if run := (count - done) // lanes * lanes:
                # One load of weights that are widened serves two steps.
                split = run % 2 == 0 or not self.path.widen
                body += self._steps(run, lanes * self.path.a_step_bytes, split=split, first=done)
            done, lanes = done + run, lanes // 2
        return [*body, *self._prefetches(count)]

    def _steps(
        self, count: int, a_bytes: int, *, split: bool, first: int = 0
    ) -> Iterator[Instruction]:
        """`count` steps in the simplest order: each load directly before its first use."""
        path, staging = self.path, cycle(k_loop.STAGING)
        lanes = a_bytes // path.a_step_bytes
        split_a = split and self.settings.a_load == "split" and a_bytes == 16
        due = first * len(self.sum_registers)
        for number in range(first * self._b_vectors, (first + count) * self._b_vectors):
            step, vector = divmod(number, self._b_vectors)
            b = self._b_register(number)
            yield from self._load_b(number, due, staging if split else None)
            if vector == self._b_vectors - 1:
                yield from self._end_step(due - len(self.sum_registers))
            for part, template in enumerate(path.multiply):
                for a, pointer in enumerate(self.row_pointers):
                    if step % lanes == vector == part == 0:
                        high = next(staging) if split_a else None
                        yield from load_vector(a, pointer, a_bytes, due, high=high)
                    total = a * self.sums_in_group + vector * len(path.multiply) + part
                    yield multiply(template, self.sum_registers[total], a, b, due, step % lanes)
                    due += 1

    def _load_b(self, number: int, due: int, staging: Iterator[str] | None) -> list[Instruction]:
        step, vector = divmod(number, self._b_vectors)
        offset = step * self._step_bytes + vector * self._b_bytes
        b, widen = self._b_register(number), self.path.widen
        if not staging or self.settings.b_load == "whole" or (widen and self.path.edge_of):
            return load_vector(b, "b0", self._b_bytes, due, offset=offset, widen=widen)
        if not widen:
            return load_vector(b, "b0", 16, due, offset=offset, high=next(staging))
        # One load serves two vectors. It waits in the register of the second.
        if number % 2:
            return [widen_half(widen, b, b, due, upper=True)]
        loaded = due - LATENCY[Kind.WIDEN]
        raw = load_vector(b + 1, "b0", 16, loaded, offset=offset, high=next(staging))
        return [*raw, widen_half(widen, b, b + 1, due, upper=False)]

    def _end_step(self, due: int) -> Iterator[Instruction]:
        """What follows a step's last load of weights."""
        return iter(())

    @property
    def _step_bytes(self) -> int:
        """The offset from one step's weights to the next's."""
        return self.path.b_step_bytes

    def _b_register(self, number: int) -> int:
        return len(self.row_pointers) + number % self._b_registers

    def _prefetches(self, steps: int) -> Iterator[Instruction]:
        distance, size = self.settings.prefetch, steps * self.path.b_step_bytes
        for offset in range(0, size if distance else 0, CACHE_LINE):
            due = steps * len(self.sum_registers) * offset // size + self.rows
            text = "prfm pldl1keep, [{b0}, #{offset}]"
            yield Instruction(Kind.SCALAR_LOAD, text, due, ("b0",), offset=offset + distance)

    @property
    def _b_bytes(self) -> int:
        return min(8 if self.path.widen else 16, self._tile_step_bytes)

    @property
    def _b_vectors(self) -> int:
        return self._tile_step_bytes // self._b_bytes

    @property
    def _tile_step_bytes(self) -> int:
        return self.path.columns * self.path.depth * size_of(self.path.product.weights)

    @property
    def _b_registers(self) -> int:
        """A power of two, so that their rotation comes round with the loop."""
        free = self.sum_registers.start - len(self.row_pointers)
        turn = self.settings.unroll * self._b_vectors
        return 8 if free >= 8 and turn % 8 == 0 else 4 if free >= 4 else 2
