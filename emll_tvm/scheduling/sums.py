"""Kernels that sum the rows or the columns of an 8-bit matrix."""

from tvm.ir import Expr

from emll_tvm.compute.sums import column_sums, row_sums
from emll_tvm.scheduling.columns import spans
from emll_tvm.scheduling.function import CFunction, Pointer, View


def sum_rows(f: CFunction, dtype: str) -> None:
    """emll_sum_kernel. Integer sums may be reordered, so LLVM vectorizes this loop itself."""
    source, stride, sums, rows, columns, initial = _parameters(f, dtype)
    matrix = f.tensor((rows, columns), View(source, (stride, 1)))
    schedule = f.part((row_sums(matrix, initial), View(sums, (1,))))
    schedule.decompose_reduction("sums", schedule.get_loops("sums")[1])


def sum_columns(f: CFunction, dtype: str) -> None:
    """emll_sum_kernel. It walks the matrix in memory's order; the sums stay in the cache."""
    source, stride, sums, rows, columns, initial = _parameters(f, dtype)
    for span in spans(f, rows, columns):
        result = column_sums(span.matrix(source, stride), initial)
        schedule = f.part((result, View(sums, (span.lanes, 1), span.first)))
        chunk, lane, row = schedule.get_loops("sums")
        schedule.reorder(row, chunk, lane)
        if span.vectorized:
            schedule.vectorize(lane)
        schedule.decompose_reduction("sums", row)


def _parameters(f: CFunction, dtype: str) -> tuple[Pointer, Expr, Pointer, Expr, Expr, Expr]:
    return (
        f.pointer("source", dtype),
        f.integer("source_stride"),
        f.pointer("sums", "int32", written=True),
        f.integer("rows"),
        f.integer("columns"),
        f.integer("initial"),
    )
