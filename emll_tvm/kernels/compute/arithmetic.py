"""The scalar operations that definitions are written in, beyond te's own."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from tvm import te, tirx
from tvm.ir import Call, Expr, register_op_attr

Extent: TypeAlias = int | Expr

# Adding this rounds a float32 to a whole number, whose low bits are then a float's exponent field.
SHOVE = 1.5 * 2**23 + 127


def wide(value: Extent) -> Expr:
    """Extents and strides are int64; with TVM's default, offsets would wrap at 2 GiB."""
    return tirx.const(value, "int64") if isinstance(value, int) else value


def axis_of(extent: Extent, name: str = "along") -> Expr:
    """An axis to reduce over."""
    return te.reduce_axis((wide(0), wide(extent)), name)


def real(value: float) -> Expr:
    return tirx.const(value, "float32")


def type_of(x: Expr) -> str:
    return str(x.ty.dtype)


def _lower_hidden(call: Call) -> Expr:
    """TVM takes NaN == NaN for true, and so forgets the value. LLVM knows better, and keeps it.

    No pass may simplify after this one, which is LowerIntrin.
    """
    if "float" not in type_of(call):  # no operation to LLVM, and an unknown one to TVM
        return _llvm("umax", call.args[0], tirx.const(0, "int32").astype(type_of(call)))
    nan = tirx.reinterpret("float32", tirx.const(0x7FC00000, "uint32"))
    return tirx.Select(tirx.EQ(nan, nan), nan.astype(type_of(call)), call.args[0])


# TVM's analysis puts each name's value back in its place, even as it writes LLVM's code. That takes
# exponential time, and fails on nested names. This operator is its argument, hidden from analysis.
_HIDDEN = "emll.hidden"
register_op_attr(_HIDDEN, "TCallEffectKind", 2)  # it claims to read memory
register_op_attr(_HIDDEN, "TScriptPrinterName", "hidden")
register_op_attr(_HIDDEN, "TVectorizable", True)
register_op_attr(_HIDDEN, "default.FLowerIntrinsic", _lower_hidden)


class Names:
    """Gives values names. An expression is a tree, so it repeats a value that has no name.

    TVM lets a name be defined only once, so the result of `around` may stand in only one place.
    To use that result twice, name it too. So also to multiply it: TVM's vectorizer visits a
    product of scalars twice.
    """

    def __init__(self) -> None:
        self._values: list[tuple[tirx.Var, Expr]] = []

    def __call__(self, value: Expr) -> Expr:
        variable = tirx.Var("value", type_of(value))
        self._values.append((variable, tirx.call_intrin(type_of(value), _HIDDEN, value)))
        return variable

    def around(self, body: Expr) -> Expr:
        """`body`, after the definitions of all the names."""
        for variable, value in reversed(self._values):
            body = tirx.Let(variable, value, body)
        return body


def let(value: Expr, body: Callable[[Expr], Expr]) -> Expr:
    """`body` of a name for `value`. As with `Names`, the result may stand in only one place."""
    name = Names()
    return name.around(body(name(value)))


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Coefficients begin with the lowest power."""
    total = tirx.const(float(coefficients[-1]), type_of(x))
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + tirx.const(float(coefficient), type_of(x))
    return total


def whole_power_of_two(shoved: Expr) -> Expr:
    """2^n from n + SHOVE, for n up to 127. It is 0 for n = -127."""
    return tirx.reinterpret("float32", unsigned(shoved) << tirx.const(23, "uint32"))


def saturate(x: Expr, dtype: str) -> Expr:
    """From a signed integer to a narrower one. It halves the width at a time, as NEON does."""
    if np.dtype(type_of(x)).itemsize > 2 * np.dtype(dtype).itemsize:
        x = saturate(x, f"int{16 * np.dtype(dtype).itemsize}")
    limits = np.iinfo(dtype)
    low, high = (tirx.const(int(limit), type_of(x)) for limit in (limits.min, limits.max))
    return te.min(te.max(x, low), high).astype(dtype)


def unsigned(x: Expr) -> Expr:
    """The 32 bits of x, for arithmetic that may wrap around, as LLVM's signed kind may not."""
    return tirx.reinterpret("uint32", x)


def signed(x: Expr) -> Expr:
    """The way back. TVM assumes that `astype` keeps a value, and would drop a later clamp."""
    return tirx.reinterpret("int32", x)


def shift_right(x: Expr, places: Expr) -> Expr:
    """The mask changes no valid shift. Without it TVM misjudges the range, and drops clamps."""
    mask = tirx.const(8 * np.dtype(type_of(x)).itemsize - 1, type_of(x))
    return x >> (places.astype(type_of(x)) & mask)


def saturating_add(x: Expr, y: Expr) -> Expr:
    return _llvm("sadd.sat", x, y)


