"""A row of a depthwise window, for a tile of neighbouring pixels, in LLVM's own vector operations.

The row's weights stay in registers. Neighbouring windows overlap, and LLVM loads what they share
only once.
"""

from tvm import tirx
from tvm.script.ir_builder import tirx as T

from emll_tvm.kernels.compute.arithmetic import wide
from emll_tvm.kernels.intrinsics.tile import TileLoop

_MOST_UNROLLED = 7  # steps, whose weights then fit into the registers beside the sums


def multiply_tile(tile: TileLoop, sums: tirx.Buffer, a: tirx.Buffer, b: tirx.Buffer) -> None:
    lanes, zero = tile.path.columns, wide(0)
    vector = tile.path.product.sums + (f"x{lanes}" if lanes > 1 else "")
    columns = tirx.Ramp(zero, wide(1), lanes) if lanes > 1 else zero

    def emit(steps: list[tirx.Var]) -> None:
        weights = [T.Bind(b[step, columns].astype(vector)) for step in steps]
        for row in map(wide, range(tile.rows)):
            for step, weight in zip(steps, weights, strict=True):
                term = a[row, step, columns].astype(vector) * weight
                T.buffer_store(sums, sums[row, zero, columns] + term, [row, zero, columns])

    if isinstance(tile.steps, int) and tile.steps <= _MOST_UNROLLED:
        emit([wide(step) for step in range(tile.steps)])
    else:
        with T.serial(zero, wide(tile.steps)) as step:
            emit([step])
