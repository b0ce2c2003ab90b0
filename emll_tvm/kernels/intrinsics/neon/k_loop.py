"""What the generators of a tile's K loop share: loads, prefetches and the loop's skeleton.

General registers appear as `{names}`, which LLVM allocates. A loop takes {a0} and {b0}, the
strides {a_stride} and {b_stride} in bytes, {steps}, which may be 0, and {ahead}, which points to
the next address to prefetch and the pace. It reads nothing outside its operands.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar

from emll_tvm.kernels.intrinsics.neon.ordering import LATENCY, Instruction, Kind, reorder
from emll_tvm.spec.paths import KernelPath
from emll_tvm.spec.settings import VECTOR_REGISTERS, Settings

STAGING = ("high0", "high1", "high2", "high3")  # hold the upper halves of split loads
_REGISTER_OF_SIZE = {1: "b", 2: "h", 4: "s", 8: "d", 16: "q"}


@dataclass(frozen=True)
class KLoop(ABC):
    path: KernelPath
    settings: Settings
    rows: int
    pointed: bool = False  # whether it takes a pointer to each row, in place of {a_stride}
    known_steps: int | None = None  # the value of {steps}, if the kernel is for one K alone
    starts_alike: bool = False  # as in TileLoop
    bank: ClassVar[str] = "v"  # as LLVM names the vector registers
    word: ClassVar[str] = "i64"

    @abstractmethod
    def assembly(self) -> list[str]: ...

    @property
    @abstractmethod
    def sums_in_group(self) -> int:
        """The registers that hold the sums of one group of rows."""

    @property
    @abstractmethod
    def operand_registers(self) -> range: ...

    @property
    def streams(self) -> tuple[str, ...]:
        """The pointers that it takes besides {a0} and {b0}."""
        return ()

    @property
    def pairs_rows(self) -> bool:
        """Whether a register of sums holds two columns of two rows, as those of smmla do."""
        return self.path.row_group == 2

    @property
    def given_sums(self) -> int:
        """How many of the sums' registers hold their start when the loop begins."""
        return len(self.sum_registers)

    def magnification(self, register: int) -> int:
        """By how much the loop's nth register of float sums exceeds the sums that it stands for."""
        return 1

    @property
    def row_pointers(self) -> list[str]:
        return [f"a{group}" for group in range(self.path.row_groups(self.rows))]

    def find_rows(self) -> list[str]:
        return [] if self.pointed else spread(self.row_pointers, "a_stride")

    @property
    def sum_registers(self) -> range:
        """At the top, because an operand that is read by 16-bit lane has to be in v0 to v15."""
        count = len(self.row_pointers) * self.sums_in_group
        return range(VECTOR_REGISTERS - count, VECTOR_REGISTERS)

    def main_loop(
        self,
        body: list[Instruction],
        steps: int,
        b_advance: int = 0,
        before: Sequence[Instruction] = (),
    ) -> list[str]:
        """Repeats `body` while `steps` are left. {b0} moves on by `b_advance` after each pass.

        The instructions `before` run once, and only if a pass does.
        """
        length = sum(instruction.kind is Kind.MULTIPLY for instruction in body)
        body = self._ordered(_interleave(body, self._lookahead(length, self.settings.lookahead)))
        advance, count = _closing(steps, b_advance, due=2 * length)
        if self.settings.order == "plain":
            loop = [*_text(before), "1:", *_text([*body, *advance, count]), "b.ge 1b"]
        else:
            loop = self._overlapped(body, length, advance, count, b_advance, before)
        return _while_left(steps, _looking_ahead(loop, self.settings.lookahead))

    def straight(self, body: list[Instruction], steps: int) -> list[str]:
        """Runs `body` once, with its share of the lookahead."""
        length = sum(instruction.kind is Kind.MULTIPLY for instruction in body)
        count = self.settings.lookahead * steps // self.settings.unroll
        return _looking_ahead(
            _text(self._ordered(_interleave(body, self._lookahead(length, count)))), count
        )

    def _overlapped(
        self,
        body: list[Instruction],
        length: int,
        advance: list[Instruction],
        count: Instruction,
        b_advance: int,
        before: Sequence[Instruction],
    ) -> list[str]:
        """An in-order core has to load during one pass for the next. So the end of a pass and the
        start of the next are ordered together, and the loop begins with the seam in which they mix.
        The first pass jumps over the seam, and the last ends with its own part of it."""
        head, tail = body[: len(body) // 2], body[len(body) // 2 :]
        moved = [replace(i, offset=i.offset + b_advance * ("b0" in i.reads)) for i in head]
        program = [*tail, *(replace(i, due=i.due + length) for i in moved), *advance]
        ordered = reorder(program, self.settings.order, start=length)
        ending = {id(instruction) for instruction in tail}
        ends = [id(instruction) in ending for instruction in ordered]
        first, last = ends.index(False), len(ends) - ends[::-1].index(True)
        seam, rest = ordered[first:last], [*ordered[max(first, last) :], *ordered[:first]]
        rest.insert(_free_place(rest), count)
        entry = [f"sub {{b0}}, {{b0}}, #{b_advance}"] if b_advance else []
        opening = [i for i in seam if id(i) not in ending]
        entry += [*_text(self._ordered([*before, *opening]) if before else opening), "b 2f"]
        loop = ["1:", *_text(seam), "2:", *_text(rest), "b.ge 1b"]
        return [*entry, *loop, *_text([*(i for i in seam if id(i) in ending), *advance])]

    def remainder_loop(self, body: list[Instruction], steps: int, b_advance: int = 0) -> list[str]:
        advance, count = _closing(steps, b_advance, due=len(body))
        program = self._ordered([*body, *advance, count])
        return _while_left(steps, ["1:", *_text(program), "b.ge 1b"])

    def _lookahead(self, length: int, count: int) -> Iterator[Instruction]:
        for n in range(count):
            due = length * n // count + 1
            yield Instruction(Kind.SCALAR_LOAD, "prfm pldl2keep, [{next}]", due, ("next",))
            yield Instruction(Kind.POINTER, "add {next}, {next}, {pace}", due + 2, advances="next")

    def _ordered(self, program: list[Instruction]) -> list[Instruction]:
        return program if self.settings.order == "plain" else reorder(program, self.settings.order)


def spread(pointers: list[str], stride: str) -> list[str]:
    """Sets each pointer after the first one stride further on."""
    return [f"add {{{later}}}, {{{before}}}, {{{stride}}}" for before, later in pairwise(pointers)]


def load_vector(
    register: int,
    pointer: str,
    size: int,
    due: int,
    *,
    offset: int | None = None,
    high: str | None = None,
    widen: str | None = None,
    advance: int = 0,
) -> list[Instruction]:
    """Fills a register for the multiply `due`, from `offset`, or else advancing the pointer by
    `advance` or the size.

    With `high` the load is split, and its upper half passes through that general register.
    """
    vector, after = f"v{register}", []
    if widen:
        after.append(widen_half(widen, register, register, due, upper=False))
        due = after[0].due
    if high:
        due -= LATENCY[Kind.INSERT]
        text = f"ins {vector}.d[1], {{{high}}}"
        after.insert(0, Instruction(Kind.INSERT, text, due, (vector, high), (vector,)))

    def load(kind: Kind, into: str, text: str, at: int = 0) -> Instruction:
        return Instruction(kind, text, due - LATENCY[kind], (pointer,), (into,), offset=at)

    loaded = 8 if high else size
    kind = Kind.WHOLE_LOAD if loaded == 16 else Kind.HALF_LOAD
    low, base = f"ldr {_REGISTER_OF_SIZE[loaded]}{register}", f"{{{pointer}}}"
    if offset is None:
        text = f"{low}, [{base}], #{advance or size}"
        lower = replace(load(kind, vector, text), advances=pointer)
        upper_address = f"[{base}, #8]"
    else:
        upper_address = f"[{base}, #{{offset}}]"
        lower = load(kind, vector, f"{low}, {upper_address}", offset)
    if not high:
        return [lower, *after]
    upper = load(Kind.SCALAR_LOAD, high, f"ldr {{{high}}}, {upper_address}", (offset or 0) + 8)
    return [upper, lower, *after]


def widen_half(template: str, register: int, raw: int, due: int, *, upper: bool) -> Instruction:
    names = ("2", "16b", "8h") if upper else ("", "8b", "4h")
    fields = dict(zip(("half", "bytes", "halfwords"), names, strict=True))
    text = template.format(b=f"v{register}", raw=f"v{raw}", **fields)
    return Instruction(Kind.WIDEN, text, due - LATENCY[Kind.WIDEN], (f"v{raw}",), (f"v{register}",))


def multiply(template: str, total: int, a: int, b: int, due: int, lane: int = 0) -> Instruction:
    text = template.format(sum=f"v{total}", a=f"v{a}", b=f"v{b}", lane=lane)
    return Instruction(Kind.MULTIPLY, text, due, (f"v{a}", f"v{b}"), (f"v{total}",))


def _interleave(body: list[Instruction], extras: Iterable[Instruction]) -> list[Instruction]:
    """Puts each extra before the multiply at which it is due."""
    waiting, merged = list(extras), []
    for instruction in body:
        while waiting and instruction.kind is Kind.MULTIPLY and waiting[0].due <= instruction.due:
            merged.append(waiting.pop(0))
        merged.append(instruction)
    return merged + waiting


def _free_place(program: list[Instruction]) -> int:
    """Where one more instruction issues beside a multiply that has no other partner."""
    kinds = [instruction.kind for instruction in program]
    alone = (n for n in range(2, len(kinds)) if set(kinds[n - 2 : n + 1]) == {Kind.MULTIPLY})
    return next(alone, 0)


def _closing(steps: int, b_advance: int, due: int) -> tuple[list[Instruction], Instruction]:
    advance = Instruction(Kind.POINTER, f"add {{b0}}, {{b0}}, #{b_advance}", due, advances="b0")
    count = Instruction(Kind.POINTER, f"subs {{steps}}, {{steps}}, #{steps}", due)
    return [advance] if b_advance else [], count


def _looking_ahead(lines: list[str], prefetches: int) -> list[str]:
    return (
        ["ldp {next}, {pace}, [{ahead}]", *lines, "str {next}, [{ahead}]"] if prefetches else lines
    )


def _while_left(steps: int, loop: list[str]) -> list[str]:
    enter = [f"subs {{steps}}, {{steps}}, #{steps}", "b.lt 3f"]
    return [*enter, *loop, "3:", f"adds {{steps}}, {{steps}}, #{steps}", "b.eq 9f"]


def _text(program: Sequence[Instruction]) -> list[str]:
    return [i.text.replace("{offset}", str(i.offset)) for i in program]
