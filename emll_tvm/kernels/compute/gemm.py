"""The matrix product, over packed weights or over weights as they lie."""

from tvm import te
from tvm.ir import Expr

from emll_tvm.kernels.compute.arithmetic import wide


def multiply(a: te.Tensor, b: te.Tensor, start: te.Tensor) -> te.Tensor:
    """sums = start + a * b.

    K is cut into steps of `depth` values, the rows into strips, and the columns into panels:

        a            [strip, row // group, step, row % group, depth]
        b            [panel, step, column, depth]
        start, sums  [strip, row, panel, column]

    Because a sum continues from `start`, that one operand carries the bias, the zero points'
    terms, and the result of the previous block of K.
    """
    group, depth = a.shape[-2:]
    step = te.reduce_axis((wide(0), b.shape[1]), "step")
    within = te.reduce_axis((wide(0), depth), "depth")

    def element(strip: Expr, row: Expr, panel: Expr, column: Expr) -> Expr:
        total = te.comm_reducer(lambda x, y: x + y, lambda _: start[strip, row, panel, column])
        left = a[strip, row // group, step, row % group, within]
        right = b[panel, step, column, within]
        return total(left.astype(start.dtype) * right.astype(start.dtype), axis=[step, within])

    return te.compute(start.shape, element, "sums")


def multiply_twins(a: te.Tensor, b: te.Tensor, start: te.Tensor) -> te.Tensor:
    """`multiply` for one row a [step], and two runs of panels b [twin, panel, step, column].

    The twins take the place of the rows in `start` and in the sums.
    """
    step = te.reduce_axis((wide(0), a.shape[0]), "step")

    def element(strip: Expr, twin: Expr, panel: Expr, column: Expr) -> Expr:
        total = te.comm_reducer(lambda x, y: x + y, lambda _: start[strip, twin, panel, column])
        return total(a[step] * b[twin, panel, step, column], axis=step)

    return te.compute(start.shape, element, "sums")


def multiply_direct(a: te.Tensor, b: te.Tensor, dtype: str) -> te.Tensor:
    """sums = a * b, for a [strip, row, k] and b [panel, column, k]."""
    k = te.reduce_axis((wide(0), a.shape[-1]), "k")

    def element(strip: Expr, row: Expr, panel: Expr, column: Expr) -> Expr:
        return te.sum(a[strip, row, k].astype(dtype) * b[panel, column, k].astype(dtype), axis=k)

    return te.compute((*a.shape[:2], *b.shape[:2]), element, "sums")
