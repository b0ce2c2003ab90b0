"""The K loop over weights that are not packed, but have K contiguous, as the rows of a do.

With few rows, packing would cost as much as multiplying. Here a register holds partial sums of one
result, whose lanes are added up at the end.
"""

from collections.abc import Iterator
from functools import partial
from itertools import cycle, zip_longest

from emll_tvm.kernels.intrinsics.neon.k_loop import STAGING, KLoop, load_vector, multiply, spread
from emll_tvm.kernels.intrinsics.neon.ordering import Instruction
from emll_tvm.spec.types import size_of

A_REGISTERS = 4
_PAIRWISE_ADD = {"float32": ("faddp", "4s"), "float16": ("faddp", "8h"), "int32": ("addp", "4s")}


class DirectLoop(KLoop):
    @property
    def sums_in_group(self) -> int:
        return self.path.columns

    @property
    def operand_registers(self) -> range:
        """With room for two steps' weights, the next can load while these are in use."""
        room = self.sum_registers.start >= A_REGISTERS + 2 * self.path.columns
        return range(A_REGISTERS + (2 if room else 1) * self.path.columns)

    @property
    def column_pointers(self) -> list[str]:
        return [f"b{column}" for column in range(self.path.columns)]

    def assembly(self) -> list[str]:
        """Each row's sums end up in the first of its registers."""
        lanes, unroll = 16 // size_of(self.path.a_type), self.settings.unroll
        lines = [*spread(self.row_pointers, "a_stride"), *spread(self.column_pointers, "b_stride")]
        zeroing = [f"movi v{register}.2d, #0" for register in self.sum_registers]
        pairs = zip_longest(zeroing, self._prefetch_next_columns())
        lines += [line for pair in pairs for line in pair if line]
        lines += self.main_loop([*self._steps(unroll, lanes, split=True)], unroll * lanes)
        # A short load clears the rest of its register, so the same multiplies serve the remainder.
        for length in sorted({lanes, lanes // 4, 1}, reverse=True):
            lines += self.remainder_loop([*self._steps(1, length, split=False)], length)
        return [*lines, "9:", *self._add_lanes()]

    def _prefetch_next_columns(self) -> Iterator[str]:
        """An in-order core would wait for the first line of each, one after the other."""
        first = f"{{{self.column_pointers[-1]}}}"
        for _ in range(self.path.columns // 2 if self.settings.order != "plain" else 0):
            yield f"prfm pldl1keep, [{first}, {{b_stride}}]"
            yield f"add {{next}}, {first}, {{b_stride}}, lsl #1"
            yield f"prfm pldl1keep, [{(first := '{next}')}]"

    def _steps(self, count: int, length: int, *, split: bool) -> Iterator[Instruction]:
        path, staging = self.path, cycle(STAGING)
        a_bytes, b_bytes = length * size_of(path.a_type), length * size_of(path.product.weights)
        split_a = split and self.settings.a_load == "split"
        split_b = split and self.settings.b_load == "split" and not path.widen
        a_registers = cycle(range(A_REGISTERS))
        b_registers = cycle(self.operand_registers[A_REGISTERS:])
        load_b, due = partial(load_vector, widen=path.widen), 0
        for _ in range(count):
            weights = [next(b_registers) for _ in range(path.columns)]
            for row, pointer in enumerate(self.row_pointers):
                a, high = next(a_registers), next(staging) if split_a else None
                yield from load_vector(a, pointer, a_bytes, due, high=high)
                for part, template in enumerate(path.multiply):
                    for column, b in enumerate(weights):
                        if row == part == 0:
                            high = next(staging) if split_b else None
                            yield from load_b(b, f"b{column}", b_bytes, due, high=high)
                        total = self.sum_registers[row * path.columns + column]
                        yield multiply(template, total, a, b, due)
                        due += 1

    def _add_lanes(self) -> Iterator[str]:
        add, shape = _PAIRWISE_ADD[self.path.product.sums]
        pairs = [(0, 1), (2, 3), (0, 2), *([(0, 0)] if shape == "8h" else [])]
        for into, other in pairs:
            for first in self.sum_registers[:: self.path.columns]:
                kept = f"v{first + into}.{shape}"
                yield f"{add} {kept}, {kept}, v{first + other}.{shape}"
