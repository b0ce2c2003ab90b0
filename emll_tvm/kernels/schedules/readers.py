"""How a tile reads a and b: their axes in memory, and the K loop that walks them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from emll_tvm.kernels.compute.arithmetic import Extent
from emll_tvm.kernels.compute.dynamic import int4_term
from emll_tvm.kernels.compute.gemm import Term
from emll_tvm.kernels.intrinsics import int4_portable, x86
from emll_tvm.kernels.intrinsics.armv7.loop import Armv7Loop
from emll_tvm.kernels.intrinsics.assembly import multiply_tile
from emll_tvm.kernels.intrinsics.neon.direct_loop import DirectLoop
from emll_tvm.kernels.intrinsics.neon.in_place_loop import InPlaceLoop
from emll_tvm.kernels.intrinsics.neon.int4_loop import Int4Loop
from emll_tvm.kernels.intrinsics.neon.panel_loop import PanelLoop
from emll_tvm.kernels.intrinsics.neon.twin_loop import TwinLoop
from emll_tvm.kernels.schedules.call import Call
from emll_tvm.kernels.schedules.function import Pointer
from emll_tvm.spec import paths
from emll_tvm.spec.paths import KernelPath


class Operand(NamedTuple):
    pointer: Pointer
    strides: dict[str, Extent]  # of each axis, by name


class Reading(NamedTuple):
    """`strip`, `panel` and `column` are axes of every tile. A reading names the others."""

    extents: dict[str, Extent]
    operands: list[Operand]
    loop: Callable[..., None]  # takes a TileLoop, the buffer of the sums, and the operands' buffers
    term: Term | None = None  # unless it is the product of a and b


def panels(call: Call, path: KernelPath, rows: int) -> Reading:
    """b is packed. K is cut into steps of `depth` values, which one instruction takes."""
    (a, a_stride), (b, b_stride) = _matrices(call, path)
    depth, groups = path.depth, _groups(path, rows)
    down = {"strip": groups["group"] * a_stride, "group": a_stride}
    along = {"step": path.row_group * depth, "member": depth, "depth": 1}
    weights = {"panel": b_stride, "step": (path.edge_of or path.columns) * depth}
    operands = [Operand(a, down | along), Operand(b, weights | {"column": depth, "depth": 1})]
    neon = Armv7Loop if path.architecture == "armv7" else PanelLoop
    loop = partial(multiply_tile, neon) if path.multiply else x86.multiply_tile
    return Reading(groups | {"step": call.argument("steps"), "depth": depth}, operands, loop)


def in_place(call: Call, path: KernelPath, rows: int) -> Reading:
    """b is row-major, and a step of a panel is part of one of its rows."""
    extents, (a, b), *_ = panels(call, path, rows)
    strides = b.strides | {"panel": path.columns, "step": call.argument("b_stride")}
    loop = partial(multiply_tile, InPlaceLoop)
    return Reading(extents, [a, b._replace(strides=strides)], loop)


def direct(call: Call, path: KernelPath, rows: int) -> Reading:
    """b is column-major, so K is contiguous in both operands."""
    (a, a_stride), (b, b_stride) = _matrices(call, path)
    operands = [
        Operand(a, {"strip": rows * a_stride, "row": a_stride, "step": 1}),
        Operand(b, {"panel": path.columns * b_stride, "column": b_stride, "step": 1}),
    ]
    loop = partial(multiply_tile, DirectLoop) if path.multiply else x86.multiply_direct
    return Reading({"row": rows, "step": call.argument("steps")}, operands, loop)


def twins(call: Call, path: KernelPath, rows: int) -> Reading:
    """One row of a meets two runs of panels, which take the place of two rows of sums."""
    (a, _), (b, b_stride) = _matrices(call, path)
    across = {"row": call.argument("panels") * b_stride, "panel": b_stride}
    operands = [Operand(a, {"step": 1}), Operand(b, across | {"step": path.columns, "column": 1})]
    loop = partial(multiply_tile, TwinLoop)
    return Reading({"row": 2 * rows, "step": call.argument("steps")}, operands, loop)


def int4_blocks(call: Call, path: KernelPath, rows: int) -> Reading:
    """K is cut into blocks of two halves, and a byte of b holds one weight of each half."""
    (a, a_stride), (b, b_stride) = _matrices(call, path)
    depth, columns, groups = path.depth, path.columns, _groups(path, rows)
    blocks, half, size = call.argument("steps"), path.product.block // 2, path.row_group
    down = {"strip": groups["group"] * a_stride, "group": a_stride}
    along = {"block": 2 * half * size + path.block_header, "half": half * size}
    in_half = {"step": size * depth, "member": depth, "depth": 1}
    weights = {"panel": b_stride, "block": half * columns, "step": columns * depth}
    per_block = {"panel": blocks * columns, "block": columns, "column": 1}
    first = call.argument("first_column") * blocks
    operands = [
        Operand(a + path.block_header, down | along | in_half),
        Operand(b, weights | {"column": depth, "depth": 1}),
        Operand(call.array("zero_points", "uint8") + first, per_block),
        Operand(call.array("scales", "float32") + first, per_block),
    ]
    extents = groups | {"block": blocks, "half": 2, "step": half // depth, "depth": depth}
    loop = partial(multiply_tile, Int4Loop) if path.multiply else int4_portable.multiply_tile
    return Reading(extents, operands, loop, int4_term)


def _matrices(call: Call, path: KernelPath) -> list[tuple[Pointer, Extent]]:
    return [call.matrix("a", path.a_type), call.matrix("b", path.product.weights)]


def _groups(path: KernelPath, rows: int) -> dict[str, Extent]:
    return {"row": rows, "group": path.row_groups(rows), "member": min(path.row_group, rows)}


READINGS = {
    paths.PANELS: panels,
    paths.IN_PLACE: in_place,
    paths.DIRECT: direct,
    paths.TWINS: twins,
    paths.INT4_BLOCKS: int4_blocks,
}
