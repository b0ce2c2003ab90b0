"""How a tile reads a and b: their axes in memory, and the K loop that walks them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from tvm import tirx
from tvm.ir import Expr

from emll_tvm.kernels.compute.arithmetic import Extent, wide
from emll_tvm.kernels.compute.gemm import Index, Term, product_in
from emll_tvm.kernels.compute.scale_blocks import SCALE, STORED_SCALES, term
from emll_tvm.kernels.intrinsics import depthwise as depthwise_loop
from emll_tvm.kernels.intrinsics import portable_blocks, x86
from emll_tvm.kernels.intrinsics.armv7.loop import Armv7Loop
from emll_tvm.kernels.intrinsics.assembly import multiply_pointed_tile, multiply_tile
from emll_tvm.kernels.intrinsics.neon.block_loop import BlockLoop
from emll_tvm.kernels.intrinsics.neon.direct_loop import DirectLoop
from emll_tvm.kernels.intrinsics.neon.in_place_loop import InPlaceLoop, ZippingLoop
from emll_tvm.kernels.intrinsics.neon.k_loop import KLoop
from emll_tvm.kernels.intrinsics.neon.panel_loop import PanelLoop
from emll_tvm.kernels.intrinsics.neon.twin_loop import TwinLoop
from emll_tvm.kernels.schedules.function import CFunction, Pointer
from emll_tvm.spec import paths
from emll_tvm.spec.paths import KernelPath


class Operands(Protocol):
    """A call's arguments, as kernel_call.h names them; or in a model, the constants for them."""

    f: CFunction

    def matrix(self, name: str, dtype: str) -> tuple[Pointer, Extent]: ...

    def argument(self, name: str) -> Extent: ...

    def array(self, name: str, dtype: str) -> Pointer: ...


class Operand(NamedTuple):
    pointer: Pointer
    strides: dict[str, Extent]  # of each axis, by name


class Reading(NamedTuple):
    """`strip`, `panel` and `column` are axes of every tile. A reading names the others."""

    extents: dict[str, Extent]
    operands: list[Operand]
    loop: Callable[..., None]  # takes a TileLoop, the buffer of the sums, and the operands' buffers
    term: Term | None = None  # unless it is the product of a and b
    taps: tuple[tuple[str, Extent], ...] = ()  # further axes of K, around the loop

    def for_each(self, tap: str, extent: Extent, a_stride: Extent, b_stride: Extent) -> "Reading":
        """The last operand is b, and the others are a."""
        strides = [*[a_stride] * (len(self.operands) - 1), b_stride]
        pairs = zip(self.operands, strides, strict=True)
        operands = [Operand(x.pointer, {tap: stride} | x.strides) for x, stride in pairs]
        return self._replace(operands=operands, taps=((tap, extent), *self.taps))


def panels(call: Operands, path: KernelPath, rows: int) -> Reading:
    """b is packed. K is cut into steps of `depth` values, which one instruction takes."""
    (a, a_stride), (b, b_stride) = _matrices(call, path)
    depth, groups = path.depth, _groups(path, rows)
    down = {"strip": groups["group"] * a_stride, "group": a_stride}
    along = {"step": path.row_group * depth, "member": depth, "depth": 1}
    weights = {"panel": b_stride, "step": (path.edge_of or path.columns) * depth}
    operands = [Operand(a, down | along), Operand(b, weights | {"column": depth, "depth": 1})]
    loop = partial(multiply_tile, _panel_loop(path)) if path.multiply else x86.multiply_tile
    return Reading(groups | {"step": call.argument("steps"), "depth": depth}, operands, loop)


def row_pointers(call: Operands, path: KernelPath, rows: Sequence[Pointer]) -> Reading:
    """As `panels`, but the rows of a lie anywhere, as the windows of a convolution do."""
    extents, (_, b), *_ = panels(call, path, len(rows))
    multiplied = product_in(path.product.sums)

    def term(index: Index, *elements: Expr) -> Expr:
        *each, weight = elements
        chosen = each[-1]  # TVM matches the operands in the order in which they are read
        for row, element in reversed([*enumerate(each[:-1])]):
            chosen = tirx.Select(index["row"] == wide(row), element, chosen)
        return multiplied(index, chosen, weight)

    operands = [*(Operand(row, {"step": path.depth, "depth": 1}) for row in rows), b]
    neon = partial(multiply_pointed_tile, _panel_loop(path))
    return Reading(extents, operands, neon if path.multiply else x86.multiply_pointed_tile, term)