def rounded(x: Expr) -> Expr:
    """Keeps a float product from being fused with the addition that follows it."""
    return _llvm("arithmetic.fence", x)


def add_rounding_to_odd(x: Expr, y: Expr) -> Expr:
    """An inexact sum gets an odd last bit, so that a later narrowing cannot take it for a tie."""
    real = type_of(x)
    bits = real.replace("float", "uint")
    total = rounded(x + y)
    y_part = rounded(total - x)
    error = rounded(x - rounded(total - y_part)) + rounded(y - y_part)  # NaN unless all are finite
    total_bits, error_bits = (tirx.reinterpret(bits, value) for value in (total, error))
    overshot = (total_bits ^ error_bits) >> tirx.const(8 * np.dtype(real).itemsize - 1, bits)
    odd = tirx.reinterpret(real, (total_bits - overshot) | tirx.const(1, bits))
    return tirx.Select(te.abs(error) > tirx.const(0, real), odd, total)


def maximum(x: Expr, y: Expr) -> Expr:
    """Of floats. NaN passes through."""
    return _llvm("maximum", x, y)


def minimum(x: Expr, y: Expr) -> Expr:
    return _llvm("minimum", x, y)


def between(x: Expr, low: Expr, high: Expr) -> Expr:
    """Clamps. NaN passes through."""
    low, high = low.astype(type_of(x)), high.astype(type_of(x))
    if "float" in type_of(x):
        return minimum(maximum(x, low), high)
    return te.min(te.max(x, low), high)


def with_sign_of(x: Expr, magnitude: Expr) -> Expr:
    return _llvm("copysign", magnitude, x)


def square_root(x: Expr) -> Expr:
    return _llvm("sqrt", x)


def truncate(x: Expr) -> Expr:
    """float32 to int32, towards 0. Like the roundings below, it saturates, and NaN gives 0."""
    return tirx.call_llvm_pure_intrin("int32", "llvm.fptosi.sat", x)


def _llvm(name: str, *operands: Expr) -> Expr:
    return tirx.call_llvm_pure_intrin(type_of(operands[0]), f"llvm.{name}", *operands)


class Arithmetic:
    """Definitions for any CPU, where a subclass has a single instruction that LLVM would miss.

    The fixed-point ones take int16 or int32.
    """

    def fma(self, x: Expr, y: Expr, addend: Expr) -> Expr:
        """Rounds once."""
        return _llvm("fma", x, y, addend)

    def round_to_even(self, x: Expr) -> Expr:
        return truncate(_llvm("roundeven", x))

    def round_small(self, x: Expr) -> Expr:
        """As `round_to_even` of a variable, but it may saturate as early as 2^21."""
        shove, limit = np.float32(1.5 * 2**23), real(2**21)
        shoved = signed(between(x, -limit, limit) + real(float(shove))) - int(shove.view(np.int32))
        return tirx.Select(te.abs(x) <= tirx.infinity("float32"), shoved, 0)

    def round_away(self, x: Expr) -> Expr:
        """To nearest, with ties away from 0."""
        return truncate(_llvm("round", x))

    def doubling_high_multiply(self, x: Expr, multiplier: Expr) -> Expr:
        """floor(x * multiplier / 2^(bits - 1)), for a multiplier of at least 0."""
        return self._high_multiply(x, multiplier, rounding=0)

    def rounding_high_multiply(self, x: Expr, multiplier: Expr) -> Expr:
        """The same, rounded to nearest with ties up."""
        return self._high_multiply(x, multiplier, rounding=1)

    def rounding_shift(self, x: Expr, exponent: Expr) -> Expr:
        """x * 2^exponent, for an exponent from 1 - bits to 0, rounded with ties up."""
        zero, one = (tirx.const(n, type_of(x)) for n in (0, 1))
        places = zero - exponent
        last_bit_out = shift_right(x, te.max(places - one, zero)) & te.min(places, one)
        return shift_right(x, places) + last_bit_out

    def saturating_shift(self, x: Expr, exponent: Expr) -> Expr:
        """x * 2^exponent, for an exponent from 0 to bits - 1."""
        return _llvm("sshl.sat", x, exponent)

    def to_bytes(self, x: Expr, low: Expr, high: Expr, addend: Expr) -> Expr:
        """Clamps an int32, and adds. The sum must fit a byte of either signedness."""
        return between(saturate(x, "int16"), low, high).astype("int8") + addend.astype("int8")

    def _high_multiply(self, x: Expr, multiplier: Expr, rounding: int) -> Expr:
        bits = 8 * np.dtype(type_of(x)).itemsize
        double = f"int{2 * bits}"
        half, places = tirx.const(rounding << bits - 2, double), tirx.const(bits - 1, double)
        return ((x.astype(double) * multiplier.astype(double) + half) >> places).astype(type_of(x))
