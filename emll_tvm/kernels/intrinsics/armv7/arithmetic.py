"""`compute.arithmetic` on ARMv7, which lacks some instructions that LLVM would ask libm for."""

from tvm import te, tirx
from tvm.ir import Expr

from emll_tvm.kernels.compute.arithmetic import (
    Arithmetic,
    add_rounding_to_odd,
    rounded,
    truncate,
    type_of,
)

_WHOLE = 2.0**23  # from here on, every float32 is a whole number


class Armv7Arithmetic(Arithmetic):
    def __init__(self, has_vfpv4: bool) -> None:
        self._has_vfpv4 = has_vfpv4

    def fma(self, x: Expr, y: Expr, addend: Expr) -> Expr:
        """Without the instruction, through float64, in which the product is exact."""
        if self._has_vfpv4:
            return super().fma(x, y, addend)
        product = rounded(x.astype("float64") * y.astype("float64"))
        return add_rounding_to_odd(product, addend.astype("float64")).astype("float32")

    def round_to_even(self, x: Expr) -> Expr:
        """Adding 2^23 pushes the fraction out, and the addition rounds to even."""
        shove = tirx.Select(x < _real(0), _real(-_WHOLE), _real(_WHOLE))
        return truncate(
            tirx.Select(te.abs(x) < _real(_WHOLE), rounded(rounded(x) + shove) - shove, x)
        )

    def round_away(self, x: Expr) -> Expr:
        """The float just below a half carries exactly the values that should round up."""
        almost_half = 0.5 - 2.0**-25
        return truncate(
            rounded(x) + tirx.Select(x < _real(0), _real(-almost_half), _real(almost_half))
        )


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


def _real(value: float) -> Expr:
    return tirx.const(value, "float32")


def _instruction(name: str, *operands: Expr) -> Expr:
    return tirx.call_llvm_pure_intrin(type_of(operands[0]), f"llvm.arm.neon.{name}", *operands)
