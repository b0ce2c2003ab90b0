"""What becomes of the sums.

Every tensor here is indexed [..., chunk, lane], the two halves of a column index, so that one
definition serves a GEMM tile and a stand-alone kernel. Per-column parameters are [chunk, lane].
"""

from tvm import te, tirx
from tvm.ir import Expr

from emll_tvm.compute.arithmetic import Arithmetic, saturate, shift_right, wide


def unchanged(sums: te.Tensor) -> te.Tensor:
    return te.compute(sums.shape, lambda *at: sums(*at), "result")


def clamp(ops: Arithmetic, values: te.Tensor, limits: te.Tensor, dtype: str) -> te.Tensor:
    """Confines values to limits[0]..limits[1], and converts them to `dtype`."""

    def element(*at: Expr) -> Expr:
        x = values(*at)
        low, high = (limits[n].astype(values.dtype) for n in range(2))
        if "float" in dtype:
            return ops.clamp_float(x, low, high).astype(dtype)
        return te.min(te.max(x, low), high).astype(dtype)

    return te.compute(values.shape, element, "clamped")


def blend(sums: te.Tensor, old: te.Tensor, bias: te.Tensor, factors: te.Tensor) -> te.Tensor:
    """alpha * sums + beta * old + bias, in the type of factors = (alpha, beta).

    Integer factors are uint32, which LLVM lets wrap around.
    """

    def element(*at: Expr) -> Expr:
        new, kept, added = (x.astype(factors.dtype) for x in (sums(*at), old(*at), bias(*at[-2:])))
        total = factors[0] * new + (factors[1] * kept + added)
        return total.astype("int32") if str(factors.dtype) == "uint32" else total

    return te.compute(sums.shape, element, "blended")


def scale_down(
    ops: Arithmetic, sums: te.Tensor, multipliers: te.Tensor, shifts: te.Tensor
) -> te.Tensor:
    """`scale_single` in two instructions. It holds for negative shifts, which layers have."""

    def element(*at: Expr) -> Expr:
        high = ops.doubling_high_multiply(sums(*at), multipliers(*at[-2:]))
        return ops.rounding_shift(high, shifts(*at[-2:]))

    return te.compute(sums.shape, element, "scaled")


def scale_single(
    ops: Arithmetic, sums: te.Tensor, multipliers: te.Tensor, shifts: te.Tensor
) -> te.Tensor:
    """sums * multiplier * 2^(shift - 31), rounded once, with ties up."""

    def element(*at: Expr) -> Expr:
        product = sums(*at).astype("int64") * multipliers(*at[-2:]).astype("int64")
        halves = shift_right(product, 30 - shifts(*at[-2:]))
        return saturate((halves + wide(1)) >> wide(1), "int32")

    return te.compute(sums.shape, element, "scaled")


def scale_double(
    ops: Arithmetic, sums: te.Tensor, multipliers: te.Tensor, shifts: te.Tensor
) -> te.Tensor:
    """gemmlowp's two roundings: the product's with ties up, the shift's with ties away from 0."""

    def element(*at: Expr) -> Expr:
        left, right = te.max(shifts(*at[-2:]), 0), te.min(shifts(*at[-2:]), 0)
        high = ops.rounding_high_multiply(sums(*at) << left, multipliers(*at[-2:]))
        # One less, where both are negative, moves ties downwards. `high` is never the lowest int32.
        return ops.rounding_shift(high + ((high & right) >> 31), right)

    return te.compute(sums.shape, element, "scaled")


def scale_float(
    ops: Arithmetic, sums: te.Tensor, multipliers: te.Tensor, shifts: te.Tensor
) -> te.Tensor:
    """ONNX's rounding: a float32 product, ties to even. `multipliers` holds the floats' bits."""

    def element(*at: Expr) -> Expr:
        scale = tirx.reinterpret("float32", multipliers(*at[-2:]))
        return ops.round_to_even(sums(*at).astype("float32") * scale)

    return te.compute(sums.shape, element, "scaled")


def narrow(scaled: te.Tensor, limits: te.Tensor, dtype: str) -> te.Tensor:
    """Clamps to limits[0]..limits[1], then adds the zero point limits[2].

    With the zero point taken out of the bounds, adding it cannot overflow, and one kernel
    writes the right bits for a signed and an unsigned result.
    """

    def element(*at: Expr) -> Expr:
        x = saturate(scaled(*at), "int16") if dtype == "int8" else scaled(*at)
        low, high = (limits[n].astype(x.ty.dtype) for n in range(2))
        return te.min(te.max(x, low), high).astype(dtype) + limits[2].astype(dtype)

    return te.compute(scaled.shape, element, "narrowed")
