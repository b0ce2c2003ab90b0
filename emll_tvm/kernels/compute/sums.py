"""Sums along one axis of an 8-bit matrix."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add

from tvm import te
from tvm.ir import Expr

from emll_tvm.kernels.compute.arithmetic import axis_of, type_of


def row_sums(runs: te.Tensor, start: Callable[[Expr], Expr]) -> te.Tensor:
    """[row, run, element] to int32 [row]. For speed, a run is summed in 16 bits."""
    run, element = axis_of(runs.shape[1], "run"), axis_of(runs.shape[2], "element")
    halves = te.compute(
        runs.shape[:2], lambda *at: te.sum(_in_16_bits(runs(*at, element)), element), "halves"
    )
    return te.compute(runs.shape[:1], lambda n: _sum(halves(n, run), run, start(n)), "sums")


def column_sums(matrix: te.Tensor, initial: Expr) -> te.Tensor:
    """[row, chunk, lane] to int32 [chunk, lane]."""
    row = axis_of(matrix.shape[0], "row")
    return te.compute(matrix.shape[1:], lambda *at: _sum(matrix(row, *at), row, initial), "sums")


def grouped_column_sums(members: Sequence[te.Tensor], started: te.Tensor) -> te.Tensor:
    """Adds each [group, chunk, lane] to `started`. For speed, a group is summed in 16 bits."""
    group = axis_of(members[0].shape[0], "group")

    def total(*at: Expr) -> Expr:
        terms = [_in_16_bits(member(group, *at)) for member in members]
        return _sum(reduce(add, terms), group, started(*at))

    return te.compute(started.shape, lambda chunk, lane: total(chunk, lane), "sums")


def _in_16_bits(byte: Expr) -> Expr:
    return byte.astype(type_of(byte).replace("8", "16"))


def _sum(value: Expr, axis: Expr, initial: Expr) -> Expr:
    total = te.comm_reducer(lambda x, y: x + y, lambda _: initial.astype("int32"))
    return total(value.astype("int32"), axis=axis)
