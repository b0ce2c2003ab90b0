"""`compute.arithmetic` on ARMv7, which lacks some instructions that LLVM would ask libm for."""

from tvm import te, tirx
from tvm.ir import Expr

from emll_tvm.kernels.compute import arithmetic
from emll_tvm.kernels.compute.arithmetic import Arithmetic, real, rounded, truncate, type_of

_WHOLE = 2.0**23  # from here on, every float32 is a whole number


class Armv7Arithmetic(Arithmetic):
    def __init__(self, has_vfpv4: bool) -> None:
        self._has_vfpv4 = has_vfpv4

    def fma(self, x: Expr, y: Expr, addend: Expr) -> Expr:
        """Without the instruction, through float64, in which the product is exact."""
        if self._has_vfpv4:
            return super().fma(x, y, addend)
        product = rounded(x.astype("float64") * y.astype("float64"))
        return arithmetic.add_rounding_to_odd(product, addend.astype("float64")).astype("float32")

    def round_to_even(self, x: Expr) -> Expr:
        """Adding 2^23 pushes the fraction out, and the addition rounds to even."""
        shove = tirx.Select(x < real(0), real(-_WHOLE), real(_WHOLE))
        whole = rounded(rounded(x) + shove) - shove
        return truncate(tirx.Select(te.abs(x) < real(_WHOLE), whole, x))

    def round_away(self, x: Expr) -> Expr:
        """The float just below a half carries exactly the values that should round up."""
        almost_half = 0.5 - 2.0**-25
        nudge = tirx.Select(x < real(0), real(-almost_half), real(almost_half))
        return truncate(rounded(x) + nudge)


class Armv7NeonArithmetic(Armv7Arithmetic):
    """For vectorized loops only."""

    def doubling_high_multiply(self, x: Expr, multiplier: Expr) -> Expr:
        return _instruction("vqdmulh", x, multiplier)

    def rounding_high_multiply(self, x: Expr, multiplier: Expr) -> Expr:
        return _instruction("vqrdmulh", x, multiplier)

    def rounding_shift(self, x: Expr, exponent: Expr) -> Expr:
        return _instruction("vrshifts", x, exponent)

    def saturating_shift(self, x: Expr, exponent: Expr) -> Expr:
        return _instruction("vqshifts", x, exponent)


def _instruction(name: str, *operands: Expr) -> Expr:
    return tirx.call_llvm_pure_intrin(type_of(operands[0]), f"llvm.arm.neon.{name}", *operands)
