"""Orders a loop's instructions so that an in-order core issues loads beside its multiplies.

LLVM's tables for these cores prefer 128-bit loads, which pair with nothing, so the order is ours.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from emll_tvm.spec.orders import Order, order_named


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
_LOADS = (Kind.WHOLE_LOAD, Kind.HALF_LOAD, Kind.SCALAR_LOAD)


def _units(order: Order) -> dict[Kind, Sequence[set[str]]]:
    """The sets of units that each kind can choose from. Instructions that share none can pair.

    On the A53, writing half a vector register takes half of the NEON unit. From revision 1 of the
    A55 it takes none.
    """
    halves = ["neon low", "neon high"]
    ports = [{f"load {n}"} for n in range(order.loads)]
    alone = {*halves, "insert", *set().union(*ports)}
    return {
        Kind.MULTIPLY: [{*halves}],
        Kind.WIDEN: [{*halves}],
        Kind.WHOLE_LOAD: [alone] if order.whole_load_cycles else ports,
        Kind.HALF_LOAD: [port | {*halves[: order.half_load_share]} for port in ports],
        Kind.SCALAR_LOAD: ports,
        Kind.INSERT: [{"insert", *halves[2 - order.insert_share :]}],
        Kind.POINTER: [set()],
    }


@dataclass(frozen=True)
class Instruction:
    kind: Kind
    text: str
    due: int  # the number of the multiply before which it has to issue, or the core will wait
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    advances: str | None = None  # a pointer that it increments
    offset: int = 0  # from the weights' pointer, for `{offset}` in the text


def reorder(program: Sequence[Instruction], name: str, start: int = 0) -> list[Instruction]:
    """List scheduling, a cycle at a time. It keeps every dependency, and so the result.

    If the program runs on into a loop's next pass, that pass begins with the multiply `start`.
    """
    order = order_named(name)
    choices, needs = _units(order), _dependencies(program, order.lead)
    shares_cycle = order.half_load_share == order.insert_share == 1
    leads = dict.fromkeys(_LOADS, order.lead)
    waiting = sorted(
        range(len(program)), key=lambda n: program[n].due - leads.get(program[n].kind, 0)
    )
    issued: dict[int, int] = {}
    cycle = 0

    earlier = [n for n in waiting if program[n].kind is Kind.MULTIPLY and program[n].due < start]

    def is_ready(n: int) -> bool:
        # Nothing waits for a prefetch, so it would rise into the pass before. The first pass has
        # none before it, and would then begin with all its prefetches.
        is_prefetch = program[n].kind is Kind.SCALAR_LOAD and not program[n].writes
        if is_prefetch and program[n].due >= start and any(m not in issued for m in earlier):
            return False
        return all(other in issued and issued[other] + wait <= cycle for other, wait in needs[n])

    def issue(n: int) -> None:
        issued[n] = cycle
        waiting.remove(n)

    def issue_next(busy: set[str]) -> Kind | None:
        for n in filter(is_ready, waiting):
            for units in choices[program[n].kind]:
                if not units & busy:
                    busy |= units
                    issue(n)
                    return program[n].kind
        return None

    while waiting:
        pair = _load_and_insert(program, [*filter(is_ready, waiting)]) if shares_cycle else []
        for n in pair:
            issue(n)
        busy: set[str] = set()
        for _ in range(order.width - len(pair)):
            if issue_next(busy) is Kind.WHOLE_LOAD and order.whole_load_cycles > 1:
                cycle += order.whole_load_cycles - 1
                break
        cycle += 1
    return [program[n] for n in issued]


def _load_and_insert(program: Sequence[Instruction], candidates: list[int]) -> list[int]:
    """On the A53 either costs a multiply's cycle, but the two can share one. Take every chance."""
    loads = [n for n in candidates if program[n].kind is Kind.HALF_LOAD]
    inserts = [n for n in candidates if program[n].kind is Kind.INSERT]
    return [loads[0], inserts[0]] if loads and inserts else []


def _dependencies(program: Sequence[Instruction], lead: int) -> list[list[tuple[int, int]]]:
    """For each instruction, the earlier ones that it follows, and by how many cycles."""
    writer: dict[str, tuple[int, int]] = {}
    readers: dict[str, list[int]] = {}
    needs = []
    for n, instruction in enumerate(program):
        written = dict.fromkeys(
            instruction.writes, LATENCY[instruction.kind] + lead * (instruction.kind in _LOADS)
        )
        if instruction.advances:
            written[instruction.advances] = 1
        follows = [writer[register] for register in instruction.reads if register in writer]
        for register, latency in written.items():
            follows += [(reader, 0) for reader in readers.pop(register, [])]
            if register in writer:
                earlier, wait = writer[register]
                adds = instruction.kind is Kind.MULTIPLY  # and so reads what it writes
                forwarded = program[earlier].kind is Kind.MULTIPLY
                follows.append((earlier, wait if adds and not forwarded else 1))
            writer[register] = (n, latency)
        for register in instruction.reads:
            readers.setdefault(register, []).append(n)
        needs.append(follows)
    return needs
