"""A tile's K loop for x86-64 hosts. These cores reorder well, so LLVM's order will do."""

from tvm import tirx
from tvm.ir import Expr
from tvm.script.ir_builder import tirx as T

from emll_tvm.compute.arithmetic import wide
from emll_tvm.intrinsics.paths import Path
from emll_tvm.intrinsics.tuning import Tuning

_PAIRWISE_MULTIPLY = {32: "llvm.x86.avx2.pmadd.wd", 64: "llvm.x86.avx512.pmaddw.d.512"}


def multiply_tile(
    path: Path,
    tuning: Tuning,
    rows: int,
    steps: Expr,
    a: tirx.Buffer,
    b: tirx.Buffer,
    sums: tirx.Buffer,
) -> None:
    lanes, zero = path.vector_bytes // 4, wide(0)
    sum_vector, operand_vector = (
        f"{path.product.sums}x{lanes}",
        f"{path.a_type}x{lanes * path.depth}",
    )

    def weights(step: Expr, column: int) -> Expr:
        stored = b.vload([step, wide(column), zero], f"{path.product.weights}x{lanes * path.depth}")
        return T.Bind(stored.astype(operand_vector))

    def repeated(step: Expr, row: int) -> Expr:
        at = [wide(row), step, zero, zero]
        if path.depth == 1:
            return T.Bind(tirx.Broadcast(a[tuple(at)], lanes))
        pair = tirx.reinterpret("int32", a.vload(at, "int16x2"))
        return T.Bind(tirx.reinterpret(operand_vector, tirx.Broadcast(pair, lanes)))

    def multiply_add(total: Expr, x: Expr, y: Expr) -> Expr:
        if path.depth == 1:
            return tirx.call_llvm_pure_intrin(sum_vector, "llvm.fmuladd", x, y, total)
        name = _PAIRWISE_MULTIPLY[path.vector_bytes]
        return total + tirx.call_llvm_pure_intrin(sum_vector, name, x, y)

    def emit(step: Expr) -> None:
        vectors = {column: weights(step, column) for column in range(0, path.columns, lanes)}
        for row in range(rows):
            x = repeated(step, row)
            for column, y in vectors.items():
                at = [wide(row), zero, tirx.Ramp(wide(column), wide(1), lanes)]
                T.buffer_store(sums, multiply_add(sums[tuple(at)], x, y), at)

    unroll = wide(tuning.unroll)
    with T.serial(zero, steps // unroll) as outer:
        for inner in range(tuning.unroll):
            emit(outer * unroll + wide(inner))
    with T.serial(zero, steps % unroll) as rest:
        emit(steps // unroll * unroll + rest)
