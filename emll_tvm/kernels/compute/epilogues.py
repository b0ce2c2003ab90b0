"""The steps of which epilogues are made. A step takes one element, and gives one.

The same steps serve a GEMM's tile, a pass over a block of sums, and the GPU.
"""

from collections.abc import Sequence

from tvm import te, tirx
from tvm.ir import Expr

from emll_tvm.kernels.compute import activations
from emll_tvm.kernels.compute.arithmetic import (
    Arithmetic,
    between,
    rounded,
    saturate,
    shift_right,
    signed,
    type_of,
    unsigned,
    wide,
)
from emll_tvm.spec.epilogues import ACTIVATIONS


class Surroundings:
    """What a step may read besides its element. Names are those of emll_epilogue_data."""

    ops: Arithmetic
    result_type: str

    def constant(self, name: str, dtype: str) -> Expr:
        raise NotImplementedError

    def per_column(self, name: str, dtype: str) -> Expr:
        raise NotImplementedError

    def per_row(self, name: str, dtype: str) -> Expr:
        """A field of the row's emll_row_factors."""
        raise NotImplementedError

    def old_result(self) -> Expr:
        raise NotImplementedError


def apply(steps: Sequence[str], x: Expr, at: Surroundings) -> Expr:
    """A step is the name of an activation, or of a function below."""
    for name in steps:
        if name in ACTIVATIONS:
            x = getattr(activations, name)(x.astype("float32"))
        else:
            x = globals()[name](x, at)
    return x.astype(at.result_type)


def clamp(x: Expr, at: Surroundings) -> Expr:
    dtype = "float32" if "float" in type_of(x) else "int32"
    return between(x, at.constant("low", dtype), at.constant("high", dtype))


def blend(x: Expr, at: Surroundings) -> Expr:
    """alpha * x + beta * the old result + bias. Integers wrap around."""
    integer = type_of(x) == "int32"
    terms = x, at.old_result(), at.per_column("bias", at.result_type)
    total, old, bias = (unsigned(term) if integer else term.astype("float32") for term in terms)
    alpha, beta = (at.constant(name, type_of(total)) for name in ("alpha", "beta"))
    blended = alpha * total + (beta * old + bias)
    return signed(blended) if integer else blended


def dequantize(x: Expr, at: Surroundings) -> Expr:
    """From the sums of quantized rows and weights to floats. Sums of blocks come scaled."""
    sum_type = type_of(x)
    x -= at.per_row("zero_point", "int32").astype(sum_type) * at.per_column("column_sums", sum_type)
    if sum_type == "int32":
        x = x.astype("float32") * at.per_column("scales", "float32")
    return rounded(rounded(x) * at.per_row("scale", "float32")) + at.per_column("bias", "float32")


def scale_columns(x: Expr, at: Surroundings) -> Expr:
    """For sums of blocks whose weights have no scales of their own."""
    return x * at.per_column("scales", "float32")


def add_bias(x: Expr, at: Surroundings) -> Expr:
    """To int32 sums, which wrap around."""
    return signed(unsigned(x) + unsigned(at.per_column("bias", "int32")))


def scale_down(x: Expr, at: Surroundings) -> Expr:
    """`scale_single` in two instructions. It holds only for negative shifts."""
    return at.ops.rounding_shift(at.ops.doubling_high_multiply(x, _multiplier(at)), _shift(at))


def scale_single(x: Expr, at: Surroundings) -> Expr:
    """x * multiplier * 2^(shift - 31), rounded once, with ties up."""
    halves = shift_right(x.astype("int64") * _multiplier(at).astype("int64"), 30 - _shift(at))
    return saturate((halves + wide(1)) >> wide(1), "int32")


def scale_double(x: Expr, at: Surroundings) -> Expr:
    """gemmlowp's two roundings: the product's with ties up, the shift's with ties away from 0."""
    shift = _shift(at)
    left, right = te.max(shift, 0), te.min(shift, 0)
    high = at.ops.rounding_high_multiply(signed(unsigned(x) << unsigned(left)), _multiplier(at))
    # Subtracting 1 where both are negative moves ties downwards. `high` is never the lowest int32.
    return at.ops.rounding_shift(high + ((high & right) >> 31), right)


