"""Kernels for the start and the end of a GEMM block, where the GEMM kernel does not do the work."""

from tvm.ir import Expr

from emll_tvm.kernels.compute import output_stages
from emll_tvm.kernels.compute.arithmetic import wide
from emll_tvm.kernels.schedules.columns import Span, spans
from emll_tvm.kernels.schedules.function import CFunction


def requantize(f: CFunction, rounding: str, dtype: str) -> None:
    """emll_requantize_kernel."""
    sums, sums_stride = f.pointer("sums", "int32"), f.integer("sums_stride")
    c, c_stride = f.pointer("c", dtype, written=True), f.integer("c_stride")
    rows, columns = f.integer("rows"), f.integer("columns")
    limits = f.pointer("limits", "int32")
    factors = f.pointer("multipliers", "int32"), f.pointer("shifts", "int32")
    step = f.integer("channel_step")
    bias, bias_step = f.pointer("bias", "int32"), f.integer("bias_step")
    scale = getattr(output_stages, f"scale_{rounding}")

    def part(span: Span) -> None:
        total, added = span.matrix(sums, sums_stride), span.matrix(bias, 0, bias_step)
        multiplier, shift = (span.matrix(pointer, 0, step) for pointer in factors)
        low, high, zero_point, offset = map(span.vector(limits, 4), map(wide, range(4)))

        def element(*at: Expr) -> Expr:
            x = output_stages.wrapping_add(total(*at), added(*at))
            scaled = scale(span.ops, x, multiplier(*at), shift(*at), offset)
            return output_stages.narrow(scaled, low, high, zero_point, dtype)

        span.store((element, c, c_stride))

    for span in spans(f, rows, columns):
        part(span)


def blend(f: CFunction, sum_type: str, dtype: str) -> None:
    """emll_blend_kernel. `old` may be c itself."""
    integer = dtype == "int32"
    sums, sums_stride = f.pointer("sums", sum_type), f.integer("sums_stride")
    c, c_stride = f.pointer("c", dtype, written=True), f.integer("c_stride")
    rows, columns = f.integer("rows"), f.integer("columns")
    limits = f.pointer("limits", "int32" if integer else "float32")
    factors = f.pointer("factors", "uint32" if integer else "float32")
    old = f.pointer("old", dtype), f.integer("old_stride"), f.integer("old_step")
    bias, bias_step = f.pointer("bias", dtype), f.integer("bias_step")

    def part(span: Span) -> None:
        terms = span.matrix(sums, sums_stride), span.matrix(*old), span.matrix(bias, 0, bias_step)
        alpha_beta, bounds = span.vector(factors, 2), span.vector(limits, 2)

        def element(*at: Expr) -> Expr:
            blended = output_stages.blend([x(*at) for x in terms], alpha_beta(0), alpha_beta(1))
            return output_stages.clamp(blended, bounds(0), bounds(1)).astype(dtype)

        span.store((element, c, c_stride))

    for span in spans(f, rows, columns):
        part(span)


def subtract_outer_product(f: CFunction) -> None:
    """emll_outer_product_kernel, which takes either zero point's term off the start of the sums:

        sum (a - za)(b - zb) = sum ab - za * column_sum(b) - zb * (row_sum(a) - K * za)

    It is in uint32, because only the final sum need fit int32.
    """
    start, start_stride = f.pointer("start", "uint32", written=True), f.integer("start_stride")
    rows, columns = f.integer("rows"), f.integer("columns")
    base, base_step = f.pointer("base", "uint32"), f.integer("base_step")
    per_column, column_step = f.pointer("per_column", "uint32"), f.integer("column_step")
    per_row = f.pointer("per_row", "uint32")

    def part(span: Span) -> None:
        first, across = span.matrix(base, 0, base_step), span.matrix(per_column, 0, column_step)
        down = span.vector(per_row, rows)
        span.store((lambda *at: first(*at) - across(*at) * down(at[0]), start, start_stride))

    for span in spans(f, rows, columns):
        part(span)
