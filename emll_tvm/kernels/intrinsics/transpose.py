"""The intrinsic that transposes a tile in registers, by rounds of zips."""

from tvm import tirx
from tvm.ir import Expr
from tvm.script.ir_builder import tirx as T

from emll_tvm.kernels.compute.arithmetic import wide
from emll_tvm.kernels.intrinsics.registry import Tile, register
from emll_tvm.spec.types import size_of

VECTOR_BYTES = 16


def register_transpose(
    dtype: str, rows: int, columns: int, unit: int, prefetch_rows: int, vector_bytes: int
) -> str:
    """moved[column, row, :] = source[row, column, :], where the last axis has `unit` elements.

    A row of the source is a whole number of vectors. If a row of the result is less than one,
    the result must be dense. `prefetch_rows` asks for the tile that many rows further down.
    """
    lanes, zero = vector_bytes // size_of(dtype), wide(0)
    columns_in_vector = lanes // unit

    def zipped(x: Expr, y: Expr, upper: int) -> Expr:
        starts = range(upper * lanes // 2, (upper + 1) * lanes // 2, unit)
        mask = [n + side + lane for n in starts for side in (0, lanes) for lane in range(unit)]
        return T.Bind(tirx.Shuffle([x, y], mask))

    def implement(moved: tirx.Buffer, source: tirx.Buffer) -> None:
        for row in range(rows if prefetch_rows else 0):
            address = tirx.address_of(source[wide(row + prefetch_rows), zero, zero])
            read, into_l2, data = 0, 2, 1
            T.evaluate(tirx.call_intrin("void", "tirx.prefetch", address, read, into_l2, data))
        for first in range(0, columns, columns_in_vector):
            vectors = [
                T.Bind(source.vload([wide(row), wide(first), zero], f"{dtype}x{lanes}"))
                for row in range(rows)
            ]
            for _ in range(rows.bit_length() - 1):
                pairs = zip(vectors[: rows // 2], vectors[rows // 2 :], strict=True)
                vectors = [zipped(x, y, upper) for x, y in pairs for upper in (0, 1)]
            for n, vector in enumerate(vectors):
                column = wide(first + n * columns_in_vector // rows)
                T.buffer_store(moved, vector, [column, zero, tirx.Ramp(zero, wide(1), lanes)])

    extents = {"column": columns, "row": rows, "unit": unit}
    moved, given = Tile(dtype, [*extents]), Tile(dtype, ("row", "column", "unit"))
    return register("emll_transpose", extents, moved, [given], lambda _, x: x, implement)
