"""Calls a C function that takes only dense arrays, on arrays with any strides."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from emll_tvm.api.arrays import check_out
from emll_tvm.api.session import Session
from emll_tvm.places.place import Argument, Descriptor
from emll_tvm.spec.headers import Struct
from emll_tvm.spec.structs import COLUMN_MAJOR, ROW_MAJOR
from emll_tvm.spec.types import Array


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


class Output:
    """The caller's `out`, checked, or a new array of the first of `dtypes`.

    The C function writes to `dense`, which is `array` itself or a copy of it. `out` must overlap no
    array of `inputs`. It may be the very same as an array of `in_place`, or else not overlap it.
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


def call_into(
    session: Session,
    function: str,
    desc: Struct,
    reads: Mapping[str, Array | Descriptor],
    *further: Argument,
    **outputs: Output,
) -> Array:
    """Calls function(context, &desc, *further), and returns the array of the first output.

    `reads` and `outputs` are named after the pointers of `desc`. A failed call changes no output.
    """
    writes = {name: output.dense for name, output in outputs.items()}
    session.call(function, Descriptor(desc, reads, writes), *further)
    for output in outputs.values():
        if output.dense is not output.array:
            output.array[...] = output.dense
    return next(iter(outputs.values())).array


def _same(x: Array, y: Array) -> bool:
    same_layout = (x.shape, x.strides, x.itemsize) == (y.shape, y.strides, y.itemsize)
    return same_layout and x.ctypes.data == y.ctypes.data
