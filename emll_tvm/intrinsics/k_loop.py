"""Generates the NEON assembly that runs one tile over K.

Rows of a are read where they lie, a few steps of K to a register, and used lane by lane. The
weights stream through the remaining registers. General registers appear as `{names}`, which
LLVM allocates. Nothing outside the operands is read.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle, pairwise

from emll_tvm.intrinsics.ordering import LATENCY, Instruction, Kind, reorder
from emll_tvm.intrinsics.paths import Path
from emll_tvm.intrinsics.tuning import LOAD_BYTES, VECTOR_REGISTERS, Tuning

CACHE_LINE = 64
STAGING = ("high0", "high1", "high2", "high3")  # hold the upper halves of split loads
_REGISTER_OF_SIZE = {2: "h", 4: "s", 8: "d", 16: "q"}


@dataclass(frozen=True)
class KLoop:
    path: Path
    tuning: Tuning
    rows: int

    @property
    def row_pointers(self) -> list[str]:
        return [f"a{group}" for group in range(self.path.row_groups(self.rows))]

    @property
    def sum_registers(self) -> range:
        """At the top, because an operand that is read by 16-bit lane has to be in v0 to v15."""
        count = len(self.row_pointers) * self._b_vectors * len(self.path.multiply)
        return range(VECTOR_REGISTERS - count, VECTOR_REGISTERS)

    @property
    def operand_registers(self) -> range:
        return range(len(self.row_pointers) + self._b_registers)

    def assembly(self) -> list[str]:
        """Takes {a0}, {a_stride} in bytes, {b} and {steps}, which may be 0."""
        unroll, pointers = self.tuning.unroll, self.row_pointers
        lines = [f"add {{{p}}}, {{{q}}}, {{a_stride}}" for q, p in pairwise(pointers)]
        lines += [f"subs {{steps}}, {{steps}}, #{unroll}", "b.lt 3f", *self._unrolled_loop(), "3:"]
        if unroll > 1:
            single = [*self._steps(1, self.path.a_step_bytes, split=False), *self._advance(1)]
            lines += [f"adds {{steps}}, {{steps}}, #{unroll}", "b.eq 5f"]
            lines += ["4:", *_text(self._ordered(single)), "b.ne 4b", "5:"]
        return lines

    def _unrolled_loop(self) -> list[str]:
        unroll = self.tuning.unroll
        body = [*self._steps(unroll, LOAD_BYTES[self.tuning.a_load], split=True)]
        body = self._ordered([*body, *self._prefetches()])
        advance, count = self._advance(unroll)
        if self.tuning.order == "plain":
            return ["1:", *_text([*body, advance, count]), "b.ge 1b"]
        # An in-order core has to load during one pass for the next. So the loop runs from the
        # middle of a pass to the middle of the next, between a first and a last half pass.
        head, tail = body[: len(body) // 2], body[len(body) // 2 :]
        multiplies, b_bytes = self._multiplies(unroll), unroll * self.path.b_step_bytes
        next_head = [replace(i, due=i.due + multiplies, offset=i.offset + b_bytes) for i in head]
        loop = self._ordered([*tail, *next_head, advance, count])
        return [
            *_text([*head, count]),
            "b.lt 2f",
            "1:",
            *_text(loop),
            "b.ge 1b",
            "2:",
            *_text([*tail, advance]),
        ]

    def _steps(self, count: int, a_bytes: int, *, split: bool) -> Iterator[Instruction]:
        """`count` steps in the simplest order: each load directly before its first use."""
        path, groups = self.path, len(self.row_pointers)
        lanes, staging = a_bytes // path.a_step_bytes, cycle(STAGING)
        sums_in_group = len(self.sum_registers) // groups
        split_a = split and self.tuning.a_load == "split"
        split_b = split and self.tuning.b_load == "split" and not path.widen
        due = 0
        for step in range(count):
            for vector in range(self._b_vectors):
                number = step * self._b_vectors + vector
                b = groups + number % self._b_registers
                yield from self._load_b(b, number, due, next(staging) if split_b else None)
                for part, multiply in enumerate(path.multiply):
                    for a, pointer in enumerate(self.row_pointers):
                        if step % lanes == vector == part == 0:
                            high = next(staging) if split_a else None
                            yield from _load_a(a, pointer, a_bytes, due, high)
                        column = vector * len(path.multiply) + part
                        total = f"v{self.sum_registers[a * sums_in_group + column]}"
                        text = multiply.format(sum=total, a=f"v{a}", b=f"v{b}", lane=step % lanes)
                        yield Instruction(Kind.MULTIPLY, text, due, (f"v{a}", f"v{b}"), (total,))
                        due += 1

    def _load_b(self, b: int, number: int, due: int, high: str | None) -> Iterator[Instruction]:
        offset, vector = number * self._b_bytes, (f"v{b}",)
        widening = []
        if self.path.widen:
            due -= LATENCY[Kind.WIDEN]
            widening = [
                Instruction(Kind.WIDEN, self.path.widen.format(b=f"v{b}"), due, vector, vector)
            ]
        inserts = _insert(b, high, due)
        if high:
            due = inserts[0].due
            text = f"ldr {{{high}}}, [{{b}}, #{{offset}}]"
            yield _load(Kind.SCALAR_LOAD, text, due, "b", high, offset=offset + 8)
        size = 8 if high else self._b_bytes
        text = f"ldr {_REGISTER_OF_SIZE[size]}{b}, [{{b}}, #{{offset}}]"
        yield _load(_load_kind(size), text, due, "b", f"v{b}", offset=offset)
        yield from (*inserts, *widening)

    def _prefetches(self) -> Iterator[Instruction]:
        size = self.tuning.unroll * self.path.b_step_bytes if self.tuning.prefetch else 0
        for offset in range(0, size, CACHE_LINE):
            due = self._multiplies(self.tuning.unroll) * offset // size + self.rows
            text = "prfm pldl1keep, [{b}, #{offset}]"
            yield Instruction(
                Kind.SCALAR_LOAD, text, due, ("b",), offset=offset + self.tuning.prefetch
            )

    def _advance(self, steps: int) -> tuple[Instruction, Instruction]:
        due, b_bytes = 2 * self._multiplies(steps), steps * self.path.b_step_bytes
        return (
            Instruction(Kind.POINTER, f"add {{b}}, {{b}}, #{b_bytes}", due, advances="b"),
            Instruction(Kind.POINTER, f"subs {{steps}}, {{steps}}, #{steps}", due),
        )

    def _ordered(self, program: list[Instruction]) -> list[Instruction]:
        return program if self.tuning.order == "plain" else reorder(program, self.tuning.order)

    def _multiplies(self, steps: int) -> int:
        return steps * len(self.sum_registers)

    @property
    def _b_bytes(self) -> int:
        return 8 if self.path.widen else 16

    @property
    def _b_vectors(self) -> int:
        return self.path.b_step_bytes // self._b_bytes

    @property
    def _b_registers(self) -> int:
        """A power of two, so that their rotation comes round with the loop."""
        free = self.sum_registers.start - len(self.row_pointers)
        return 4 if free >= 4 else 2


def _load_a(a: int, pointer: str, size: int, due: int, high: str | None) -> Iterator[Instruction]:
    inserts = _insert(a, high, due)
    if high:
        due = inserts[0].due
        yield _load(
            Kind.SCALAR_LOAD, f"ldr {{{high}}}, [{{{pointer}}}, #8]", due - 1, pointer, high
        )
    loaded = 8 if high else size
    text = f"ldr {_REGISTER_OF_SIZE[loaded]}{a}, [{{{pointer}}}], #{size}"
    yield replace(_load(_load_kind(loaded), text, due, pointer, f"v{a}"), advances=pointer)
    yield from inserts


def _load(
    kind: Kind, text: str, used: int, pointer: str, into: str, offset: int = 0
) -> Instruction:
    return Instruction(kind, text, used - LATENCY[kind], (pointer,), (into,), offset=offset)


def _load_kind(size: int) -> Kind:
    return Kind.WHOLE_LOAD if size == 16 else Kind.HALF_LOAD


def _insert(register: int, high: str | None, used: int) -> list[Instruction]:
    if not high:
        return []
    vector, due = f"v{register}", used - LATENCY[Kind.INSERT]
    return [
        Instruction(Kind.INSERT, f"ins {vector}.d[1], {{{high}}}", due, (vector, high), (vector,))
    ]


def _text(program: list[Instruction]) -> list[str]:
    return [i.text.replace("{offset}", str(i.offset)) for i in program]
