"""The ways to scale sums. They work in int64, or in Python's integers, where nothing overflows."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from emll_tvm.spec.types import Array


def wrap32(x: ArrayLike) -> Array:
    return np.asarray(x).astype(np.int32).astype(np.int64)


def saturated(x: Array, dtype: Any) -> Array:
    """Clips x to the range of an integer type, without converting it to that type."""
    return np.asarray(np.clip(x, np.iinfo(dtype).min, np.iinfo(dtype).max))


def shift_rounding_up(x: Array, places: ArrayLike) -> Array:
    """x / 2**places to nearest, with ties towards +infinity."""
    places = np.asarray(places, np.int64)
    return np.asarray((x + ((1 << places) >> 1)) >> places)


def single(sums: Array, multiplier: ArrayLike, shift: ArrayLike) -> Array:
    return _scaled_up(sums, multiplier, 31 - np.asarray(shift))


def double(sums: Array, multiplier: ArrayLike, shift: ArrayLike) -> Array:
    """Its shift to the left wraps around, as gemmlowp's does, for a sum that gemmlowp can hold."""
    shift = np.asarray(shift, np.int64)
    fits, left = sums == wrap32(sums), np.maximum(shift, 0)
    high = _scaled_up(np.where(fits, wrap32(sums << left), sums), multiplier, 31 - ~fits * left)
    return np.asarray(np.sign(high) * shift_rounding_up(np.abs(high), np.maximum(-shift, 0)))


def _scaled_up(sums: Array, multiplier: ArrayLike, places: ArrayLike) -> Array:
    """sums * multiplier / 2**places, with ties up."""
    multiplier, places = np.asarray(multiplier, np.int64), np.asarray(places, np.int64)
    if np.abs(sums).max(initial=0) <= 2**31:
        return shift_rounding_up(sums * multiplier, places)
    whole = sums.astype(object) * multiplier.astype(object) + ((1 << places) >> 1).astype(object)
    return np.asarray(np.clip(whole >> places.astype(object), -(2**62), 2**62), np.int64)


def floor(sums: Array, multiplier: ArrayLike, shift: ArrayLike, offset: int) -> Array:
    return np.asarray(wrap32(wrap32(sums + offset) * np.asarray(multiplier)) >> -np.asarray(shift))


def round_away(x: Array) -> Array:
    """To nearest, with ties away from 0. The half is added in float64, to keep it exact."""
    return np.asarray(np.trunc(x.astype(np.float64) + np.copysign(0.5, x)))


def float_away(sums: Array, scale: ArrayLike, offset: int) -> Array:
    scaled = sums.astype(np.float32) * np.asarray(scale, np.float32) + np.float32(offset)
    return np.asarray(np.clip(round_away(scaled), -(2.0**31), 2.0**31), np.int64)


def through_float(sums: Array, scale: ArrayLike) -> Array:
    scaled = np.rint(sums.astype(np.float32) * np.asarray(scale, np.float32))
    return np.asarray(np.clip(scaled, -(2.0**31), 2.0**31), np.int64)
