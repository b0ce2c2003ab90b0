"""A tile's K loop for x86-64 hosts. These cores reorder well, so LLVM's order will do."""

from collections.abc import Callable

from tvm import DataType, tirx
from tvm.ir import Expr
from tvm.script.ir_builder import tirx as T

from emll_tvm.kernels.compute.arithmetic import type_of, wide
from emll_tvm.kernels.intrinsics.tile import TileLoop
from emll_tvm.spec.paths import KernelPath

_PAIRWISE_MULTIPLY = {32: "llvm.x86.avx2.pmadd.wd", 64: "llvm.x86.avx512.pmaddw.d.512"}


def multiply_tile(tile: TileLoop, sums: tirx.Buffer, a: tirx.Buffer, b: tirx.Buffer) -> None:
    _multiply_rows(tile, sums, lambda row, step: (a, [wide(row), step, wide(0), wide(0)]), b)


def multiply_pointed_tile(tile: TileLoop, sums: tirx.Buffer, *operands: tirx.Buffer) -> None:
    """The operands are each row of a, and then b."""
    _multiply_rows(tile, sums, lambda row, step: (operands[row], [step, wide(0)]), operands[-1])


def _multiply_rows(
    tile: TileLoop,
    sums: tirx.Buffer,
    find_a: Callable[[int, Expr], tuple[tirx.Buffer, list[Expr]]],
    b: tirx.Buffer,
) -> None:
    path, settings, rows, steps = tile.path, tile.settings, tile.rows, wide(tile.steps)
    lanes, zero = path.vector_bytes // 4, wide(0)
    operand_vector = f"{path.a_type}x{lanes * path.depth}"

    def weights(step: Expr, column: int) -> Expr:
        stored = b.vload([step, wide(column), zero], f"{path.product.weights}x{lanes * path.depth}")
        return T.Bind(stored if path.depth == 4 else stored.astype(operand_vector))

    def repeated(step: Expr, row: int) -> Expr:
        a, at = find_a(row, step)
        if path.depth == 1:
            return T.Bind(tirx.Broadcast(a[tuple(at)], lanes))
        word = tirx.reinterpret("int32", a.vload(at, f"{path.a_type}x{path.depth}"))
        return T.Bind(tirx.reinterpret(operand_vector, tirx.Broadcast(word, lanes)))

    def emit(step: Expr) -> None:
        vectors = {column: weights(step, column) for column in range(0, path.columns, lanes)}
        for row in range(rows):
            x = repeated(step, row)
            for column, y in vectors.items():
                at = [wide(row), zero, tirx.Ramp(wide(column), wide(1), lanes)]
                T.buffer_store(sums, _multiply_add(path, sums[tuple(at)], x, y), at)

    unroll = wide(settings.unroll)
    with T.serial(zero, steps // unroll) as outer:
        for inner in range(settings.unroll):
            emit(outer * unroll + wide(inner))
    with T.serial(zero, steps % unroll) as rest:
        emit(steps // unroll * unroll + rest)


def multiply_direct(tile: TileLoop, sums: tirx.Buffer, a: tirx.Buffer, b: tirx.Buffer) -> None:
    path, _, rows, k, *_ = tile
    sum_type, lanes, zero = path.product.sums, path.vector_bytes // 4, wide(0)
    length = 2 * lanes if sum_type == "int32" else lanes
    cells = [(wide(row), wide(column)) for row in range(rows) for column in range(path.columns)]
    partial = T.alloc_buffer((wide(rows), wide(path.columns)), f"{sum_type}x{lanes}")

    def vector(matrix: tirx.Buffer, line: Expr, step: Expr) -> Expr:
        stored = matrix.vload([line, step * wide(length)], f"{matrix.ty.dtype}x{length}")
        return stored.astype(f"{path.a_type}x{length}")

    for at in cells:
        T.buffer_store(partial, tirx.Broadcast(tirx.const(0, sum_type), lanes), list(at))
    with T.serial(zero, k // wide(length)) as step:
        for row, column in cells:
            x, y = vector(a, row, step), vector(b, column, step)
            T.buffer_store(partial, _multiply_add(path, partial[row, column], x, y), [row, column])
    for row, column in cells:
        total = sums[row, zero, column] + _add_lanes(partial[row, column], lanes)
        T.buffer_store(sums, total, [row, zero, column])
    with T.serial(zero, k % wide(length)) as rest:
        along = k // wide(length) * wide(length) + rest
        for row, column in cells:
            product = a[row, along].astype(sum_type) * b[column, along].astype(sum_type)
            T.buffer_store(sums, sums[row, zero, column] + product, [row, zero, column])


def _multiply_add(path: KernelPath, total: Expr, x: Expr, y: Expr) -> Expr:
    vector = f"{path.product.sums}x{path.vector_bytes // 4}"
    if path.depth == 4:
        unsigned, signed = (x, y) if path.a_type == "uint8" else (y, x)
        return _dot_product(total, unsigned, signed)
    if path.product.sums == "int32":
        return total + multiply_pairs(x, y)
    return tirx.call_llvm_pure_intrin(vector, "llvm.fmuladd", x, y, total)


def _dot_product(total: Expr, unsigned: Expr, signed: Expr) -> Expr:
    """VNNI adds four products of bytes to each lane, and wraps around."""
    instruction = f"llvm.x86.avx512.vpdpbusd.{8 * DataType(type_of(signed)).lanes}"
    return tirx.call_llvm_pure_intrin(type_of(total), instruction, total, unsigned, signed)


def multiply_pairs(x: Expr, y: Expr) -> Expr:
    """Adds the products of neighbouring 16-bit lanes, in 32 bits."""
    lanes = DataType(type_of(x)).lanes
    return tirx.call_llvm_pure_intrin(f"int32x{lanes // 2}", _PAIRWISE_MULTIPLY[2 * lanes], x, y)


def multiply_small_bytes(x: Expr, small: Expr) -> Expr:
    """The same for 32 signed bytes, in 16 bits. The instruction takes one operand as unsigned, so
    the signs of x move to the other, which must not hold -128."""
    bytes_, named = type_of(x), T.Bind(x)
    magnitudes, signed = (
        tirx.call_llvm_pure_intrin(bytes_, "llvm.x86.avx2.psign.b", y, named)
        for y in (named, small)
    )
    return tirx.call_llvm_pure_intrin("int16x16", "llvm.x86.avx2.pmadd.ub.sw", magnitudes, signed)


def _add_lanes(vector: Expr, lanes: int) -> Expr:
    while lanes := lanes // 2:
        whole = T.Bind(vector)
        low, high = (tirx.Shuffle([whole], list(range(n, n + lanes))) for n in (0, lanes))
        vector = low + high
    return vector
