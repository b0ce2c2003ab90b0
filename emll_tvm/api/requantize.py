"""How int32 sums become a quantized result."""

from __future__ import annotations  # so that help() shows ArrayLike by its name

from dataclasses import KW_ONLY, dataclass, field

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from emll_tvm.api import checks
from emll_tvm.spec.headers import Struct
from emll_tvm.spec.structs import ROUNDINGS
from emll_tvm.spec.types import S8, S16, U8, Array, DType

RESULT_TYPES = (S8, U8, S16)
LOWEST_SHIFT, HIGHEST_SHIFT = -31, 30


@dataclass(frozen=True, eq=False)
class Requantize:
    """result = round(sums * scale) + zero_point, saturated to `dtype`.

    `scale` is input scale * weight scale / output scale: one number, or one for each column.
    Give `multiplier` and `shift` instead if you have the scale as multiplier * 2**(shift - 31).
    `rounding` is "single" (ruy), "double" (gemmlowp, TFLite's reference) or "float" (ONNX).
    ACL has two more, which take an `offset`: "float_away" rounds sums * scale + offset with ties
    away from 0, and "floor" is ((sums + offset) * multiplier) >> -shift.
    `dtype` is int8, uint8 or int16; left out, it is that of `out`, or else of `a`.
    """

    scale: ArrayLike | None = None
    _: KW_ONLY
    zero_point: int = 0
    dtype: DTypeLike | None = None
    rounding: str = "single"
    multiplier: ArrayLike | None = None
    shift: ArrayLike | None = None
    offset: int = 0
    _factors: dict[str, Array] = field(init=False, repr=False)  # by their names in emll.h

    def __post_init__(self) -> None:
        object.__setattr__(self, "rounding", checks.one_of("rounding", self.rounding, ROUNDINGS))
        result_types(self.dtype)
        factors = {name: np.array(value) for name, value in self._read_factors().items()}
        object.__setattr__(self, "_factors", factors)

    def _describe(self, desc: Struct, columns: int) -> dict[str, Array]:
        """Fills in a descriptor's numbers, and returns the arrays for its pointers."""
        desc.c_layout.zero_point = checks.whole_number("zero_point", self.zero_point)
        desc.requantization.offset = checks.whole_number("offset", self.offset)
        desc.requantization.rounding = ROUNDINGS[self.rounding]
        arrays = {}
        for name, values in self._factors.items():
            if values.shape in ((), (1,)):  # ONNX gives one scale in either shape
                setattr(desc.requantization, name, values.item())
                continue
            label = "requantize.scale" if self.scale is not None else f"requantize.{name}"
            arrays[f"requantization.{name}s"] = checks.vector(label, values, values.dtype, columns)
        return arrays

    def _read_factors(self) -> dict[str, Array]:
        given = (self.scale is not None, self.multiplier is not None, self.shift is not None)
        if given == (False, True, True) and "float" not in self.rounding:
            multiplier = checks.whole_numbers("multiplier", self.multiplier)
            shift = checks.whole_numbers("shift", self.shift)
            if multiplier.ndim and shift.ndim and multiplier.shape != shift.shape:
                shapes = f"{multiplier.shape}, but shift {shift.shape}"
                raise ValueError(f"multiplier has the shape {shapes}")
            multiplier, shift = np.broadcast_arrays(multiplier, shift)
        elif given == (True, False, False) and self.rounding != "floor":
            scale = checks.real_numbers("scale", self.scale, np.float64)
            if not np.all((scale >= 0) & (scale <= 2.0**HIGHEST_SHIFT)):
                raise ValueError("scale must be from 0 to 2**30")
            if "float" in self.rounding:
                return {"scale": scale.astype(np.float32)}
            multiplier, shift = quantize_multiplier(scale)
        else:
            raise TypeError(
                "give scale, or multiplier and shift: floats take only scale, and floor none"
            )
        if self.rounding != "floor" and np.any(multiplier < 0):
            raise ValueError("multiplier is negative")
        highest = 0 if self.rounding == "floor" else HIGHEST_SHIFT
        if np.any((shift < LOWEST_SHIFT) | (shift > highest)):
            raise ValueError(f"shift must be from {LOWEST_SHIFT} to {highest}")
        # C would refuse a multiplier of 0 with a shift of 0, as a descriptor that nobody filled in.
        return {"multiplier": multiplier, "shift": np.where(multiplier == 0, np.int32(-1), shift)}


def result_types(dtype: DTypeLike | None, *preferred: DType) -> list[DType]:
    """Those that `out` may have. A new result gets the first."""
    choices = list(dict.fromkeys([*preferred, *RESULT_TYPES]))
    return choices if dtype is None else [checks.as_dtype("dtype", dtype, choices)]


def quantize_multiplier(scale: Array) -> tuple[Array, Array]:
    """The multiplier and shift nearest to each scale, as emll_quantize_multiplier gives them."""
    fraction, shift = np.frexp(scale)
    multiplier = np.floor(fraction * 2.0**31 + 0.5)
    carried = multiplier == 2.0**31
    multiplier, shift = np.where(carried, 2.0**30, multiplier), shift + carried
    multiplier = np.where(shift > HIGHEST_SHIFT, 2.0**31 - 1, multiplier)
    vanishes = shift < LOWEST_SHIFT
    return (
        np.where(vanishes, 0, multiplier).astype(np.int32),
        np.where(vanishes, 0, np.minimum(shift, HIGHEST_SHIFT)).astype(np.int32),
    )
