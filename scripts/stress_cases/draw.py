"""Random shapes, values and layouts."""

import math
import random
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from emll_tvm import Pack
from emll_tvm.spec.types import Array

T = TypeVar("T")
Results = tuple[Any, Any]  # what the pack gave, and what the reference did
BYTES = ("int8", "uint8")
# What the runtime finds worth a thread: multiply-accumulates times a weight's bytes, and elements.
WORK_PER_THREAD, ELEMENTS_PER_THREAD = 8 << 20, 1 << 17


class Draw:
    def __init__(self, seed: int, pack: Pack, large_share: float) -> None:
        self._numbers, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.large = self.chance(large_share) and pack.threads > 1
        self._busy_threads = self.size(2, max(2, min(pack.threads, 4)))
        self._fewest_shares = 4 if "avx2" in pack.features else 2  # as in runtime/gemm/plan.c
        self.has_half_sums = bool({"fp16", "avx2"} & set(pack.features))

    def chance(self, probability: float = 0.5) -> bool:
        return self._numbers.random() < probability

    def choice(self, options: Sequence[T]) -> T:
        return self._numbers.choice(options)

    def integer(self, low: int, high: int) -> int:
        return self._numbers.randint(low, high)

    def size(self, low: int, high: int) -> int:
        """Each doubling is as likely as the next."""
        return int(low * ((high + 1) / low) ** self._numbers.random())

    def within(self, dtype: Any) -> int:
        limits = np.iinfo(dtype)
        return self.integer(limits.min, limits.max)

    def eighths(self, reach: int = 4) -> float:
        """A number that every float type holds exactly."""
        return self.integer(-8 * reach, 8 * reach) / 8

    def factor(self, low: float, high: float, shape: Any = None) -> Any:
        """From 2**low to 2**high."""
        return 2 ** self.rng.uniform(low, high, shape)

    def bounds(self, dtype: Any) -> tuple[Any, Any]:
        floats = np.dtype(dtype).kind == "f"
        low, high = sorted(self.eighths() if floats else self.within(dtype) for _ in range(2))
        return low, high

    def clamp(self, dtype: Any) -> tuple[Any, Any] | None:
        low, high = self.bounds(dtype)
        return self.choice([None, None, None, (low, high), (low, None), (None, high)])

    def added_offset(self) -> int:
        return self.choice([0, self.integer(-255, 255), self.integer(-255, 0), self.within("i4")])

    def extent(self, largest: int) -> int:
        if self.chance(0.01):
            return 0
        return self.integer(1, largest) if self.chance() else self.size(1, largest)

    def product_shape(self, weights: Any) -> tuple[int, int, int]:
        """m, n and k. Some are long one way, and so have several blocks.

        Others are tall enough for edge tiles of every height, and for a to be read past its rows.
        """
        if self.large:
            shares = max(self._busy_threads, self._fewest_shares)
            work = shares * WORK_PER_THREAD // np.dtype(weights).itemsize
            few, k = self.size(3, 300), self.size(100, 1500)
            many = work // (max(few, 4) * k) + self.integer(1, 40)
            return (few, many, k) if self.chance(0.7) else (many, few, k)
        long = [(4, 20, 6000), (3, 2500, 20), (2500, 6, 12)]
        usual = (90, 40, 100) if self.chance(0.3) else (26, 100, 150)
        m, n, k = map(self.extent, self.choice(long) if self.chance(0.05) else usual)
        return m, n, k

    def matrix_shape(self) -> tuple[int, int]:
        if not self.large:
            return self.extent(20), self.extent(300)
        columns = self.size(3, 100_000)
        return self._busy_threads * ELEMENTS_PER_THREAD // columns + 1, columns

    def values(self, dtype: Any, *shape: int) -> Array:
        """Floats from -1 to 1, and integers of any value; at times only the two extremes."""
        if np.dtype(dtype).kind == "f":
            return np.asarray(self.rng.random(shape, np.float32) * 2 - 1, dtype)
        limits = np.iinfo(dtype)
        values = self.rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        if self.chance(0.05):
            return np.where(values & 1, limits.min, limits.max).astype(dtype)
        return np.asarray(values >> self.integer(0, 24) if limits.bits == 32 else values)

    def reals(self, *shape: int) -> Array:
        """float32 of any magnitude, at times with a few values that are not finite."""
        values = self.values("float32", *shape) + np.float32(self.choice([0, 0, 1, -1]))
        values *= np.float32(self.factor(-10, 10))
        if values.size and self.chance(0.2):
            values.flat[self.rng.integers(values.size, size=3)] = np.nan, np.inf, -np.inf
        return values

    def matrix(self, dtype: Any, *shape: int) -> Array:
        """In either order, at times with gaps between its lines."""
        *batch, rows, columns = shape
        by_rows = self.chance()
        lines, length = (rows, columns) if by_rows else (columns, rows)
        stride = length + self.choice([0, 0, 1, 3, 16])
        if lines <= 32 and self.chance(0.05):  # the runtime treats lines 4 KiB apart specially
            stride = max(length, 4096 // np.dtype(dtype).itemsize)
        values = self.values(dtype, *batch, lines, stride)[..., :length]
        return values if by_rows else values.swapaxes(-1, -2)

    def scales(self, dtype: Any, reach: float, columns: int) -> Any:
        """One, or one for each column, that spread sums of about `reach` over `dtype`."""
        typical = math.log2(np.iinfo(dtype).max / reach) + self.choice([0, 0, 0, 8])
        return self.factor(typical - 4, typical + 2, self.choice([None, columns]))


def reach_of(a: Array, k: int) -> float:
    """About the largest sum of a product of `a` and 8-bit weights."""
    return 2.0 ** (6 + 8 * a.itemsize) * math.sqrt(k + 1)
