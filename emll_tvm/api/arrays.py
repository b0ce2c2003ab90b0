"""Describes numpy arrays to the C interface, copying only those that it cannot read in place."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from emll_tvm.api import checks
from emll_tvm.spec.headers import Struct
from emll_tvm.spec.structs import COLUMN_MAJOR, ROW_MAJOR, TYPES, Layout
from emll_tvm.spec.types import Array, DType


def c_string(text: bytes) -> Array:
    return np.frombuffer(text + b"\0", np.uint8)


def is_dense(array: Array) -> bool:
    """Whether it is aligned and row-major, with no gaps."""
    flags = array.flags
    return flags.c_contiguous and flags.aligned


def dense(array: Array, any_order: bool = False) -> Array:
    """The array itself, or a row-major copy. `any_order` lets a column-major array stay."""
    if any_order and array.flags.f_contiguous and array.flags.aligned:
        return array
    return np.require(array, requirements=["C", "A"])


def rows_and_columns(array: Array) -> tuple[int, int]:
    """Its shape as a matrix whose columns are the last axis."""
    columns = array.shape[-1] if array.ndim else 1
    return array.size // (columns or 1), columns


def order_of(dense_array: Array) -> int:
    return ROW_MAJOR if dense_array.flags.c_contiguous else COLUMN_MAJOR


def long_axes(array: Array, among: slice) -> list[tuple[int, int]]:
    """The extent and the stride of each. The stride of an axis of one element means nothing."""
    return [axis for axis in [*zip(array.shape, array.strides, strict=True)][among] if axis[0] > 1]


def matrix_layout(array: Array) -> Any:
    """The emll_layout of the last two axes; None if they are neither row-major nor column-major."""
    (rows, columns), size = array.shape[-2:], array.itemsize
    if not array.size:
        return Layout(TYPES[array.dtype])
    if not array.flags.aligned:
        return None
    down, across = array.strides[-2:]
    for order, lines, length, stride, step in (
        (ROW_MAJOR, rows, columns, down, across),
        (COLUMN_MAJOR, columns, rows, across, down),
    ):
        if (length == 1 or step == size) and (lines == 1 or stride >= length * size):
            return Layout(TYPES[array.dtype], order, stride // size if lines > 1 else length)
    return None


def readable(array: Array) -> tuple[Array, Struct]:
    """The array and its emll_layout. It is copied only if no layout can describe it."""
    layout = matrix_layout(array)
    return (array, layout) if layout else readable(array.copy())


class Output:
    """The caller's `out`, checked, or a new array of the first of `dtypes`.

    The C function writes to `dense`, which is `array` itself or a copy of it. `out` must overlap no
    array of `inputs`. It may be the very same as an array of `in_place`, or else not overlap it.
    """

    def __init__(
        self,
        name: str,
        out: Array | None,
        shape: tuple[int, ...],
        dtypes: Sequence[DType],
        inputs: Mapping[str, Array],
        in_place: Mapping[str, Array] | None = None,
        any_order: bool = False,
    ) -> None:
        out = np.empty(shape, dtypes[0]) if out is None else out
        checks.require(name, out, np.ndarray, "a numpy array")
        checks.as_dtype(name, out.dtype, dtypes)
        others = {key: array for key, array in (in_place or {}).items() if not _same(array, out)}
        check_out(out, shape, {**inputs, **others}, name)
        self.array: Array = out
        self.dense = dense(out, any_order)


def check_out(
    out: Array, shape: tuple[int, ...], inputs: dict[str, Array], name: str = "out"
) -> None:
    if out.shape != shape:
        raise ValueError(f"{name} has the shape {out.shape}, but the result has {shape}")
    flags = out.flags
    if not flags.writeable:
        raise ValueError(f"{name} is read-only")
    if not flags.c_contiguous and _overlaps_itself(out):
        raise ValueError(f"{name} overlaps itself")
    for other, array in inputs.items():
        if np.may_share_memory(out, array) and np.shares_memory(out, array):
            raise ValueError(f"{name} overlaps {other}")


def _overlaps_itself(array: Array) -> bool:
    reach = array.itemsize
    axes = [(abs(stride), n) for n, stride in long_axes(array, slice(None))]
    for stride, extent in sorted(axes) if array.size else ():
        if stride < reach:
            return True
        reach += stride * (extent - 1)
    return False


def _same(x: Array, y: Array) -> bool:
    same_layout = (x.shape, x.strides, x.itemsize) == (y.shape, y.strides, y.itemsize)
    return same_layout and x.ctypes.data == y.ctypes.data