def depthwise(call: Operands, path: KernelPath, rows: int, a_step: Extent) -> Reading:
    """Each column has its own values of a. The rows of a tile are neighbouring pixels."""
    (a, a_stride), (b, _) = _matrices(call, path)
    operands = [
        Operand(a, {"row": a_stride, "step": a_step, "column": 1}),
        Operand(b, {"step": path.edge_of or path.columns, "column": 1}),
    ]
    extents = {"row": rows, "step": call.argument("steps")}
    return Reading(extents, operands, depthwise_loop.multiply_tile)


def in_place(call: Operands, path: KernelPath, rows: int) -> Reading:
    """b is row-major, and a step of a panel is part of `depth` of its rows."""
    extents, (a, b), *_ = panels(call, path, rows)
    stride = call.argument("b_stride")
    strides = {"panel": path.columns, "step": path.depth * stride, "depth": stride, "column": 1}
    loop = partial(multiply_tile, ZippingLoop if path.depth > 1 else InPlaceLoop)
    return Reading(extents, [a, b._replace(strides=strides)], loop)


def direct(call: Operands, path: KernelPath, rows: int) -> Reading:
    """b is column-major, so K is contiguous in both operands."""
    (a, a_stride), (b, b_stride) = _matrices(call, path)
    operands = [
        Operand(a, {"strip": rows * a_stride, "row": a_stride, "step": 1}),
        Operand(b, {"panel": path.columns * b_stride, "column": b_stride, "step": 1}),
    ]
    loop = partial(multiply_tile, DirectLoop) if path.multiply else x86.multiply_direct
    return Reading({"row": rows, "step": call.argument("steps")}, operands, loop)


def twins(call: Operands, path: KernelPath, rows: int) -> Reading:
    """One row of a meets two runs of panels, which take the place of two rows of sums."""
    (a, _), (b, b_stride) = _matrices(call, path)
    across = {"row": call.argument("panels") * b_stride, "panel": b_stride}
    operands = [Operand(a, {"step": 1}), Operand(b, across | {"step": path.columns, "column": 1})]
    loop = partial(multiply_tile, TwinLoop)
    return Reading({"row": 2 * rows, "step": call.argument("steps")}, operands, loop)


def scale_blocks(call: Operands, path: KernelPath, rows: int) -> Reading:
    """As `panels`, in blocks that have factors of their own. See compute/scale_blocks.py."""
    extents, (a, b), *_ = panels(call, path, rows)
    form, columns, count = path.product.blocks, path.columns, extents["step"]
    assert form
    record = form.size * path.row_group + path.block_header
    down = {axis: a.strides[axis] for axis in ("strip", "group")} | {"block": record}
    across = {"panel": b.strides["panel"], "block": form.size * path.stored_columns}
    column = "byte_column" if form.bits == 4 else "column"
    across |= {"step": path.stored_columns * path.depth, column: path.depth, "depth": 1}
    operands = [
        Operand(a.pointer + path.block_header, down | a.strides),
        Operand(b.pointer, across),
    ]
    stored = {
        "zero_points": form.zero_points and "int8",
        "scales": STORED_SCALES.get(form.scales or ""),
    }
    for name, dtype in stored.items():
        if dtype:
            first = call.array(name, dtype) + call.argument("first_column") * count
            operands.append(
                Operand(first, {"panel": count * columns, "block": columns, "column": 1})
            )
    if form.input_scales:
        words = {axis: stride // 4 for axis, stride in down.items()} | {"member": 1}
        operands.append(Operand(call.f.words(a.pointer) + SCALE, words))
    del extents["step"], extents["depth"]
    extents |= {"block": count, "step": form.size // path.depth, "depth": path.depth}
    extents |= {"byte_column": path.stored_columns} if form.bits == 4 else {}
    loop = partial(multiply_tile, BlockLoop) if path.multiply else portable_blocks.multiply_tile
    return Reading(extents, operands, loop, term(form))


def _panel_loop(path: KernelPath) -> type[KLoop]:
    return Armv7Loop if path.architecture == "armv7" else PanelLoop


def _matrices(call: Operands, path: KernelPath) -> list[tuple[Pointer, Extent]]:
    return [call.matrix("a", path.a_type), call.matrix("b", path.product.weights)]


def _groups(path: KernelPath, rows: int) -> dict[str, Extent]:
    return {"row": rows, "group": path.row_groups(rows), "member": min(path.row_group, rows)}


READINGS = {
    paths.PANELS: panels,
    paths.IN_PLACE: in_place,
    paths.DIRECT: direct,
    paths.TWINS: twins,
    paths.SCALE_BLOCKS: scale_blocks,
}
