"""Kernels that pass over a block before or after the GEMM kernel, while it is in the cache."""

from collections.abc import Sequence
from dataclasses import dataclass

from tvm.ir import Expr

from emll_tvm.kernels.compute import epilogues
from emll_tvm.kernels.compute.arithmetic import wide
from emll_tvm.kernels.schedules.call import Call, CallSurroundings
from emll_tvm.kernels.schedules.columns import Span, spans
from emll_tvm.kernels.schedules.function import CFunction
from emll_tvm.spec.epilogues import Epilogue


def stage(f: CFunction, epilogue: Epilogue, sum_type: str, dtype: str) -> None:
    """c = epilogue(a). The operand d holds the old results, and may be c itself."""
    call = Call(f)

    def part(span: Span) -> None:
        sums = span.matrix(*call.matrix("a", sum_type))

        def element(*index: Expr) -> Expr:
            at = _InSpan(call, span.ops, dtype, span, index)
            return epilogues.apply(epilogue.steps, sums(*index), at)

        span.store((element, *call.matrix("c", dtype)))

    rows, columns = call.argument("rows"), call.argument("columns")
    # No vector instruction multiplies 64 bits.
    singly = [Span(f, rows, wide(0), columns, 1)]
    for span in singly if sum_type == "int64" else spans(f, rows, columns):
        part(span)


def add_wide(f: CFunction) -> None:
    """c = d + a, from int32 to int64. d may be c itself. `b_stride` is the step along a."""
    call = Call(f)

    def part(span: Span) -> None:
        terms = span.matrix(*call.matrix("a", "int32"), call.argument("b_stride"))
        totals = span.matrix(*call.matrix("d", "int64"), call.argument("d_step"))
        span.store(
            (lambda *at: totals(*at) + terms(*at).astype("int64"), *call.matrix("c", "int64"))
        )

    for span in spans(f, call.argument("rows"), call.argument("columns")):
        part(span)


@dataclass
class _InSpan(CallSurroundings):
    span: Span
    index: Sequence[Expr]

    def per_column(self, name: str, dtype: str) -> Expr:
        shape = self.span.chunks, self.span.lanes
        return self.call.per_column(name, dtype, shape, self.span.first)(*self.index[1:])

    def old_result(self) -> Expr:
        old = self.call.matrix("d", self.result_type)
        return self.span.matrix(*old, self.call.argument("d_step"))(*self.index)


def subtract_outer_product(f: CFunction) -> None:
    """c[i, j] = d[i, j] - a[i] * b[j], which takes either zero point's term off the sums:

        sum (a - za)(b - zb) = sum ab - za * column_sum(b) - zb * (row_sum(a) - K * za)

    It is in uint32, because only the final sum need fit int32. Any stride may be 0.
    """
    call = Call(f)
    rows = call.argument("rows")

    def part(span: Span) -> None:
        first = span.matrix(*call.matrix("d", "uint32"), call.argument("d_step"))
        across = span.matrix(call.operand("b", "uint32"), 0, call.argument("b_stride"))
        down = span.vector(rows, *call.matrix("a", "uint32"))
        c = call.matrix("c", "uint32")
        span.store((lambda *at: first(*at) - across(*at) * down(at[0]), *c))

    for span in spans(f, rows, call.argument("columns")):
        part(span)
