"""Checks the caller's arguments. Each function takes the argument's name first, for its errors."""

import math
import numbers
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from emll_tvm.spec.structs import TYPES
from emll_tvm.spec.types import S32, Array, Clamp, DType

_RANGES = {t: range(np.iinfo(t).min, np.iinfo(t).max + 1) for t in TYPES if t.kind != "f"}
_INT32 = _RANGES[S32]


def either(choices: Iterable[object]) -> str:
    *others, last = map(str, dict.fromkeys(choices))
    return f"{', '.join(others)} or {last}" if others else last


def require(name: str, value: object, kind: Any, wanted: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be {wanted}, not {type(value).__name__}")


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    """In any letter case."""
    if not isinstance(value, str) or value.lower() not in choices:
        raise ValueError(f"{name} is {value!r}; it can be {either(choices)}")
    return value.lower()


def as_dtype(name: str, value: DTypeLike, choices: Collection[DType] = ()) -> DType:
    try:
        dtype = np.dtype(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}, which is no numpy type") from None
    if choices and dtype not in choices:
        raise TypeError(f"{name} is {dtype}; it must be {either(choices)}")
    return dtype


def any_array(name: str, value: object) -> Array:
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not an array: {error}") from None


def as_array(name: str, value: object, dtypes: Iterable[DType]) -> Array:
    """Refuses any other dtype. Converting would hide a copy, and perhaps a loss of precision."""
    array = any_array(name, value)
    if array.dtype not in dtypes:
        raise TypeError(f"{name} is {array.dtype}; it must be {either(dtypes)}")
    return array


def widened(value: Any) -> Any:
    """bfloat16, which no kernel reads, as the float32 that holds it exactly."""
    is_narrow = isinstance(value, np.ndarray) and value.dtype.name == "bfloat16"
    return value.astype(np.float32) if is_narrow else value


def as_matrix(name: str, value: object, dtypes: Iterable[DType]) -> Array:
    array = as_array(name, value, dtypes)
    if array.ndim != 2:
        raise ValueError(f"{name} has the shape {array.shape}; it must have two axes")
    return array


def parameter(name: str, value: object, dtype: DType) -> Array:
    """Python's numbers and lists are converted to `dtype`. A numpy array must already have it."""
    if type(value) not in (int, float) and not isinstance(value, list | tuple):
        return as_array(name, value, [dtype])
    if dtype.kind == "f":
        return real_numbers(name, value, dtype)
    whole = whole_numbers(name, value)
    if not np.array_equal(converted := whole.astype(dtype), whole):
        raise ValueError(f"{name} does not fit in {dtype}")
    return converted


def vector(name: str, value: object, dtype: DType, length: int, lines: str = "columns") -> Array:
    """A value for each column of the result, or for each of its "rows"."""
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


def check_within(name: str, values: ArrayLike, dtype: DType) -> None:
    if type(values) is int and values in _RANGES[dtype]:  # numpy would take microseconds
        return
    limits, array = np.iinfo(dtype), np.asarray(values)
    if (outside := array[(array < limits.min) | (array > limits.max)]).size:
        raise ValueError(f"{name} is {outside[0]}, which is outside {dtype}")


def whole_number(name: str, value: object) -> int:
    if type(value) is int and value in _INT32:
        return value
    array = whole_numbers(name, value)
    if array.size != 1:  # ONNX gives one with the shape [1] too
        raise ValueError(f"{name} must be one number")
    return int(array.item())


def number(name: str, value: Any) -> float:
    require(name, value, numbers.Real, "a number")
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
