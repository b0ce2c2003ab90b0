"""The terms that turn a product of raw 8-bit values into one with zero points subtracted.

sum (a - za)(b - zb) = sum ab - za * column_sum(b) - zb * (row_sum(a) - K * za)
"""

from tvm import te
from tvm.ir import Expr

from emll_tvm.compute.arithmetic import wide


def row_sums(matrix: te.Tensor, initial: Expr) -> te.Tensor:
    """[row, column] to int32 [row]."""
    column = te.reduce_axis((wide(0), matrix.shape[1]), "column")
    return te.compute(
        matrix.shape[:1], lambda row: _sum(matrix(row, column), column, initial), "sums"
    )


def column_sums(matrix: te.Tensor, initial: Expr) -> te.Tensor:
    """[row, chunk, lane] to int32 [chunk, lane]."""
    row = te.reduce_axis((wide(0), matrix.shape[0]), "row")
    return te.compute(matrix.shape[1:], lambda *at: _sum(matrix(row, *at), row, initial), "sums")


def subtract_outer_product(base: te.Tensor, per_column: te.Tensor, per_row: te.Tensor) -> te.Tensor:
    """base[column] - per_column[column] * per_row[row], which takes off either term above."""

    def element(row: Expr, chunk: Expr, lane: Expr) -> Expr:
        return base[chunk, lane] - per_column[chunk, lane] * per_row[row]

    return te.compute((per_row.shape[0], *base.shape), element, "start")


def _sum(value: Expr, axis: Expr, initial: Expr) -> Expr:
    total = te.comm_reducer(lambda x, y: x + y, lambda _: initial.astype("int32"))
    return total(value.astype("int32"), axis=axis)