def scale_float(x: Expr, at: Surroundings) -> Expr:
    """ONNX's rounding: a float32 product, with ties to even."""
    return at.ops.round_to_even(x.astype("float32") * _scale(at))


def scale_floor(x: Expr, at: Surroundings) -> Expr:
    """ACL's QUANTIZE_DOWN: the offset first, a product that wraps, and no rounding."""
    product = (unsigned(x) + unsigned(at.constant("offset", "int32"))) * unsigned(_multiplier(at))
    return shift_right(signed(product), 0 - _shift(at))


def scale_float_away(x: Expr, at: Surroundings) -> Expr:
    """ACL's QUANTIZE_DOWN_FLOAT: the offset inside the rounding, and ties away from 0."""
    product = rounded(x.astype("float32") * _scale(at))
    return at.ops.round_away(product + at.constant("offset", "int32").astype("float32"))


def scale_wide_single(x: Expr, at: Surroundings) -> Expr:
    """This and the next three scale an int64 as their namesakes scale an int32."""
    high, low = _wide_product(x, at)
    places = (30 - _shift(at)).astype("int64")  # to halves of a step
    up = te.max(31 - places, wide(0))
    bounded = between(high, wide(-(2**31)), wide(2**31))  # beyond that, the result saturates
    large = bounded * (wide(1) << (up & wide(31))) + shift_right(low, te.min(places, wide(31)))
    halves = tirx.Select(places < wide(31), large, shift_right(high, places - wide(31)))
    return saturate((halves + wide(1)) >> wide(1), "int32")


def scale_wide_double(x: Expr, at: Surroundings) -> Expr:
    high, low = _wide_product(x, at)
    high, places = high + (low >> wide(30)), te.max(0 - _shift(at), 0).astype("int64")
    size = shift_right(te.abs(high) + ((wide(1) << (places & wide(31))) >> wide(1)), places)
    scaled = saturate(tirx.Select(high < wide(0), wide(0) - size, size), "int32")
    beyond = tirx.Select(_shift(at) > 0, scale_wide_single(x, at), scaled)
    fits = x.astype("int32").astype("int64") == x
    return tirx.Select(fits, scale_double(x.astype("int32"), at), beyond)


def scale_wide_float(x: Expr, at: Surroundings) -> Expr:
    return scale_float(_as_double(x), at)


def scale_wide_float_away(x: Expr, at: Surroundings) -> Expr:
    return scale_float_away(_as_double(x), at)


def _wide_product(x: Expr, at: Surroundings) -> tuple[Expr, Expr]:
    """x * multiplier as high * 2^31 + low, since it may need more than 64 bits."""
    mask, multiplier = wide(2**31 - 1), _multiplier(at).astype("int64")
    low = (x & mask) * multiplier
    return (x >> wide(31)) * multiplier + (low >> wide(31)), low & mask


def _as_double(x: Expr) -> Expr:
    """In two parts, since ARMv7 has no instruction that converts 64 bits."""
    high, low = (
        part.astype("int32").astype("float64") for part in (x >> wide(31), x & wide(2**31 - 1))
    )
    return high * tirx.const(2.0**31, "float64") + low


def narrow(x: Expr, at: Surroundings) -> Expr:
    """Clamps, and then adds the zero point.

    The runtime has subtracted the zero point from the bounds. So adding it cannot overflow, and one
    kernel writes the right bits for a signed and for an unsigned result.
    """
    dtype, zero_point = at.result_type, at.constant("zero_point", "int32")
    if dtype == "int8":
        low, high = (at.constant(end, "int32") for end in ("low", "high"))
        return at.ops.to_bytes(x, low, high, zero_point)
    return clamp(x, at).astype(dtype) + zero_point.astype(dtype)


def _multiplier(at: Surroundings) -> Expr:
    return at.per_column("multipliers", "int32")


def _shift(at: Surroundings) -> Expr:
    return at.per_column("shifts", "int32")


def _scale(at: Surroundings) -> Expr:
    """The float roundings keep their scale's bits in the multiplier."""
    return tirx.reinterpret("float32", _multiplier(at))
