"""What EMLL's functions do to one element."""

import numpy as np
from tvm import tirx
from tvm.ir import Expr

from emll_tvm.kernels.compute import arithmetic
from emll_tvm.kernels.compute.arithmetic import Arithmetic, rounded, saturate, type_of, unsigned

Pair = tuple[Expr, Expr]


def quantize_asymmetric(ops: Arithmetic, x: Expr, factor: Expr, offset: Expr, dtype: str) -> Expr:
    """Converting to fixed point, with the result in the top bits, also clamps it."""
    places = 32 - _bits(dtype)
    value = (rounded(x * factor) + offset) * tirx.const(2.0**places, "float32")
    fixed = tirx.call_llvm_pure_intrin("uint32", "llvm.fptoui.sat", value)
    return (fixed >> tirx.const(places, "uint32")).astype(dtype)


def quantize_symmetric(ops: Arithmetic, x: Expr, factor: Expr, dtype: str) -> Expr:
    return saturate(ops.round_away(x * factor), dtype)


def dequantize(ops: Arithmetic, x: Expr, scale: Expr) -> Expr:
    return x.astype("float32") * scale


def requantize(
    ops: Arithmetic, x: Expr, shift: Expr, multiplier: Expr, zero_point: Expr, dtype: str
) -> Expr:
    """The product has twice the result's bits: one of sign, one spare, and the rest a fraction."""
    product = ops.rounding_high_multiply(ops.saturating_shift(x, shift), multiplier)
    if _bits(type_of(x)) > 2 * _bits(dtype):
        # The multiplier is far enough below 2^31 for this sum not to overflow.
        product = ((product + (1 << 15)) >> 16).astype("int16")
    wide, places = type_of(product), _bits(dtype) - 1
    if dtype.startswith("u"):
        places -= 1
        shifted = zero_point.astype(wide) << tirx.const(places, wide)
        product = arithmetic.saturating_add(product, shifted)
    return saturate(ops.rounding_shift(product, tirx.const(-places, wide)), dtype)


def bias(
    ops: Arithmetic,
    x: Expr,
    per_row: Expr,
    constant: Expr,
    row_scale: Expr,
    column_scale: Expr,
    per_column: Expr | None = None,
) -> Expr:
    if type_of(x) == "int32":
        total = unsigned(x) + (unsigned(constant) + unsigned(per_row) * unsigned(row_scale))
        if per_column is not None:
            total += unsigned(per_column) * unsigned(column_scale)
        return arithmetic.signed(total)
    total = x.astype("float32") + (constant + rounded(per_row.astype("float32") * row_scale))
    if per_column is not None:
        total = ops.fma(per_column.astype("float32"), column_scale, total)
    return total.astype(type_of(x))


def value_and_square(ops: Arithmetic, x: Expr) -> Pair:
    wide = x.astype("int32")
    return unsigned(wide), (wide * wide).astype("int64")


def add_pairs(first: Pair, second: Pair) -> Pair:
    return first[0] + second[0], first[1] + second[1]


def _bits(dtype: str) -> int:
    return 8 * np.dtype(dtype).itemsize
