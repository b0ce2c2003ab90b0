"""The NEON instruction for each operation of `compute.arithmetic`."""

from tvm import tirx
from tvm.ir import Expr

from emll_tvm.compute.arithmetic import Arithmetic


class NeonArithmetic(Arithmetic):
    """Vectorize these to exactly one register: LLVM cannot select them at any other width."""

    def doubling_high_multiply(self, x: Expr, multiplier: Expr) -> Expr:
        return _instruction("int32", "sqdmulh", x, multiplier)

    def rounding_high_multiply(self, x: Expr, multiplier: Expr) -> Expr:
        return _instruction("int32", "sqrdmulh", x, multiplier)

    def rounding_shift(self, x: Expr, exponent: Expr) -> Expr:
        return _instruction("int32", "srshl", x, exponent)

    def round_to_even(self, x: Expr) -> Expr:
        return _instruction("int32", "fcvtns", x)

    def clamp_float(self, x: Expr, low: Expr, high: Expr) -> Expr:
        dtype = str(x.ty.dtype)
        return _instruction(dtype, "fmin", _instruction(dtype, "fmax", x, low), high)


def _instruction(dtype: str, name: str, *operands: Expr) -> Expr:
    return tirx.call_llvm_pure_intrin(dtype, f"llvm.aarch64.neon.{name}", *operands)
