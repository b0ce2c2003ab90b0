"""The K loop over int4 weights where there is no dot product, in LLVM's own vector operations.

Half a block's products add up to at most 16 * 128 * 15, so they are summed in 16 bits.
"""

from itertools import product

from tvm import tirx
from tvm.ir import Expr
from tvm.script.ir_builder import tirx as T

from emll_tvm.kernels.compute.arithmetic import wide
from emll_tvm.kernels.intrinsics.tile import TileLoop
from emll_tvm.spec.limits import INT4_BLOCK, INT4_COLUMNS

RUN = 8  # values of a in a vector


def multiply_tile(
    tile: TileLoop,
    sums: tirx.Buffer,
    a: tirx.Buffer,
    b: tirx.Buffer,
    zero_points: tirx.Buffer,
    scales: tirx.Buffer,
) -> None:
    rows, blocks = tile.rows, wide(tile.steps)
    zero, halves = wide(0), list(product(range(rows), range(2)))
    columns = tirx.Ramp(zero, wide(1), INT4_COLUMNS)
    partial = T.alloc_buffer((wide(rows), wide(2)), _vector("int16"))

    with T.serial(zero, blocks) as block:
        middle = T.Bind(zero_points[block, columns].astype(_vector("int16")))
        for row, half in halves:
            T.buffer_store(partial, _repeated(0, "int16"), [wide(row), wide(half)])
        with T.serial(zero, wide(INT4_BLOCK // 2 // RUN)) as run:
            first = run * wide(RUN)
            inputs = [
                T.Bind(a.vload([wide(row), block, wide(half), first, zero, zero], f"int16x{RUN}"))
                for row, half in halves
            ]
            for lane in range(RUN):
                both = T.Bind(b.vload([block, first + wide(lane), zero, zero], _vector("uint8")))
                nibbles = (both & _repeated(15, "uint8"), both >> _repeated(4, "uint8"))
                weights = [T.Bind(x.astype(_vector("int16")) - middle) for x in nibbles]
                for (row, half), x in zip(halves, inputs, strict=True):
                    term = weights[half] * tirx.Shuffle([x], [lane] * INT4_COLUMNS)
                    at = [wide(row), wide(half)]
                    T.buffer_store(partial, partial[tuple(at)] + term, at)
        for row in range(rows):
            low, high = (partial[wide(row), wide(n)].astype(_vector("int32")) for n in range(2))
            scaled = (low + high).astype(_vector("float32")) * scales[block, columns]
            at = [wide(row), zero, columns]
            T.buffer_store(sums, sums[tuple(at)] + scaled, at)


def _vector(dtype: str) -> str:
    return f"{dtype}x{INT4_COLUMNS}"


def _repeated(value: int, dtype: str) -> Expr:
    return tirx.Broadcast(tirx.const(value, dtype), INT4_COLUMNS)
