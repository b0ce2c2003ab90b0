"""Kernels that sum the rows or the columns of an 8-bit matrix."""

from collections.abc import Callable, Sequence

from tvm import te
from tvm.ir import Expr

from emll_tvm.kernels.compute.arithmetic import Extent
from emll_tvm.kernels.compute.sums import column_sums, grouped_column_sums, row_sums
from emll_tvm.kernels.schedules.call import Call
from emll_tvm.kernels.schedules.columns import Span, spans
from emll_tvm.kernels.schedules.function import CFunction, Pointer, Strided
from emll_tvm.kernels.schedules.prefetch import prefetch

RUN = 256  # the most bytes whose sum fits 16 bits
GROUP = 16  # rows for each load and store of the sums
LANES = 64  # a cache line of each row
PREFETCH = 128  # a core's own prefetcher does not follow that many rows


def sum_rows(f: CFunction, dtype: str) -> None:
    """Integer sums may be reordered, so LLVM vectorizes this loop itself."""
    source, stride, sums, rows, columns, initial = _parameters(f, dtype)
    runs, totals = columns // RUN, Strided(sums, (1,))

    def add(first: Extent, shape: Sequence[Extent], start: Callable[[Expr], Expr]) -> None:
        matrix = f.tensor(shape, Strided(source, (stride, RUN, 1), first))
        schedule = f.part((row_sums(matrix, start), totals))
        run = schedule.get_loops("sums")[1]
        schedule.compute_at("halves", run, preserve_unit_loops=True)
        schedule.decompose_reduction("halves", schedule.get_loops("halves")[-1])
        schedule.decompose_reduction("sums", run)

    add(0, (rows, runs, RUN), lambda _: initial)
    add(runs * RUN, (rows, 1, columns % RUN), f.tensor((rows,), totals))


def sum_columns(f: CFunction, dtype: str) -> None:
    """It walks the matrix in memory's order; the sums stay in the cache."""
    source, stride, sums, rows, columns, initial = _parameters(f, dtype)
    groups, odd = rows // GROUP, rows % GROUP
    for span in spans(f, odd, columns):
        _accumulate(span, column_sums(span.matrix(source, stride), initial), sums)
    for span in spans(f, groups, columns, LANES, PREFETCH):
        members = [span.matrix(source + (odd + n) * stride, GROUP * stride) for n in range(GROUP)]
        started = f.tensor((span.chunks, span.lanes), Strided(sums, (span.lanes, 1), span.first))
        _accumulate(span, grouped_column_sums(members, started), sums)


def _accumulate(span: Span, result: te.Tensor, sums: Pointer) -> None:
    schedule = span.f.part((result, Strided(sums, (span.lanes, 1), span.first)))
    chunk, lane, row = schedule.get_loops("sums")
    schedule.reorder(row, chunk, lane)
    if span.vectorized:
        schedule.vectorize(lane)
    schedule.decompose_reduction("sums", row)
    prefetch(schedule, chunk, span.prefetch)


def _parameters(f: CFunction, dtype: str) -> tuple[Pointer, Expr, Pointer, Expr, Expr, Expr]:
    call = Call(f)
    rows, columns, initial = (call.argument(name) for name in ("rows", "columns", "initial"))
    return *call.matrix("a", dtype), call.operand("c", "int32"), rows, columns, initial
