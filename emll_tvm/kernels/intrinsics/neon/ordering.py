"""Orders a loop's instructions so that an in-order core issues loads beside its multiplies.

LLVM's tables for these cores prefer 128-bit loads, which pair with nothing, so the order is ours.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto


class Kind(Enum):
    MULTIPLY = auto()
    WIDEN = auto()
    WHOLE_LOAD = auto()  # 128 bits
    HALF_LOAD = auto()  # 64 bits, into a vector register
    SCALAR_LOAD = auto()  # into a general register; a prefetch issues in the same way
    INSERT = auto()
    POINTER = auto()


LATENCY = {
    Kind.MULTIPLY: 4,  # for what reads its result; a later multiply of the same sum need not wait
    Kind.WIDEN: 3,
    Kind.WHOLE_LOAD: 4,
    Kind.HALF_LOAD: 3,
    Kind.SCALAR_LOAD: 3,
    Kind.INSERT: 2,
    Kind.POINTER: 1,
}

# Two instructions issue together unless they share a unit. On the A53, writing half a vector
# register takes half of the NEON unit; from revision 1 of the A55 it takes none.
_A55_UNITS = {
    Kind.MULTIPLY: {"neon low", "neon high"},
    Kind.WIDEN: {"neon low", "neon high"},
    Kind.WHOLE_LOAD: {"load", "neon low", "neon high", "insert"},
    Kind.HALF_LOAD: {"load"},
    Kind.SCALAR_LOAD: {"load"},
    Kind.INSERT: {"insert"},
    Kind.POINTER: set(),
}
_A53_UNITS = _A55_UNITS | {Kind.HALF_LOAD: {"load", "neon low"}, Kind.INSERT: {"neon high"}}
_UNITS = {"a53": _A53_UNITS, "a55": _A55_UNITS}


@dataclass(frozen=True)
class Instruction:
    kind: Kind
    text: str
    due: int  # the number of the multiply before which it has to issue, or the core will wait
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    advances: str | None = None  # a pointer that it increments
    offset: int = 0  # from the weights' pointer, for `{offset}` in the text


def reorder(program: Sequence[Instruction], order: str) -> list[Instruction]:
    """List scheduling, a cycle at a time. It keeps every dependency, and so the result."""
    units, needs = _UNITS[order], _dependencies(program)
    waiting = sorted(range(len(program)), key=lambda n: program[n].due)
    issued: dict[int, int] = {}
    cycle = 0

    def is_ready(n: int) -> bool:
        return all(other in issued and issued[other] + wait <= cycle for other, wait in needs[n])

    def issue(n: int) -> None:
        issued[n] = cycle
        waiting.remove(n)

    while waiting:
        candidates = list(filter(is_ready, waiting))
        pair = _load_and_insert(program, candidates) if order == "a53" else []
        if pair:
            for n in pair:
                issue(n)
        elif candidates:
            first = program[candidates[0]]
            issue(candidates[0])
            partners = [
                n
                for n in list(filter(is_ready, waiting))
                if not units[first.kind] & units[program[n].kind]
            ]
            if first.kind is Kind.WHOLE_LOAD:
                cycle += 1
            elif partners:
                issue(partners[0])
        cycle += 1
    return [program[n] for n in issued]


def _load_and_insert(program: Sequence[Instruction], candidates: list[int]) -> list[int]:
    """On the A53 either costs a multiply's cycle, but the two can share one. Take every chance."""
    loads = [n for n in candidates if program[n].kind is Kind.HALF_LOAD]
    inserts = [n for n in candidates if program[n].kind is Kind.INSERT]
    return [loads[0], inserts[0]] if loads and inserts else []


def _dependencies(program: Sequence[Instruction]) -> list[list[tuple[int, int]]]:
    """For each instruction, the earlier ones that it follows, and by how many cycles."""
    writer: dict[str, tuple[int, int]] = {}
    readers: dict[str, list[int]] = {}
    needs = []
    for n, instruction in enumerate(program):
        written = dict.fromkeys(instruction.writes, LATENCY[instruction.kind])
        if instruction.advances:
            written[instruction.advances] = 1
        follows = [writer[register] for register in instruction.reads if register in writer]
        for register, latency in written.items():
            follows += [(reader, 0) for reader in readers.pop(register, [])]
            if register in writer:
                follows.append((writer[register][0], 1))
            writer[register] = (n, latency)
        for register in instruction.reads:
            readers.setdefault(register, []).append(n)
        needs.append(follows)
    return needs
