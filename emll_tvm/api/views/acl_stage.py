"""Arm Compute Library's types and output stages."""

from __future__ import annotations  # so that help() shows ArrayLike by its name

from dataclasses import KW_ONLY, dataclass, field

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from emll_tvm.api import checks
from emll_tvm.api.requantize import result_types
from emll_tvm.spec.headers import Struct, enum
from emll_tvm.spec.types import F16, F32, S8, S16, S32, U8, Array

_CODES = enum("emll_acl_type", "EMLL_ACL_")
ACL_TYPES = {F32: _CODES["f32"], F16: _CODES["f16"], S32: _CODES["s32"], S16: _CODES["qsymm16"]}
ACL_TYPES |= {U8: _CODES["qasymm8"], S8: _CODES["qasymm8_signed"]}
STAGES = {name: code for name, code in enum("emll_acl_stage_kind", "EMLL_ACL_").items() if code}
NO_BOUNDS = (-(2**31), 2**31 - 1)


@dataclass(frozen=True, eq=False)
class OutputStage:
    """ACL's GEMMLowpOutputStageInfo: what becomes of x, an int32 sum with its bias.

    "quantize_down"             ((x + result_offset) * multiplier) >> right_shift
    "quantize_down_fixedpoint"  x * multiplier / 2**(31 + right_shift), rounded, + result_offset
    "quantize_down_float"       x * real_multiplier + result_offset, rounded

    A multiplier or a shift is one number, or one for each column. `dtype` is uint8 or int8, or
    int16 for fixed point; left out, it is that of `out`, or else of `a`.
    """

    kind: str
    _: KW_ONLY
    result_offset: int = 0
    multiplier: ArrayLike | None = None
    right_shift: ArrayLike | None = None
    real_multiplier: ArrayLike | None = None
    min_bound: int = NO_BOUNDS[0]
    max_bound: int = NO_BOUNDS[1]
    dtype: DTypeLike | None = None
    _factors: dict[str, Array] = field(init=False, repr=False)  # by their names in emll_acl.h

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", checks.one_of("kind", self.kind, STAGES))
        result_types(self.dtype)
        object.__setattr__(self, "_factors", self._read_factors())

    def _read_factors(self) -> dict[str, Array]:
        floats = self.kind == "quantize_down_float"
        names = ("multiplier", "right_shift", "real_multiplier")
        wanted = names[2:] if floats else names[:2]
        if tuple(name for name in names if getattr(self, name) is not None) != wanted:
            raise TypeError(f"{self.kind} takes {' and '.join(wanted)}, and no other factor")
        if floats:
            return {name: checks.real_numbers(name, getattr(self, name), F32) for name in wanted}
        factors = [checks.whole_numbers(name, getattr(self, name)) for name in wanted]
        if len({factor.shape for factor in factors} - {()}) > 1:
            raise ValueError("multiplier and right_shift have different shapes")
        return dict(zip(wanted, map(np.array, np.broadcast_arrays(*factors)), strict=True))

    def _describe(self, desc: Struct, columns: int) -> dict[str, Array]:
        """Fills in a descriptor's numbers, and returns the arrays for its pointers."""
        desc.stage.kind = STAGES[self.kind]
        for name in ("result_offset", "min_bound", "max_bound"):
            setattr(desc.stage, name, checks.whole_number(name, getattr(self, name)))
        arrays = {}
        for name, values in self._factors.items():
            if values.ndim:
                arrays[f"stage.{name}s"] = checks.vector(name, values, values.dtype, columns)
            else:
                setattr(desc.stage, name, values.item())
        return arrays
