"""The matrix product. One definition serves every way in which its operands can lie in memory."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from tvm import te, tirx
from tvm.ir import Expr

from emll_tvm.kernels.compute.arithmetic import Extent, axis_of, type_of, wide

# The axes of the sums. Rows are cut into strips, and columns into panels.
RESULT_AXES = ("strip", "row", "panel", "column")
# Axes of operands that follow from those. See `with_derived`.
DERIVED_AXES = ("group", "member", "byte_column")

Index: TypeAlias = Mapping[str, Expr]  # a position on each axis, by name
# From an index, and an element of each operand, to what is added to a sum.
Term: TypeAlias = Callable[..., Expr]


def product_in(sum_type: str) -> Term:
    return lambda _, a, b: a.astype(sum_type) * b.astype(sum_type)


def multiply(
    extents: Mapping[str, Extent],
    operands: Sequence[tuple[te.Tensor, Sequence[str]]],
    term: Term,
    start: te.Tensor | None = None,
) -> te.Tensor:
    """sums = start + the terms, added over every axis that the result does not have.

    Each operand comes with the names of its axes. `start` carries the bias, the zero points' terms,
    and the sums of the previous block of K.
    """
    kept = (*RESULT_AXES, *DERIVED_AXES)
    summed = {name: axis_of(extent, name) for name, extent in extents.items() if name not in kept}

    def element(strip: Expr, row: Expr, panel: Expr, column: Expr) -> Expr:
        index = dict(zip(RESULT_AXES, (strip, row, panel, column), strict=True))
        index = with_derived(index | {name: axis.var for name, axis in summed.items()}, extents)
        value = term(index, *(x(*(index[name] for name in axes)) for x, axes in operands))
        first = tirx.const(0, type_of(value)) if start is None else start(strip, row, panel, column)
        return te.comm_reducer(lambda x, y: x + y, lambda _: first)(value, list(summed.values()))

    return te.compute([wide(extents[name]) for name in RESULT_AXES], element, "sums")


def with_derived(index: Index, extents: Mapping[str, Extent]) -> dict[str, Expr]:
    """Where one instruction takes several rows, a row is a `member` of a `group`. Where a byte
    holds the weights of two columns, both are in the same `byte_column`."""
    found = dict(index)
    if "byte_column" in extents:
        found["byte_column"] = index["column"] % wide(extents["byte_column"])
    if "group" not in extents:
        return found
    row, size = index["row"], wide(extents["member"])
    if extents["group"] == 1:
        return found | {"group": wide(0), "member": row}
    return found | {"group": row // size, "member": row % size}
