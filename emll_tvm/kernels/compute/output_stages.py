"""What becomes of a sum. Each stage serves both a GEMM tile and a stand-alone kernel."""

from collections.abc import Sequence

from tvm import te, tirx
from tvm.ir import Expr

from emll_tvm.kernels.compute.arithmetic import (
    Arithmetic,
    maximum,
    minimum,
    rounded,
    saturate,
    shift_right,
    signed,
    type_of,
    unsigned,
    wide,
)


def clamp(x: Expr, low: Expr, high: Expr) -> Expr:
    """NaN passes through."""
    low, high = low.astype(type_of(x)), high.astype(type_of(x))
    if "float" in type_of(x):
        return minimum(maximum(x, low), high)
    return te.min(te.max(x, low), high)


def blend(terms: Sequence[Expr], alpha: Expr, beta: Expr) -> Expr:
    """alpha * total + beta * old + bias, for those three terms. Integer factors are uint32."""
    integer = type_of(alpha) == "uint32"
    total, old, bias = (unsigned(x) if integer else x.astype("float32") for x in terms)
    blended = alpha * total + (beta * old + bias)
    return signed(blended) if integer else blended


def wrapping_add(x: Expr, y: Expr) -> Expr:
    return signed(unsigned(x) + unsigned(y))


def scale_down(ops: Arithmetic, x: Expr, multiplier: Expr, shift: Expr) -> Expr:
    """`scale_single` in two instructions. It holds for negative shifts, which layers have."""
    return ops.rounding_shift(ops.doubling_high_multiply(x, multiplier), shift)


def scale_single(ops: Arithmetic, x: Expr, multiplier: Expr, shift: Expr, offset: Expr) -> Expr:
    """x * multiplier * 2^(shift - 31), rounded once, with ties up."""
    halves = shift_right(x.astype("int64") * multiplier.astype("int64"), 30 - shift)
    return saturate((halves + wide(1)) >> wide(1), "int32")


def scale_double(ops: Arithmetic, x: Expr, multiplier: Expr, shift: Expr, offset: Expr) -> Expr:
    """gemmlowp's two roundings: the product's with ties up, the shift's with ties away from 0."""
    left, right = te.max(shift, 0), te.min(shift, 0)
    shifted = signed(unsigned(x) << unsigned(left))
    high = ops.rounding_high_multiply(shifted, multiplier)
    # One less, where both are negative, moves ties downwards. `high` is never the lowest int32.
    return ops.rounding_shift(high + ((high & right) >> 31), right)


def scale_float(ops: Arithmetic, x: Expr, multiplier: Expr, shift: Expr, offset: Expr) -> Expr:
    """ONNX's rounding: a float32 product, ties to even. `multiplier` holds the float's bits."""
    return ops.round_to_even(x.astype("float32") * tirx.reinterpret("float32", multiplier))


def scale_floor(ops: Arithmetic, x: Expr, multiplier: Expr, shift: Expr, offset: Expr) -> Expr:
    """ACL's QUANTIZE_DOWN: the offset first, a product that wraps, and no rounding."""
    product = (unsigned(x) + unsigned(offset)) * unsigned(multiplier)
    return shift_right(signed(product), 0 - shift)


def scale_float_away(ops: Arithmetic, x: Expr, multiplier: Expr, shift: Expr, offset: Expr) -> Expr:
    """ACL's QUANTIZE_DOWN_FLOAT: the offset inside the rounding, and ties away from 0."""
    product = rounded(x.astype("float32") * tirx.reinterpret("float32", multiplier))
    return ops.round_away(product + offset.astype("float32"))


def narrow(x: Expr, low: Expr, high: Expr, zero_point: Expr, dtype: str) -> Expr:
    """Clamps to low..high, then adds the zero point.

    With the zero point taken out of the bounds, adding it cannot overflow, and one kernel
    writes the right bits for a signed and an unsigned result.
    """
    x = saturate(x, "int16") if dtype == "int8" else x
    return clamp(x, low, high).astype(dtype) + zero_point.astype(dtype)
