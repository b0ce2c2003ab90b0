"""The scalar operations that definitions are written in, beyond te's own."""

import numpy as np
from tvm import te, tirx
from tvm.ir import Expr


def wide(value: int | Expr) -> Expr:
    """Extents and strides are int64; with TVM's default, offsets would wrap at 2 GiB."""
    return tirx.const(value, "int64") if isinstance(value, int) else value


def saturate(x: Expr, dtype: str) -> Expr:
    limits, source = np.iinfo(dtype), str(x.ty.dtype)
    low, high = tirx.const(int(limits.min), source), tirx.const(int(limits.max), source)
    return te.max(te.min(x, high), low).astype(dtype)


def shift_right(x: Expr, places: Expr) -> Expr:
    """The mask changes no valid shift. Without it TVM misjudges the range, and drops clamps."""
    dtype = str(x.ty.dtype)
    return x >> (places.astype(dtype) & tirx.const(8 * np.dtype(dtype).itemsize - 1, dtype))


class Arithmetic:
    """Exact definitions that any CPU can run. A subclass names the instruction for each."""

    def doubling_high_multiply(self, x: Expr, multiplier: Expr) -> Expr:
        """floor(x * multiplier / 2^31) on int32, for a multiplier of at least 0."""
        return ((x.astype("int64") * multiplier.astype("int64")) >> wide(31)).astype("int32")

    def rounding_high_multiply(self, x: Expr, multiplier: Expr) -> Expr:
        """The same, rounded to nearest with ties up."""
        product = x.astype("int64") * multiplier.astype("int64")
        return ((product + wide(1 << 30)) >> wide(31)).astype("int32")

    def rounding_shift(self, x: Expr, exponent: Expr) -> Expr:
        """x * 2^exponent on int32, for an exponent of -31 to 0, rounded with ties up."""
        places = -exponent
        last_bit_out = shift_right(x, te.max(places - 1, 0)) & te.min(places, 1)
        return shift_right(x, places) + last_bit_out

    def round_to_even(self, x: Expr) -> Expr:
        """float32 to int32, ties to even. It saturates, and NaN gives 0."""
        return self._to_int32(tirx.call_llvm_pure_intrin("float32", "llvm.roundeven", x))

    def clamp_float(self, x: Expr, low: Expr, high: Expr) -> Expr:
        """NaN passes through."""
        raised = tirx.Select(x < low, low, x)
        return tirx.Select(raised > high, high, raised)

    def _to_int32(self, x: Expr) -> Expr:
        return tirx.call_llvm_pure_intrin("int32", "llvm.fptosi.sat", x)
