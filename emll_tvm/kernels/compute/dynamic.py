"""Layers with float inputs and quantized weights. `reference.dynamic` has the same in numpy."""

import numpy as np
from tvm import te, tirx
from tvm.ir import Expr

from emll_tvm.kernels.compute import ranges
from emll_tvm.kernels.compute.arithmetic import Arithmetic, rounded, saturate, wide

_SMALLEST, _LARGEST = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)


def real(value: float) -> Expr:
    return tirx.const(value, "float32")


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


def quantize(ops: Arithmetic, x: Expr, inverse: Expr, zero_point: Expr) -> Expr:
    return saturate(ops.round_to_even(x * inverse) + zero_point, "int8")


def dequantize(total: Expr, scale: Expr, bias: Expr) -> Expr:
    return rounded(rounded(total) * scale) + bias


def nibble(byte: Expr, half: Expr) -> Expr:
    upper = byte >> tirx.const(4, "uint8")
    return tirx.Select(half == wide(0), byte & tirx.const(15, "uint8"), upper)


def int4_term(a: Expr, byte: Expr, half: Expr, zero_point: Expr, scale: Expr) -> Expr:
    weight = nibble(byte, half).astype("int32") - zero_point.astype("int32")
    return (a.astype("int32") * weight).astype("float32") * scale


def multiply_int4(
    a: te.Tensor, b: te.Tensor, scales: te.Tensor, zero_points: te.Tensor, rows: int
) -> te.Tensor:
    """As `compute.gemm.multiply`, but from 0, and with K cut into blocks of two halves:

    a                    [strip, row // group, block, half, step, row % group, depth]
    b                    [panel, block, step, column, depth], with a weight of each half in a byte
    scales, zero_points  [panel, block, column]
    """
    strips, _, *_, group, _ = a.shape
    along = [te.reduce_axis((wide(0), a.shape[axis]), "along") for axis in (2, 3, 4, 6)]
    block, half, step, within = along

    def element(strip: Expr, row: Expr, panel: Expr, column: Expr) -> Expr:
        left = a[strip, row // group, block, half, step, row % group, within]
        factors = zero_points[panel, block, column], scales[panel, block, column]
        return te.sum(
            int4_term(left, b[panel, block, step, column, within], half.var, *factors), along
        )

    return te.compute((strips, wide(rows), b.shape[0], b.shape[3]), element, "sums")
