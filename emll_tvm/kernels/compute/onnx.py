"""ONNX's QuantizeLinear and DequantizeLinear."""

from tvm.ir import Expr

from emll_tvm.kernels.compute.arithmetic import Arithmetic, saturate, saturating_add


def quantize(
    ops: Arithmetic, x: Expr, scale: Expr, dtype: str, zero_point: Expr | None = None
) -> Expr:
    """It divides: a product with the reciprocal would round some values the other way."""
    steps = ops.round_to_even(x / scale)
    if zero_point is not None:
        steps = saturating_add(steps, zero_point.astype("int32"))
    return saturate(steps, dtype)


def dequantize(ops: Arithmetic, x: Expr, scale: Expr, zero_point: Expr | None = None) -> Expr:
    steps = x if zero_point is None else x.astype("int32") - zero_point.astype("int32")
    return steps.astype("float32") * scale
