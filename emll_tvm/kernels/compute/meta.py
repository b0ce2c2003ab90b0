"""TensorFlow's meta kernels. Each float operation rounds on its own, in the original's order."""

from tvm import tirx
from tvm.ir import Expr

from emll_tvm.kernels.compute.arithmetic import Arithmetic, between, rounded, saturate, truncate

HALF = tirx.const(0.5, "float32")
LOWEST_INT32 = tirx.const(-(2.0**31), "float32")


def quantize(ops: Arithmetic, x: Expr, low: Expr, inverse_step: Expr) -> Expr:
    return _nearest_byte(x - low, inverse_step)


def dequantize(ops: Arithmetic, x: Expr, low: Expr, step: Expr) -> Expr:
    return rounded(x.astype("float32") * step) + low


def requantize(ops: Arithmetic, x: Expr, low_gap: Expr, step: Expr, inverse_step: Expr) -> Expr:
    """`low_gap` is the input's minimum less the output's."""
    above_low = rounded((x.astype("float32") - LOWEST_INT32) * step) + low_gap
    return _nearest_byte(above_low, inverse_step)


def bias_add(
    ops: Arithmetic,
    x: Expr,
    bias: Expr,
    low: Expr,
    step: Expr,
    bias_low: Expr,
    bias_step: Expr,
    output_low: Expr,
    inverse_step: Expr,
) -> Expr:
    total = dequantize(ops, x, low, step) + dequantize(ops, bias, bias_low, bias_step)
    return truncate(rounded((total - output_low) * inverse_step) + LOWEST_INT32)


def clamp(ops: Arithmetic, x: Expr, low: Expr, high: Expr) -> Expr:
    return between(x, low, high)


def _nearest_byte(above_low: Expr, inverse_step: Expr) -> Expr:
    return saturate(truncate(rounded(above_low * inverse_step) + HALF), "uint8")
