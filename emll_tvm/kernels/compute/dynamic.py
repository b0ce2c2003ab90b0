"""Layers with float inputs and quantized weights. `reference.dynamic` has the same in numpy."""

import numpy as np
from tvm import te, tirx
from tvm.ir import Expr

from emll_tvm.kernels.compute import ranges
from emll_tvm.kernels.compute.arithmetic import Arithmetic, real, rounded, saturate

_SMALLEST, _LARGEST = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)


def extremes(x: Expr, along: Expr) -> tuple[Expr, Expr]:
    """The lowest and the highest of x and 0. NaN passes through."""
    return tuple(te.comm_reducer(ranges.widen, lambda *_: (real(0), real(0)))((x, x), along))


def scale_for(low: Expr, high: Expr, steps: int) -> Expr:
    """The range itself could overflow."""
    step = real(float(np.float32(1) / np.float32(steps)))
    return rounded(high * step) - rounded(low * step)


def nan_if_infinite(x: Expr) -> Expr:
    nan = tirx.reinterpret("float32", tirx.const(0x7FC00000, "int32"))
    return tirx.Select(x <= real(_LARGEST), x, nan)


def inverse_of(scale: Expr) -> Expr:
    """0 where there is none, which makes all the values 0."""
    return tirx.Select(scale >= real(_SMALLEST), real(1) / scale, real(0))


def quantize(
    ops: Arithmetic, x: Expr, inverse: Expr, zero_point: Expr, dtype: str = "int8"
) -> Expr:
    return saturate(ops.round_to_even(x * inverse) + zero_point, dtype)
