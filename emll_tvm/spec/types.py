"""The types of a tensor's elements."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]
Clamp = tuple[float | None, float | None]

# From numpy's name to ours. emll.h gives each type a number.
SHORT_NAMES = {"float32": "f32", "float16": "f16", "int8": "s8", "uint8": "u8"}
SHORT_NAMES |= {"int16": "s16", "int32": "s32", "uint16": "u16"}
# Only a model's tensors can also have these types.
MODEL_TYPES = SHORT_NAMES | {"int64": "s64", "uint32": "u32", "uint64": "u64"}
MODEL_TYPES |= {"float64": "f64", "bool": "bool"}
F32, F16, S8, U8 = map(np.dtype, ("float32", "float16", "int8", "uint8"))
S16, U16, S32, U32 = map(np.dtype, ("int16", "uint16", "int32", "uint32"))


def size_of(dtype: str) -> int:
    return np.dtype(dtype).itemsize


def c_type(dtype: str) -> str:
    return f"EMLL_{MODEL_TYPES[dtype].upper()}"


def extremes_of(dtype: str) -> tuple[float, float]:
    """The lowest value and the highest."""
    if dtype == "bool" or dtype.startswith("float"):
        return (False, True) if dtype == "bool" else (-np.inf, np.inf)
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
