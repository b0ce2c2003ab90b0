"""The intrinsic that starts a tile's sums on an in-order core.

Usually all rows start alike. Only one of them is loaded then, since on such a core a load takes
twice as long as a move.
"""

from tvm import tirx
from tvm.script.ir_builder import tirx as T

from emll_tvm.kernels.compute.arithmetic import wide
from emll_tvm.kernels.compute.gemm import RESULT_AXES
from emll_tvm.kernels.intrinsics.registry import Tile, register


def register_start(dtype: str, rows: int, columns: int) -> str:
    def implement(sums: tirx.Buffer, start: tirx.Buffer) -> None:
        zero, lanes = wide(0), tirx.Ramp(wide(0), wide(1), columns)
        first = T.Bind(start[zero, zero, lanes])
        for row in range(rows):
            T.buffer_store(sums, first, [wide(row), zero, lanes])
        with T.If(start.ty.strides[0] != zero), T.Then():
            for row in range(1, rows):
                T.buffer_store(sums, start[wide(row), zero, lanes], [wide(row), zero, lanes])

    tile, extents = Tile(dtype, RESULT_AXES), {"row": rows, "column": columns}
    return register("emll_start", extents, tile, [tile], lambda _, x: x, implement)
