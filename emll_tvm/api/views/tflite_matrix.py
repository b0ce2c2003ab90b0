"""TFLite's MatrixParams with their data, and the keys under which a pack caches such matrices."""

from __future__ import annotations  # so that help() shows ArrayLike by its name

import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from emll_tvm.api import checks
from emll_tvm.spec.headers import enum
from emll_tvm.spec.types import Array

CACHE_POLICIES = {
    name.removeprefix("cache_").removesuffix("_cache"): code
    for name, code in enum("emll_tflite_cache_policy", "EMLL_TFLITE_").items()
}


@dataclass(frozen=True, eq=False)
class Matrix:
    """An operand of `gemm`. Its order is that of the array.

    `cache_policy` is "never", "if_large_speedup" or "always". With either of the last two, `data`
    is a copy that nothing can change, and a pack may keep its packed form while this object lives.
    """

    data: Array
    zero_point: int = 0
    cache_policy: str = "never"

    def __post_init__(self) -> None:
        policy = checks.one_of("cache_policy", self.cache_policy, CACHE_POLICIES)
        object.__setattr__(self, "cache_policy", policy)
        data = checks.any_array("data", self.data)
        if data.dtype.kind not in "fiu":
            raise TypeError(f"data must hold numbers, not {data.dtype}")
        object.__setattr__(self, "data", data if self.cache_policy == "never" else _frozen(data))
        object.__setattr__(self, "zero_point", checks.whole_number("zero_point", self.zero_point))

    def __reduce__(self) -> tuple[object, ...]:
        """numpy's copies are writable, so a copy of a matrix freezes its data again."""
        return Matrix, (self.data, self.zero_point, self.cache_policy)


def _frozen(array: Array) -> Array:
    """A copy whose memory is `bytes`. An ordinary read-only array can be made writable again."""
    flat = np.frombuffer(array.tobytes("A"), array.dtype)
    return flat.reshape(array.shape, order="F" if array.flags.f_contiguous else "C")


class CacheKeys:
    """Gives each Matrix a number. An address would not do, since a later array may reuse it."""

    _unused = count(1)  # global, since racing threads can each get a `pack.tflite` of their own

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._keys: weakref.WeakKeyDictionary[Matrix, int] = weakref.WeakKeyDictionary()
        self._orphans: list[int] = []

    def key_of(self, matrix: Matrix) -> int:
        with self._lock:
            if matrix not in self._keys:
                self._keys[matrix] = key = next(self._unused)
                # Only note the key: the collector may run in the middle of an agent's call.
                weakref.finalize(matrix, self._orphans.append, key)
            return self._keys[matrix]

    def orphans(self) -> Iterator[int]:
        """The keys of the matrices that have been collected, each once."""
        while True:
            try:
                yield self._orphans.pop()
            except IndexError:
                return
