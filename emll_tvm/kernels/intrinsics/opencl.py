"""The intrinsic that adds one step of K to a work item's tile, and OpenCL's own roundings."""

from functools import partial

from tvm import tirx
from tvm.ir import Expr
from tvm.script.ir_builder import tirx as T

from emll_tvm.kernels.compute.arithmetic import Arithmetic, type_of, wide
from emll_tvm.kernels.compute.gemm import RESULT_AXES, product_in
from emll_tvm.kernels.intrinsics.registry import Tile, register
from emll_tvm.spec.gpu_plans import QUAD, STEP, GpuPlan

A_AXES, B_AXES = ("strip", "row", "step", "depth"), ("panel", "step", "column", "depth")


class OpenClArithmetic(Arithmetic):
    def round_to_even(self, x: Expr) -> Expr:
        return tirx.call_pure_extern("int32", "convert_int_sat_rte", x)

    def round_away(self, x: Expr) -> Expr:
        whole = tirx.call_pure_extern("float32", "round", x)
        return tirx.call_pure_extern("int32", "convert_int_sat", whole)


def register_step(plan: GpuPlan) -> str:
    rows, columns, zero = plan.rows, plan.columns, wide(0)

    def implement(sums: tirx.Buffer, a: tirx.Buffer, b: tirx.Buffer) -> None:
        vector = f"int8x{QUAD * STEP}"
        left = [T.Bind(a.vload([wide(n), zero, zero], vector)) for n in range(0, rows, QUAD)]
        right = [T.Bind(b.vload([wide(n), zero], vector)) for n in range(0, columns, QUAD)]
        terms = (_dot_products if plan.dot else _multiplies)(left, right)
        for row, term in enumerate(terms):
            at = [wide(row), zero, tirx.Ramp(zero, wide(1), columns)]
            old, added = (tirx.reinterpret(f"uint32x{columns}", x) for x in (sums[tuple(at)], term))
            T.buffer_store(sums, tirx.reinterpret(type_of(term), old + added), at)  # it may wrap

    extents, term = {"row": rows, "column": columns, "depth": STEP}, product_in("int32")
    output = Tile("int32", RESULT_AXES, "local")
    inputs = [Tile("int8", A_AXES), Tile("int8", B_AXES)]
    return register("emll_cl_step", extents, output, inputs, term, implement, has_start=True)


def _dot_products(left: list[Expr], right: list[Expr]) -> list[Expr]:
    rows, columns = ([_vector("char", line) for line in _lines(quads)] for quads in (left, right))
    dot = partial(tirx.call_pure_extern, "int32", "arm_dot")
    return [_vector("int", [dot(row, column) for column in columns]) for row in rows]


def _multiplies(left: list[Expr], right: list[Expr]) -> list[Expr]:
    """A value of a times the same value of K in every column."""
    weights = [
        _vector("int", [x.astype("int32") for x in values])
        for values in zip(*_lines(right), strict=True)
    ]
    terms = []
    for row in _lines(left):
        inputs = (tirx.Broadcast(x.astype("int32"), QUAD * len(right)) for x in row)
        first, *rest = (w * x for w, x in zip(weights, inputs, strict=True))
        terms.append(sum(rest, first))
    return terms


def _lines(quads: list[Expr]) -> list[list[Expr]]:
    """The values of each row or column."""
    return [
        [tirx.Shuffle([quad], [line * STEP + within]) for within in range(STEP)]
        for quad in quads
        for line in range(QUAD)
    ]


def _vector(element: str, values: list[Expr]) -> Expr:
    """A literal, since TVM writes a shuffle of several lanes in CUDA's syntax."""
    dtype = f"{type_of(values[0])}x{len(values)}"
    return T.Bind(tirx.call_extern(dtype, f"({element}{len(values)})", *values))
