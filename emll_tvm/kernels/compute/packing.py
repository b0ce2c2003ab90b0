"""Changes of layout. schedules/readers.py describes the layouts that the product reads."""

from tvm import te, tirx
from tvm.ir import Expr

from emll_tvm.kernels.compute.arithmetic import wide


def permute(source: te.Tensor, axes: tuple[int, ...]) -> te.Tensor:
    """The result's axis n is the source's axis axes[n]."""

    def element(*at: Expr) -> Expr:
        return source[tuple(at[axes.index(axis)] for axis in range(len(axes)))]

    return te.compute([source.shape[axis] for axis in axes], element, "moved")


def zeros(shape: tuple[Expr, ...], dtype: str) -> te.Tensor:
    return te.compute(shape, lambda *_: tirx.const(0, dtype), "zeros")


def group_rows(
    a: te.Tensor, shape: tuple[Expr, ...], first_k: Expr, types: tuple[str, str]
) -> te.Tensor:
    """Part of a [m, k] as [row // group, chunk, step, row % group, depth].

    Values take on the signedness of types[0], which moves them by 128 if a's differs, and are then
    widened to types[1]. Beyond a's last row, that row is repeated: those results are not stored.
    """
    steps, group, depth = shape[2:]

    def element(outer: Expr, chunk: Expr, step: Expr, inner: Expr, within: Expr) -> Expr:
        row, k = outer * group + inner, first_k + (chunk * steps + step) * depth + within
        if int(group) > 1:
            row = te.min(row, a.shape[0] - wide(1))
        x = a(row, k)
        if str(a.dtype) != types[0]:
            x = (x.astype("uint8") ^ tirx.const(128, "uint8")).astype(types[0])
        return x.astype(types[1])

    return te.compute(shape, element, "grouped")
