"""Random products, and their comparison with the reference."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

from emll_tvm import Pack, Requantize
from emll_tvm.reference.gemm import gemm as reference_gemm

POISON = 0xFF  # as a float of either size, it is NaN


class Kind(NamedTuple):
    a: str
    b: str
    sums: str

    def runs_on(self, pack: Pack) -> bool:
        if self.a == "float16" and pack.features == ("neon",):  # ARMv7 without VFPv4
            return False
        return self.sums != "float16" or bool({"fp16", "avx2"} & set(pack.features))

    @property
    def result(self) -> str:
        return "int32" if self.sums == "int32" else self.a


FLOATS = [
    Kind("float32", "float32", "float32"),
    Kind("float16", "float16", "float32"),
    Kind("float16", "float16", "float16"),
]
INTEGERS = [Kind(a, b, "int32") for a in ("int8", "uint8") for b in ("int8", "uint8")]


def kinds_on(pack: Pack, kinds: list[Kind] = FLOATS + INTEGERS) -> list[Kind]:
    return [kind for kind in kinds if kind.runs_on(pack)]


def keeps_subnormals(pack: Pack) -> bool:
    """Of float32, which ARMv7's NEON takes for zero."""
    return "neon" not in pack.features


def random_values(rng: np.random.Generator, dtype: str, *shape: int) -> np.ndarray:
    """Floats from -1 to 1. Bytes over their whole range, and int32 with room to add to."""
    if np.dtype(dtype).kind == "f":
        return rng.uniform(-1, 1, shape).astype(dtype)
    limits = np.iinfo(dtype)
    low, high = max(limits.min, -(2**20)), min(limits.max, 2**20)
    return rng.integers(low, high, shape, dtype, endpoint=True)


def laid_out(values: np.ndarray, order: str, gap: int) -> np.ndarray:
    """A copy in row ("C") or column ("F") order, with `gap` poisoned elements after each line."""
    if order == "F":
        return laid_out(values.swapaxes(-1, -2), "C", gap).swapaxes(-1, -2)
    *lines, length = values.shape
    whole = np.empty((*lines, length + gap), values.dtype)
    whole.view(np.uint8)[...] = POISON
    whole[..., :length] = values
    return whole[..., :length]


def assert_matches(found: np.ndarray, expected, context: object = "") -> None:
    assert found.shape == expected.values.shape, context
    wrong = expected.mismatches(found)
    assert not wrong.any(), (
        f"{context}: {wrong.sum()} values differ, from {np.argwhere(wrong)[0]} on: "
        f"{found[wrong][:8]} instead of {np.asarray(expected.values)[wrong][:8]}"
    )


@dataclass
class Problem:
    """The operands of a product, in few enough numbers for hypothesis to shrink and print."""

    kind: Kind
    m: int
    n: int
    k: int
    orders: str = "CCC"  # of a, b and c
    gaps: tuple[int, int, int] = (0, 0, 0)
    packed: bool = False
    seed: int = 0

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    @cached_property
    def a(self) -> np.ndarray:
        return self._matrix(0, self.kind.a, self.m, self.k)

    @cached_property
    def b(self) -> np.ndarray:
        return self._matrix(1, self.kind.b, self.k, self.n)

    def out(self, dtype: str | None = None) -> np.ndarray:
        return self._matrix(2, dtype or self.kind.result, self.m, self.n)

    def bias(self, dtype: str | None = None) -> np.ndarray:
        return random_values(self.rng, dtype or self.kind.result, self.n)

    def zero_points(self, *, per_column: bool) -> dict[str, object]:
        b_shape = (self.n,) if per_column else ()
        return {
            "a_zero_point": int(random_values(self.rng, self.kind.a)),
            "b_zero_point": random_values(self.rng, self.kind.b, *b_shape),
        }

    def requantize(self, dtype: str, rounding: str, *, per_column: bool) -> Requantize:
        """Scales that spread the results over `dtype`, and saturate a few."""
        typical = np.iinfo(dtype).max / (2**14 * np.sqrt(self.k + 1))
        scale = typical * 2 ** self.rng.uniform(-4, 2, self.n if per_column else None)
        zero_point = int(random_values(self.rng, dtype))
        return Requantize(scale, zero_point=zero_point, dtype=dtype, rounding=rounding)

    def verify(self, pack: Pack, out: np.ndarray | None = None, **options) -> np.ndarray:
        """Runs the product into `out`, and compares it, and what lies between its lines."""
        if not self.kind.runs_on(pack):
            assume(False)
        out = self.out() if out is None else out
        options |= {"out": out, "sums": self.kind.sums}
        expected = reference_gemm(self.a, self.b, **options)
        packing = {"sums": self.kind.sums, "a_dtype": self.kind.a}
        b = pack.pack_weights(self.b, **packing) if self.packed else self.b
        assert pack.gemm(self.a, b, **options) is out
        assert_matches(out, expected, self)
        length = self.n if self.orders[2] == "C" else self.m
        gaps = out.base.view(np.uint8)[:, length * out.itemsize :]
        assert (gaps == POISON).all(), f"{self} wrote between the lines of out"
        return out

    def _matrix(self, operand: int, dtype: str, rows: int, columns: int) -> np.ndarray:
        values = random_values(self.rng, dtype, rows, columns)
        return laid_out(values, self.orders[operand], self.gaps[operand])


def extents(largest: int) -> st.SearchStrategy[int]:
    """Evenly spread, since hypothesis would rather draw small integers, and tiles end higher up."""
    return st.sampled_from([1, 0, *range(1, largest + 1)])


def problems(kinds: list[Kind] = FLOATS + INTEGERS) -> st.SearchStrategy[Problem]:
    gap = st.sampled_from([0, 1, 3, 16])
    return st.builds(
        Problem,
        kind=st.sampled_from(kinds),
        m=extents(20),
        n=extents(140),
        k=extents(100),
        orders=st.text("CF", min_size=3, max_size=3),
        gaps=st.tuples(gap, gap, gap),
        packed=st.booleans(),
        seed=st.integers(0, 2**32),
    )
