"""What the element-wise operators share: dense operands, and outputs."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from emll_tvm.api.arrays import check_out
from emll_tvm.spec.types import Array


def dense(array: Array, any_order: bool = False) -> Array:
    """The array itself, or a row-major copy. `any_order` lets a column-major array stay."""
    if any_order and array.flags.f_contiguous and array.flags.aligned:
        return array
    return np.require(array, requirements=["C", "A"])


class Output:
    """The caller's `out`, checked, or a new array of the first of `dtypes`.

    The C function writes `dense`. If that had to be a copy, it reaches `array` when the `with`
    block ends without an error. `out` may be an array of `in_place`, but not overlap it otherwise.
    """

    def __init__(
        self,
        name: str,
        out: object,
        shape: tuple[int, ...],
        dtypes: Sequence[np.dtype[Any]],
        inputs: Mapping[str, Array],
        in_place: Mapping[str, Array] | None = None,
        any_order: bool = False,
    ) -> None:
        if out is None:
            out = np.empty(shape, dtypes[0])
        if not isinstance(out, np.ndarray):
            raise TypeError(f"{name} must be a numpy array, not {type(out).__name__}")
        if out.dtype not in dtypes:
            raise TypeError(f"{name} is {out.dtype}; it must be {' or '.join(map(str, dtypes))}")
        others = {key: array for key, array in (in_place or {}).items() if not _same(array, out)}
        check_out(out, shape, {**inputs, **others}, name)
        self.array: Array = out
        self.dense = dense(out, any_order)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error is None and self.dense is not self.array:
            self.array[...] = self.dense


def _same(x: Array, y: Array) -> bool:
    return (x.ctypes.data, x.shape, x.strides, x.itemsize) == (
        y.ctypes.data,
        y.shape,
        y.strides,
        y.itemsize,
    )
