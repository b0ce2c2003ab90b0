"""The GEMM kernel: for every strip of rows and panel of weights, one tile in registers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from tvm import s_tir, te
from tvm.ir import Expr

from emll_tvm.kernels.compute import epilogues
from emll_tvm.kernels.compute.arithmetic import Extent, wide
from emll_tvm.kernels.compute.gemm import RESULT_AXES, multiply, product_in
from emll_tvm.kernels.intrinsics.registry import Tile, register
from emll_tvm.kernels.intrinsics.start import register_start
from emll_tvm.kernels.intrinsics.tile import TileLoop
from emll_tvm.kernels.schedules.call import Call, CallSurroundings
from emll_tvm.kernels.schedules.function import Addressed, CFunction, Strided
from emll_tvm.kernels.schedules.prefetch import prefetch
from emll_tvm.kernels.schedules.readers import READINGS, Reading
from emll_tvm.spec.epilogues import Epilogue
from emll_tvm.spec.limits import CACHE_LINE
from emll_tvm.spec.paths import KernelPath
from emll_tvm.spec.settings import Settings


class Tiles(NamedTuple):
    """Some strips by some panels, and what becomes of their sums. An index is of RESULT_AXES."""

    strips: Extent
    panels: Extent
    start: Strided | None
    finish: Callable[..., Expr]  # from a sum and its index to the result
    result: Strided | Addressed
    ahead: Expr  # see TileLoop
    stored_columns: int
    unrolls_rows: bool = True  # in the epilogue
    panels_first: bool = False  # whether a panel meets all the strips before the next panel does


def gemm(
    f: CFunction,
    path: KernelPath,
    settings: Settings,
    rows: int,
    epilogue: Epilogue,
    known: Mapping[str, int] = {},
    panels_first: bool = False,
) -> None:
    """c = epilogue(start + a * b), where the start is the operand d.

    `known` has the arguments that are the same in every call, as those of one layer are.
    """
    call = Call(f, known)
    settings = settings.for_one_row(path) if rows == 1 and not known else settings
    reading = READINGS[path.reader](call, path, rows)
    rows, strips = reading.extents["row"], call.argument("strips")
    tiles = tiles_of_call(call, path, epilogue, rows, strips=strips)
    tiles = tiles._replace(ahead=call.lookahead, panels_first=panels_first)
    schedule = multiply_tiles(f, path, settings, reading, tiles)
    if rows <= 2 and path.architecture == "arm64" and path.reader.packed and not path.edge_of:
        # The weights of so few rows stream through the caches, and push the bias out of them.
        prefetch(schedule, schedule.get_loops("result")[1], CACHE_LINE)


def tiles_of_call(
    call: Call,
    path: KernelPath,
    epilogue: Epilogue,
    rows: Extent,
    first_row: Extent = 0,
    first_panel: Extent = 0,
    strips: Extent = 1,
) -> Tiles:
    """Those from a row and a panel on, in strips of `rows`."""
    product, columns, panels = path.product, path.columns, call.argument("panels")
    start = None
    if not product.dynamic:  # whose sums start from 0
        (d, d_stride), step = call.matrix("d", product.sums), call.argument("d_step") * columns
        d += first_row * d_stride + first_panel * step
        start = Strided(d, (rows * d_stride, d_stride, step, 1))
    c, c_stride = call.matrix("c", product.result if epilogue.steps else product.sums)

    def finish(total: Expr, strip: Expr, row: Expr, panel: Expr, column: Expr) -> Expr:
        index = strip, row + first_row, panel + first_panel, column
        at = _InTile(call, call.f.arithmetic, c.dtype, (strips, rows, panels, columns), index)
        return epilogues.apply(epilogue.steps, total, at)

    c += first_row * c_stride + first_panel * columns
    result = Strided(c, (rows * c_stride, c_stride, columns, 1))
    return Tiles(strips, panels, start, finish, result, None, columns)


def multiply_tiles(
    f: CFunction, path: KernelPath, settings: Settings, reading: Reading, tiles: Tiles
) -> s_tir.Schedule:
    product, columns = path.product, path.columns
    rows, term = reading.extents["row"], reading.term or product_in(product.sums)
    in_tile = {"row": rows, "column": columns} | reading.extents
    extents = {"strip": tiles.strips, "panel": tiles.panels, **dict(reading.taps)} | in_tile
    shape = [wide(extents[axis]) for axis in RESULT_AXES]
    start = None if tiles.start is None else f.tensor(shape, tiles.start)
    continues = start is not None and not path.reader.adds_lanes
    operands = [
        (f.tensor([extents[axis] for axis in strides], Strided(x, [*strides.values()])), [*strides])
        for x, strides in reading.operands
    ]
    sums = multiply(extents, operands, term, start if continues else None)

    def finish(*index: Expr) -> Expr:
        total = sums(*index) if start is None or continues else start(*index) + sums(*index)
        return tiles.finish(total, *index)

    result = te.compute([*shape[:-1], wide(tiles.stored_columns)], finish, "result")
    schedule = f.part((result, tiles.result))
    read = [Tile(x.dtype, [*strides]) for x, strides in reading.operands]
    varies = tiles.start is not None and not isinstance(tiles.start.strides[1], int)
    steps, alike = extents.get("block", extents["step"]), not (varies or reading.taps)
    loop = TileLoop(path, settings, rows, steps, tiles.ahead, alike)
    output, implement = Tile(product.sums, RESULT_AXES), partial(reading.loop, loop)
    k_loop = register("emll_k_loop", in_tile, output, read, term, implement, has_start=continues)
    shares_start = continues and varies and settings.order != "plain" and rows > 1
    start_tile = register_start(product.sums, rows, columns) if shares_start else None
    _schedule(schedule, len(reading.taps), k_loop, start_tile, tiles)
    return schedule


@dataclass
class _InTile(CallSurroundings):
    shape: Sequence[Extent]
    index: Sequence[Expr]

    def per_column(self, name: str, dtype: str) -> Expr:
        return self.call.per_column(name, dtype, self.shape[2:])(*self.index[2:])

    def per_row(self, name: str, dtype: str) -> Expr:
        factors = self.call.row_factors(name, dtype, (self.shape[1], 1))
        return self.call.f.tensor(self.shape[:2], factors)(*self.index[:2])


def _schedule(
    schedule: s_tir.Schedule,
    tap_count: int,
    k_loop: str,
    start_tile: str | None,
    tiles: Tiles,
) -> None:
    strip, row, panel, column, *summed = schedule.get_loops("sums")
    taps = summed[:tap_count]
    schedule.reorder(panel, *taps, row, column)
    innermost = strip if tiles.panels_first else panel
    if tiles.panels_first:
        schedule.reorder(panel, strip)
    schedule.reverse_compute_at("result", innermost, preserve_unit_loops=True)
    if start_tile:
        started = schedule.cache_read("sums", 0, "global")
        schedule.compute_at(started, innermost)
    starting = schedule.decompose_reduction("sums", [*taps, row][0])
    schedule.tensorize(row, k_loop, preserve_unit_iters=False)
    if start_tile:
        schedule.tensorize(schedule.get_loops(started)[2], start_tile, preserve_unit_iters=False)
    # Straight-line vector code, so that LLVM keeps the whole tile in registers.
    for block in (starting, "result"):
        *others, lanes = schedule.get_loops(block)[2:]
        for loop in others if tiles.unrolls_rows or block is starting else ():
            schedule.unroll(loop)
        schedule.vectorize(lanes)
