"""Describes numpy arrays to the C interface, copying only those that it cannot read in place."""

import math
import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from emll_tvm.spec.headers import Struct
from emll_tvm.spec.structs import COLUMN_MAJOR, ROW_MAJOR, TYPES, Layout
from emll_tvm.spec.types import Array

F32, F16, S8, U8, S16, S32 = map(
    np.dtype, ("float32", "float16", "int8", "uint8", "int16", "int32")
)
Clamp = tuple[float | None, float | None]
_RANGES = {t: range(np.iinfo(t).min, np.iinfo(t).max + 1) for t in TYPES if t.kind != "f"}
_INT32 = _RANGES[S32]


def as_dtype(name: str, value: DTypeLike) -> np.dtype[Any]:
    try:
        return np.dtype(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}, which is no numpy type") from None


def any_array(name: str, value: object) -> Array:
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not an array: {error}") from None


def as_array(name: str, value: object, dtypes: Iterable[np.dtype[Any]]) -> Array:
    """Refuses any other dtype. Converting would hide a copy, and perhaps a loss of precision."""
    array = any_array(name, value)
    if array.dtype not in dtypes:
        raise TypeError(f"{name} is {array.dtype}; it must be {' or '.join(map(str, dtypes))}")
    return array


def as_matrix(name: str, value: object, dtypes: Iterable[np.dtype[Any]]) -> Array:
    array = as_array(name, value, dtypes)
    if array.ndim != 2:
        raise ValueError(f"{name} has the shape {array.shape}; it must have two axes")
    return array


def c_string(text: bytes) -> Array:
    return np.frombuffer(text + b"\0", np.uint8)


def is_dense(array: Array) -> bool:
    """Whether it is aligned and row-major, with no gaps."""
    flags = array.flags
    return flags.c_contiguous and flags.aligned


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


def parameter(name: str, value: object, dtype: np.dtype[Any]) -> Array:
    """Python's numbers and lists are converted to `dtype`. A numpy array must already have it."""
    if type(value) not in (int, float) and not isinstance(value, list | tuple):
        return as_array(name, value, [dtype])
    if dtype.kind == "f":
        return real_numbers(name, value, dtype)
    whole = whole_numbers(name, value)
    if not np.array_equal(converted := whole.astype(dtype), whole):
        raise ValueError(f"{name} does not fit in {dtype}")
    return converted


def per_column(name: str, value: object, dtype: np.dtype[Any], columns: int) -> Array:
    return _vector(name, value, dtype, columns, "columns")


def per_row(name: str, value: object, dtype: np.dtype[Any], rows: int) -> Array:
    return _vector(name, value, dtype, rows, "rows")


def _vector(name: str, value: object, dtype: np.dtype[Any], length: int, lines: str) -> Array:
    array = parameter(name, value, dtype)
    if array.shape != (length,):
        raise ValueError(f"{name} has the shape {array.shape}, but the result has {length} {lines}")
    return np.require(array, requirements=["C", "A"])


def whole_numbers(name: str, value: object) -> Array:
    """A number or an array of any integer type, as int32."""
    array = any_array(name, value)
    if array.dtype.kind not in "iu" and array.size:
        raise TypeError(f"{name} must hold integers, not {array.dtype}")
    converted = array.astype(np.int32, copy=False)
    if converted is not array and not np.array_equal(converted, array):
        raise ValueError(f"{name} does not fit in int32")
    return converted


def real_numbers(name: str, values: object, dtype: DTypeLike) -> Array:
    array = any_array(name, values)
    if array.dtype.kind not in "fiu":
        raise TypeError(f"{name} must hold numbers")
    return array.astype(dtype)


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
    axes = [(abs(stride), n) for stride, n in zip(array.strides, array.shape, strict=True) if n > 1]
    for stride, extent in sorted(axes) if array.size else ():
        if stride < reach:
            return True
        reach += stride * (extent - 1)
    return False


def check_within(name: str, values: ArrayLike, dtype: np.dtype[Any]) -> None:
    if type(values) is int and values in _RANGES[dtype]:  # numpy would take microseconds
        return
    limits, array = np.iinfo(dtype), np.asarray(values)
    if (outside := array[(array < limits.min) | (array > limits.max)]).size:
        raise ValueError(f"{name} is {outside[0]}, which is outside {dtype}")


def whole_number(name: str, value: object) -> int:
    if type(value) is int and value in _INT32:
        return value
    array = whole_numbers(name, value)
    if array.ndim:
        raise ValueError(f"{name} must be one number")
    return int(array)


def number(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    try:
        return float(value)
    except OverflowError:
        raise ValueError(f"{name} is too large for a float") from None


def pair(name: str, value: Any, form: str) -> tuple[Any, Any]:
    try:
        first, second = value
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be {form}") from None
    return first, second


def bounds(clamp: Clamp | None) -> tuple[float, float]:
    form = "(lowest, highest), where either may be None"
    low, high = (None, None) if clamp is None else pair("clamp", clamp, form)
    low = -math.inf if low is None else number("clamp", low)
    high = math.inf if high is None else number("clamp", high)
    if not low <= high:
        raise ValueError(f"clamp is {low:g} to {high:g}, which holds no value")
    return low, high
