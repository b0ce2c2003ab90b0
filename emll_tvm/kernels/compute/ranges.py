"""The lowest and the highest of some values and 0."""

from tvm import te, tirx
from tvm.ir import Expr

from emll_tvm.kernels.compute.arithmetic import Arithmetic, maximum, minimum, type_of

Pair = tuple[Expr, Expr]


def every_value(ops: Arithmetic, x: Expr) -> Pair:
    return x, x


def finite_values(ops: Arithmetic, x: Expr) -> Pair:
    kept = tirx.Select(te.abs(x) < tirx.infinity(type_of(x)), x, tirx.const(0, type_of(x)))
    return kept, kept


def widen(first: Pair, second: Pair) -> Pair:
    lower, higher = (minimum, maximum) if "float" in type_of(first[0]) else (te.min, te.max)
    return lower(first[0], second[0]), higher(first[1], second[1])
