"""A call of an element-wise operator, with the bits that it must give."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from emll_tvm.api.pack import Pack
from emll_tvm.reference.gemm import Expected
from emll_tvm.spec.types import Array

COLUMNS = 2 * 64 + 32 + 16 + 5  # reaches every loop of a kernel, at any vector width


@dataclass(frozen=True)
class Case:
    operator: str  # its name for `build --ops`
    label: str
    run: Callable[[Pack], Any]  # gives an array or a number, or a tuple of them
    expected: Any

    def mismatch(self, pack: Pack) -> str | None:
        results = self.run(pack), self.expected
        for pair in zip(*(x if isinstance(x, tuple) else (x,) for x in results), strict=True):
            found, expected = map(np.atleast_1d, pair)
            if found.shape != expected.shape:
                return f"{self.label}: the shape is {found.shape}, not {expected.shape}"
            wrong = np.argwhere((found != expected) & ~(np.isnan(found) & np.isnan(expected)))
            if len(wrong):
                at = tuple(map(int, wrong[0]))
                return f"{self.label}: element {list(at)} is {found[at]}, not {expected[at]}"
        return None


def random_array(rng: np.random.Generator, dtype: Any, *shape: int) -> Array:
    if np.dtype(dtype).kind == "f":
        return rng.uniform(-1, 1, shape).astype(dtype)
    limits = np.iinfo(dtype)
    low, high = max(limits.min, -(2**15)), min(limits.max, 2**15)
    return rng.integers(low, high, shape, dtype, endpoint=True)


def first_mismatch(label: str, expected: Expected, found: Array, k: int) -> str | None:
    """Describes the first wrong element of a product, or is None if all are right."""
    wrong = np.argwhere(expected.mismatches(found))
    if not len(wrong):
        return None
    at = tuple(map(int, wrong[0]))
    shape = "x".join(map(str, (*found.shape, k)))
    return f"{label}, {shape}: c{list(at)} is {found[at]}, not {expected.values[at]}"
