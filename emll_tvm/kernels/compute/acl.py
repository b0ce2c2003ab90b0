"""Arm Compute Library's AddMulAdd. Each definition gives the result, and then the sum if asked."""

from tvm.ir import Expr

from emll_tvm.kernels.compute import arithmetic
from emll_tvm.kernels.compute.arithmetic import Arithmetic, between, rounded, saturate, type_of


def add_mul_add(
    ops: Arithmetic, x1: Expr, x2: Expr, mul: Expr, add: Expr, low: Expr, high: Expr, keep_sum: bool
) -> tuple[Expr, ...]:
    total = x1 + x2
    out = between(ops.fma(total, mul, add), low, high)
    return (out, total) if keep_sum else (out,)


def add_mul_add_through_float32(
    ops: Arithmetic, x1: Expr, x2: Expr, mul: Expr, add: Expr, low: Expr, high: Expr, keep_sum: bool
) -> tuple[Expr, ...]:
    """The same bits, for a CPU that can convert float16 but not compute in it.

    Rounding a sum of two halves twice is harmless, and their product is exact in float32.
    """
    x1, x2, mul, add, low, high = (x.astype("float32") for x in (x1, x2, mul, add, low, high))
    total = rounded(x1 + x2).astype("float16")
    product = rounded(total.astype("float32") * mul)
    out = between(arithmetic.add_rounding_to_odd(product, add), low, high).astype("float16")
    return (out, total) if keep_sum else (out,)


def quantized_add_mul_add(
    ops: Arithmetic, low: Expr, high: Expr, keep_sum: bool, **given: Expr
) -> tuple[Expr, ...]:
    """`given` holds x1, x2, mul and add. They, out and sum each have a zero point and a factor,
    which is an input's scale, and the reciprocal of an output's."""

    def steps(name: str) -> Expr:
        return (given[name].astype("int16") - given[f"{name}_zero_point"]).astype("float32")

    def real(name: str) -> Expr:
        return rounded(steps(name) * given[f"{name}_factor"])

    def quantized(name: str, x: Expr) -> Expr:
        whole = saturate(ops.round_away(x * given[f"{name}_factor"]), "int16")
        moved = arithmetic.saturating_add(whole, given[f"{name}_zero_point"])
        return saturate(moved, type_of(given["x1"]))

    total = ops.fma(steps("x2"), given["x2_factor"], real("x1"))
    out = between(quantized("out", ops.fma(total, real("mul"), real("add"))), low, high)
    return (out, quantized("sum", total)) if keep_sum else (out,)
