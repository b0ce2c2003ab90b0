"""The intrinsics that add a strip of a times some columns of b to a tile of sums."""

from tvm import tirx
from tvm.ir import Expr
from tvm.script.ir_builder import tirx as T

from emll_tvm.kernels.compute.arithmetic import wide
from emll_tvm.kernels.compute.dynamic import int4_term
from emll_tvm.kernels.intrinsics import assembly, int4_portable, x86
from emll_tvm.kernels.intrinsics.registry import Tile, described_block, register
from emll_tvm.spec.paths import INT4_BLOCK, KernelPath
from emll_tvm.spec.settings import Settings


def register_multiply(
    path: KernelPath, settings: Settings, rows: int, steps: Expr, ahead: Expr
) -> str:
    """`steps` is the kernel's own variable: a symbolic extent matches no other."""
    group, sum_type = path.row_group, path.product.sums

    def describe(start: tirx.Buffer, a: tirx.Buffer, b: tirx.Buffer, sums: tirx.Buffer) -> None:
        with described_block("SSRR", (rows, path.columns, steps, path.depth)) as axes:
            row, column, step, within = axes
            outer, inner = (
                (row // wide(group), row % wide(group)) if rows > group else (wide(0), row)
            )
            left, right = a[outer, step, inner, within], b[step, column, within]
            total = sums[row, wide(0), column]
            T.reads(total, start[row, wide(0), column], left, right)
            T.writes(total)
            product = left.astype(sum_type) * right.astype(sum_type)
            T.buffer_store(sums, total + product, [row, wide(0), column])

    operands = [
        # Unused: TVM leaves what initialized the sums among the reads of their update.
        Tile("start", (rows, 1, path.columns), sum_type),
        Tile("a", (path.row_groups(rows), steps, min(group, rows), path.depth), path.a_type),
        Tile("b", (steps, path.columns, path.depth), path.product.weights),
    ]
    implement = assembly.multiply_tile if path.multiply else x86.multiply_tile
    return register(
        f"emll_{path.name}_{rows}x{path.columns}_{settings.name}",
        operands,
        Tile("sums", (rows, 1, path.columns), sum_type),
        describe,
        lambda _, *buffers: implement(path, settings, rows, steps, ahead, *buffers),
        accumulates=True,
    )


def register_twins(path: KernelPath, settings: Settings, steps: Expr, ahead: Expr) -> str:
    dtype, zero = path.product.sums, wide(0)

    def describe(start: tirx.Buffer, a: tirx.Buffer, b: tirx.Buffer, sums: tirx.Buffer) -> None:
        with described_block("SSR", (2, path.columns, steps)) as (twin, column, step):
            total, left, right = sums[twin, zero, column], a[step], b[twin, zero, step, column]
            T.reads(total, start[twin, zero, column], left, right)
            T.writes(total)
            T.buffer_store(sums, total + left * right, [twin, zero, column])

    start, sums = (Tile(name, (2, 1, path.columns), dtype) for name in ("start", "sums"))
    return register(
        f"emll_{path.name}_{settings.name}",
        [start, Tile("a", (steps,), dtype), Tile("b", (2, 1, steps, path.columns), dtype)],
        sums,
        describe,
        lambda _, *buffers: assembly.multiply_tile(path, settings, 2, steps, ahead, *buffers),
        accumulates=True,
    )


def register_int4(
    path: KernelPath, settings: Settings, rows: int, blocks: Expr, ahead: Expr
) -> str:
    group, steps, zero = path.row_group, INT4_BLOCK // 2 // path.depth, wide(0)

    def describe(*buffers: tirx.Buffer) -> None:
        a, b, zero_points, scales, sums = buffers
        with described_block("SSRRRR", (rows, path.columns, blocks, 2, steps, path.depth)) as axes:
            row, column, block, half, step, within = axes
            outer, inner = (row // wide(group), row % wide(group)) if rows > group else (zero, row)
            left, right = a[outer, block, half, step, inner, within], b[block, step, column, within]
            factors, total = (
                (zero_points[block, column], scales[block, column]),
                sums[row, zero, column],
            )
            T.reads(total, left, right, *factors)
            T.writes(total)
            T.buffer_store(
                sums, total + int4_term(left, right, half, *factors), [row, zero, column]
            )

    def implement(*buffers: tirx.Buffer) -> None:
        a, b, zero_points, scales, sums = buffers
        if path.multiply:
            assembly.multiply_tile(
                path, settings, rows, blocks, ahead, a, b, sums, scales, zero_points
            )
        else:
            int4_portable.multiply_tile(rows, blocks, a, b, sums, scales, zero_points)

    operands = [
        Tile(
            "a",
            (path.row_groups(rows), blocks, 2, steps, min(group, rows), path.depth),
            path.a_type,
        ),
        Tile("b", (blocks, steps, path.columns, path.depth), "uint8"),
        Tile("zero_points", (blocks, path.columns), "uint8"),
        Tile("scales", (blocks, path.columns), "float32"),
    ]
    sums = Tile("sums", (rows, 1, path.columns), "float32")
    name = f"emll_{path.name}_{rows}_{settings.name}"
    return register(name, operands, sums, describe, implement, accumulates=True)


def register_start(dtype: str, rows: int, columns: int) -> str:
    """Starts a tile's sums. Usually all rows start alike, and then only one is loaded: on an
    in-order core, a load takes twice as long as a move."""
    zero = wide(0)

    def describe(start: tirx.Buffer, sums: tirx.Buffer) -> None:
        with described_block("SS", (rows, columns)) as (row, column):
            T.reads(start[row, zero, column])
            T.writes(sums[row, zero, column])
            T.buffer_store(sums, start[row, zero, column], [row, zero, column])

    def implement(start: tirx.Buffer, sums: tirx.Buffer) -> None:
        lanes = tirx.Ramp(zero, wide(1), columns)
        first = T.Bind(start[zero, zero, lanes])
        for row in range(rows):
            T.buffer_store(sums, first, [wide(row), zero, lanes])
        with T.If(start.ty.strides[0] != zero), T.Then():
            for row in range(1, rows):
                T.buffer_store(sums, start[wide(row), zero, lanes], [wide(row), zero, lanes])

    tiles = [Tile(name, (rows, 1, columns), dtype) for name in ("start", "sums")]
    return register(
        f"emll_start_{dtype}_{rows}x{columns}", tiles[:1], tiles[1], describe, implement
    )


def register_direct(path: KernelPath, settings: Settings, rows: int, k: Expr, ahead: Expr) -> str:
    sum_type = path.product.sums

    def describe(a: tirx.Buffer, b: tirx.Buffer, sums: tirx.Buffer) -> None:
        with described_block("SSR", (rows, path.columns, k)) as (row, column, along):
            total, left, right = sums[row, wide(0), column], a[row, along], b[column, along]
            T.reads(total, left, right)
            T.writes(total)
            product = left.astype(sum_type) * right.astype(sum_type)
            T.buffer_store(sums, total + product, [row, wide(0), column])

    implement = assembly.multiply_tile if path.multiply else x86.multiply_direct
    return register(
        f"emll_{path.name}_{rows}_{settings.name}",
        [Tile("a", (rows, k), path.a_type), Tile("b", (path.columns, k), path.product.weights)],
        Tile("sums", (rows, 1, path.columns), sum_type),
        describe,
        lambda *buffers: implement(path, settings, rows, k, ahead, *buffers),
        accumulates=True,
    )
