"""What each modelled core does with each kind of instruction."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from emll_tvm.places.cycle_model.decode import Insn

V0, V1, V2, V3, L0, L1, L2, I0, I1, I2, I3, BRANCH, TRANSFER = (1 << i for i in range(13))


class Cost(NamedTuple):
    units: tuple[int, ...]  # alternatives, each a set of units
    latency: int
    forward_latency: int | None = None  # to the next accumulation into the same register
    hold: int = 1  # cycles for which the units stay busy


class Memory(NamedTuple):
    l1_kib: int
    l2_kib: int  # all cache beyond L1 that one core can count on
    l2_latency: int
    l2_line_cycles: int
    dram_latency: int
    dram_line_cycles: int


@dataclass(frozen=True)
class ModelledCore:
    qemu_cpu: str
    midr: int
    features: str  # as /proc/cpuinfo spells them
    width: int
    window: int  # 1 for an in-order core
    memory: Memory
    cost: Callable[[Insn], Cost]
    peak_macs: dict[str, float]
    nominal_mhz: int  # of a typical chip; it only turns cycles into time

    @property
    def part(self) -> int:
        """As the recipes list it."""
        return self.midr >> 24 << 12 | self.midr >> 4 & 0xFFF


def little_core(insn: Insn, *, a53: bool) -> Cost:
    """Cortex-A53 and A55r1: two 64-bit NEON halves, V0 and V1, and a 64-bit load path.

    On the A53 a load, store or insert of a vector register takes a half, so it cannot issue
    beside a 128-bit operation. On the A55 only a 128-bit load has that conflict.
    """
    both = (V0 | V1,)
    neon = both if insn.size > 8 else (V0, V1)
    beats = -(-insn.size // 8)
    narrow_load = (L0 | V0, L0 | V1) if a53 else (L0,)
    load = (L0 | V0 | V1,) if insn.size > 8 else narrow_load
    store = Cost(load if a53 else (L0,), 1, hold=-(-insn.size // 16))
    return {
        "alu": Cost((I0, I1), 1),
        "alu_multiply": Cost((I0,), 3),
        "alu_divide": Cost((I0,), 10, hold=10),
        "branch": Cost((BRANCH,), 1),
        "prefetch": Cost((L0,), 1),
        "load": Cost((L0,), 2 + beats, hold=beats),
        "store": Cost((L0,), 1),
        "vector_load": Cost(load, 2 + beats, hold=beats),
        "shuffle_load": Cost(load, 3 + beats, 1, hold=beats + (insn.size > 8)),
        "vector_store": store,
        "shuffle_store": store,
        "transfer": Cost(neon if a53 or insn.size > 8 else (TRANSFER,), 2),
        "fma": Cost(neon, 8 if a53 else 4, 4),
        "float": Cost(neon, 4),
        "convert": Cost(neon, 4),
        "dot": Cost(neon, 4, 1),
        "bfdot": Cost(neon, 4),  # absent from both; armv9_little_core gives its own
        "multiply": Cost(neon, 4, 1),
        "long_multiply": Cost(neon, 4, 1),
        "pair_add": Cost(neon, 4, 2, hold=2),
        "shift": Cost(neon, 3),
        "simple": Cost(neon, 2),
        "table": Cost(neon, len(insn.reads), hold=len(insn.reads) - 1),
        "reduce": Cost(both, 4),
        "divide": Cost(both, 13, hold=10),
    }[insn.kind]


def armv9_little_core(insn: Insn) -> Cost:
    """Cortex-A520 with the narrow vector unit: the A55's halves, and two 128-bit load ports."""
    cost = little_core(insn, a53=False)
    loads, beats = (L0, L1), -(-insn.size // 16)
    return {
        "alu": Cost((I0, I1, I2), 1),
        "prefetch": Cost(loads, 1),
        "load": Cost(loads, 2),
        "vector_load": Cost(loads, 2 + beats, hold=beats),
        "shuffle_load": cost._replace(units=loads),
        "transfer": Cost((V0, V1), 3),
        "simple": cost._replace(latency=3),
        "bfdot": Cost((V0 | V1,), 14, 10, hold=2),
    }.get(insn.kind, cost)


def big_core(insn: Insn, *, a76: bool) -> Cost:
    """Cortex-A76 and X2: 128-bit pipes; even ones multiply and convert, odd ones shift."""
    neon, loads = ((V0, V1), (L0, L1)) if a76 else ((V0, V1, V2, V3), (L0, L1, L2))
    even, odd = neon[0::2], neon[1::2]
    beats, halves = -(-insn.size // 16), -(-insn.size // 8)
    slow = halves if a76 else 1
    lane_pairs = -(-insn.lanes // 2)
    paired = tuple(port | pipe for port, pipe in zip(loads, neon, strict=False))
    alus = (I0, I1, I2, I3)[: len(loads) + 1]
    return {
        "alu": Cost(alus, 1),
        "alu_multiply": Cost((I0,), 3),
        "alu_divide": Cost((I0,), 10, hold=10),
        "branch": Cost((BRANCH,), 1),
        "prefetch": Cost(loads, 1),
        "load": Cost(loads, 4),
        "store": Cost(loads[:2], 1),
        "vector_load": Cost(loads, 4 + beats, hold=beats),
        "shuffle_load": Cost(paired, 6 + beats, 2, hold=beats),
        "vector_store": Cost(paired[:2], 1, hold=halves if a76 else beats),
        "shuffle_store": Cost(paired[:2], 1, hold=halves),
        "transfer": Cost((I0 | V0, I0 | V1), 4),
        "fma": Cost(neon, 4, 2),
        "float": Cost(neon, 3),
        "convert": Cost(even, 2 + lane_pairs, hold=lane_pairs),
        "dot": Cost(neon, 3, 1),
        "bfdot": Cost(neon, 6, 4),
        "multiply": Cost(even, 3 + slow, slow, hold=slow),
        "long_multiply": Cost(even, 4, 1),
        "pair_add": Cost(odd, 4, 1),
        "shift": Cost(odd, 4),
        "simple": Cost(neon, 2),
        "table": Cost(neon[:2], max(2, len(insn.reads) - 1), hold=max(1, len(insn.reads) - 2)),
        "reduce": Cost(odd, 5),
        "divide": Cost((V0,), 10, hold=8),
    }[insn.kind]


V8_0 = "fp asimd aes pmull sha1 sha2 crc32 cpuid"
V8_2 = V8_0 + " atomics fphp asimdhp asimdrdm asimddp"
V8_6 = V8_2 + " asimdfhm i8mm bf16"
ARMV9_WITHOUT_SVE = "max,sve=off,sme=off,pauth=off"

CORES = {
    "a53": ModelledCore(
        "cortex-a53", 0x410FD034, V8_0, 2, 1,
        Memory(32, 512, 25, 8, 195, 30), partial(little_core, a53=True),
        {"f32": 4, "f16": 4, "s8": 4}, 1400,
    ),
    "a55": ModelledCore(
        "cortex-a76", 0x411FD050, V8_2, 2, 1,
        Memory(32, 1024, 24, 6, 230, 18), partial(little_core, a53=False),
        {"f32": 4, "f16": 8, "s8": 16}, 1800,
    ),
    "a520": ModelledCore(
        ARMV9_WITHOUT_SVE, 0x410FD801, V8_6, 3, 1,
        Memory(32, 1024, 24, 4, 280, 16), armv9_little_core,
        {"f32": 4, "f16": 8, "s8": 32}, 2000,
    ),
    "a76": ModelledCore(
        "cortex-a76", 0x414FD0B1, V8_2, 4, 128,
        Memory(64, 2048, 9, 3, 255, 9), partial(big_core, a76=True),
        {"f32": 8, "f16": 16, "s8": 32}, 2400,
    ),
    "x2": ModelledCore(
        ARMV9_WITHOUT_SVE, 0x412FD480, V8_6, 8, 288,
        Memory(64, 4096, 8, 2, 400, 7), partial(big_core, a76=False),
        {"f32": 16, "f16": 32, "s8": 128}, 3000,
    ),
}  # fmt: skip
