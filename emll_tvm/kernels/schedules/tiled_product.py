"""The kernel of a model's product or convolution: its blocks, its strips, and their tiles.

The tiles are those of `gemm.py`. Here their extents are constants, and their epilogue is a formula.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tvm import te
from tvm.ir import Expr

from emll_tvm.kernels.compute.arithmetic import Extent, wide
from emll_tvm.kernels.compute.scale_blocks import STORED_SCALES
from emll_tvm.kernels.schedules.dynamic import FloatRows, quantize_blocks
from emll_tvm.kernels.schedules.function import Addressed, CFunction, Pointer, Strided
from emll_tvm.kernels.schedules.gemm import Tiles, multiply_tiles
from emll_tvm.kernels.schedules.matrix_unit import Columns, MatrixProduct, strips
from emll_tvm.kernels.schedules.readers import READINGS, Reading, depthwise, row_pointers
from emll_tvm.kernels.schedules.step import StepCall
from emll_tvm.spec import paths
from emll_tvm.spec.nests import COSTLY, BufferOffset, StripRun, TiledProduct
from emll_tvm.spec.paths import KernelPath
from emll_tvm.spec.sizes import Size, Symbol, ceil_div, product, stride_of, substitute
from emll_tvm.spec.types import size_of


@dataclass
class _KnownOperands:
    """What a reading would otherwise load from a call's arguments."""

    f: CFunction
    matrices: dict[str, tuple[Pointer, Extent]]
    arguments: dict[str, Extent]
    arrays: dict[str, Pointer]

    def matrix(self, name: str, dtype: str) -> tuple[Pointer, Extent]:
        return self.matrices[name]

    def argument(self, name: str) -> Extent:
        return self.arguments[name]

    def array(self, name: str, dtype: str) -> Pointer:
        return self.arrays[name]


def tiled_product(f: CFunction, work: TiledProduct, symbols: Sequence[str]) -> None:
    call = StepCall(f, symbols)
    walk = (_MatrixWalk if work.path.beside else _BlockWalk)(call, work)
    first, end, panels = call.first, call.end, call.size(work.panel_count)
    if work.shares_panels:
        first, end = first // wide(panels), (end + panels - 1) // wide(panels)
    with f.loop("unit", first, end) as call.values["unit"]:
        left = Symbol("unit", 0, 2**31).size
        blocks = ceil_div(work.strip_count, work.block_strips)
        block, left = left % blocks, left // blocks
        for each in reversed(work.batch):
            call.values[each.name], left = wide(call.size(left % each.extent)), left // each.extent
        first_strip = wide(call.size(block * work.block_strips))
        low: Extent = 0
        high = panels
        if work.shares_panels:
            before = call.values["unit"] * panels
            low, high = (
                te.max(call.first - before, wide(0)),
                te.min(call.end - before, wide(panels)),
            )
        walk.block_of_rows(first_strip, low, high)


class _BlockWalk:
    def __init__(self, call: StepCall, work: TiledProduct) -> None:
        self._call, self._f, self._work, self._path = call, call.f, work, work.path
        self._ahead = call.f.local("ahead", "int64", 2)
        self._copy = call.f.typed(call.scratch, work.path.a_type)

    def block_of_rows(self, first_strip: Expr, first_panel: Extent, end_panel: Extent) -> None:
        work, f = self._work, self._f
        for run in work.strips if work.copies_a else ():
            with self._strips(run, first_strip) as (row, copy):
                self._copy_strip(run.height, row, copy)
        whole = work.column.extent // self._path.columns
        rest = work.column.extent % self._path.columns
        with self._blocks(first_panel, end_panel) as (first, end):
            self._look_ahead(first)
            last = wide(self._call.size(whole))
            for run in work.strips:
                with self._strips(run, first_strip) as (row, copy):
                    if whole != 0:
                        with f.loop("panel", first, te.min(end, last) if rest else end) as panel:
                            self._tile(run.height, row, copy, panel, self._path.columns)
                    if isinstance(rest, int) and rest:
                        with f.loop("edge", last, end):
                            self._tile(run.height, row, copy, last, rest)

    @contextmanager
    def _blocks(self, first_panel: Extent, end_panel: Extent) -> Iterator[tuple[Expr, Expr]]:
        """The first panel of each block of weights, and its end."""
        size = self._work.block_panels
        with self._f.loop("block", 0, (wide(end_panel) - first_panel + size - 1) // size) as block:
            first = block * size + first_panel
            yield first, te.min(first + size, wide(end_panel))

    @contextmanager
    def _strips(self, run: StripRun, first_strip: Expr) -> Iterator[tuple[Expr, Pointer]]:
        """Those of a run that are in the block: each one's first row, and the place of its copy."""
        size, work = self._call.size, self._work
        low = te.max(wide(size(run.first_strip)), first_strip)
        high = te.min(wide(size(run.first_strip + run.strips)), first_strip + work.block_strips)
        with self._f.loop("strip", low, high) as strip:
            row = (strip - size(run.first_strip)) * run.height + size(run.first_row)
            yield row, self._copy + (strip - first_strip) * size(work.strip_stride)

    def _look_ahead(self, panel: Expr) -> None:
        if self._work.settings.lookahead:
            lead, pace = self._work.lookahead
            b = self._panel(panel)
            first = self._f.address(b).astype("int64") + wide(b.offset) * size_of(b.dtype)
            self._f.store(self._ahead, [first + lead, wide(pace)])

    def _pointer(self, address: BufferOffset, dtype: str, **index: Expr) -> Pointer:
        """Where the address is at the start of K, and of the columns unless `index` has them."""
        work = self._work
        at = substitute(address.at, dict.fromkeys((*work.taps, work.step), 0))
        return self._call.buffer(address.buffer, dtype) + self._call.size(at, index)

    def _panel(self, panel: Expr) -> Pointer:
        stride = self._call.size(self._work.panel_stride)
        offset: Extent = panel * stride
        first: Pointer = self._pointer(self._work.b, self._path.product.weights) + offset
        return first

    def _a_stride(self, counter: Symbol) -> "Size | None":
        return stride_of(self._work.a.at, counter)

    def _copy_strip(self, rows: int, row: Expr, copy: Pointer) -> None:
        """Rows that one instruction takes together are interleaved, a step at a time. Those
        of a product in blocks are quantized too."""
        work, path, size = self._work, self._path, self._call.size
        if blocks := path.product.blocks:
            first = self._pointer(work.a, "float32", row=row)
            stride, copy_stride = size(self._a_stride(work.row) or 0), size(work.group_stride)
            floats = FloatRows(first, stride, copy, copy_stride, rows, work.unpadded_k)
            quantize_blocks(self._f, path, floats, blocks.start_factor)
            return
        group, depth, record = path.row_group, path.depth, path.k_per_step * path.row_group
        a = self._f.flat(self._call.buffer(work.a.buffer, path.a_type))
        counters = (*work.taps, work.step)

        def element(outer: Expr, *axes: Expr) -> Expr:
            *along, part, member, within = axes
            index = dict(zip((each.name for each in counters), along, strict=True))
            index["row"] = row + te.min(outer * group + member, wide(rows - 1))
            return a(wide(size(work.a.at, index)) + part * depth + within)

        extents = [each.extent for each in counters]
        strides = [product(extents[n + 1 :]) * record for n in range(len(extents))]
        shape = (path.row_groups(rows), *map(size, extents), path.k_per_step // depth, group, depth)
        view = (size(work.group_stride), *map(size, strides), group * depth, depth, 1)
        copied = te.compute([wide(n) for n in shape], element, "copied")
        schedule = self._f.part((copied, Strided(copy, view)))
        outer, *_, part, member, within = schedule.get_loops("copied")
        for loop in (outer, part, member):
            schedule.unroll(loop)
        schedule.vectorize(within)

    def _reading(
        self, path: KernelPath, rows: int, row: Expr, copy: Pointer, panel: Expr
    ) -> Reading:
        work, size, columns = self._work, self._call.size, self._path.columns
        b, steps = self._panel(panel), size(work.step.extent)

        def a_row(number: int) -> Pointer:
            return self._pointer(work.a, path.a_type, row=row + number, column=panel * columns)

        stride = work.group_stride if work.copies_a else self._a_stride(work.row)
        a = copy if work.copies_a else a_row(0)
        operands = _KnownOperands(
            self._f,
            {"a": (a, size(stride or 0)), "b": (b, size(work.panel_stride))},
            {"steps": steps, "first_column": panel * columns},
            self._block_factors() if path.product.blocks else {},
        )
        if path.reader == paths.DEPTHWISE:
            reading = depthwise(operands, path, rows, size(self._a_stride(work.step) or 0))
        elif stride is None:
            reading = row_pointers(operands, path, [a_row(number) for number in range(rows)])
        else:
            reading = READINGS[path.reader](operands, path, rows)
        in_b = work.run  # how far a column of b moves on with each pass of a tap
        for tap in reversed(work.taps):
            in_a = in_b * path.row_group if work.copies_a else self._a_stride(tap) or 0
            reading = reading.for_each(tap.name, size(tap.extent), size(in_a), size(in_b * columns))
            in_b *= tap.extent
        return reading

    def _block_factors(self) -> dict[str, Pointer]:
        blocks, (zero_points, scales) = self._path.product.blocks, self._work.per_column
        assert blocks
        assert blocks.scales
        return {
            "zero_points": self._pointer(zero_points, "int8"),
            "scales": self._pointer(scales, STORED_SCALES[blocks.scales]),
        }

    def _tile(self, rows: int, row: Expr, copy: Pointer, panel: Expr, columns: int) -> None:
        """`columns` of it are stored."""
        path = self._path.narrowed(columns)
        if path.reader == paths.DEPTHWISE:  # which may not read beyond the last channel
            path = replace(path, columns=columns)
        if path.columns < self._path.columns:
            path = replace(path, edge_of=self._path.columns)
        tiles, reading = (
            self._tiles_at(row, panel, columns),
            self._reading(path, rows, row, copy, panel),
        )
        multiply_tiles(self._f, path, self._work.settings, reading, tiles)

    def _tiles_at(self, row: Expr, panel: Expr, columns: int) -> Tiles:
        call, work, formula, path = self._call, self._work, self._work.epilogue, self._path
        first_column = panel * path.columns
        start = None
        if not path.product.blocks:
            first = self._pointer(work.per_column[0], path.product.sums) + first_column
            start = Strided(first, (0, 0, path.columns, 1))

        def index_of(_strip: Expr, down: Expr, _panel: Expr, across: Expr) -> dict[str, Expr]:
            return {"row": row + down, "column": first_column + across}

        def finish(total: Expr, *index: Expr) -> Expr:
            sums = {n: lambda: total for n, x in enumerate(formula.lines) if x.operation == "sums"}
            return call.element(formula, len(formula.lines) - 1, columns, index_of(*index), sums)

        target = call.buffer(0, formula.lines[-1].dtype)
        result = Addressed(target, lambda *index: call.size(formula.at, index_of(*index)))
        # Unrolled, a long epilogue would spill anyway, and take several times the code.
        is_long = any(line.operation in COSTLY for line in formula.lines)
        return Tiles(1, 1, start, finish, result, self._ahead.variable, columns, not is_long)


class _MatrixWalk(_BlockWalk):
    """Its panels are as wide as the path's tiles, and so are two of those in memory."""

    def block_of_rows(self, first_strip: Expr, first_panel: Extent, end_panel: Extent) -> None:
        call, work, f, path = self._call, self._work, self._f, self._path
        f.stream()

        def a_row(row: Expr, taps: Mapping[str, Expr]) -> Pointer:
            at = call.size(substitute(work.a.at, {work.step: 0}), {"row": row, **taps})
            return call.buffer(work.a.buffer, path.a_type) + at

        product = MatrixProduct(
            f,
            path,
            work.settings,
            call.size(work.step.extent),
            {tap.name: call.size(tap.extent) for tap in work.taps},
            a_row,
            self._pointer(work.b, path.product.weights),
            call.size(work.panel_stride),
            call.scratch,
            self._tiles_at,
        )
        whole, rest = work.column.extent // path.columns, work.column.extent % path.columns
        rows, last = call.size(work.row.extent), wide(call.size(whole))
        with self._blocks(first_panel, end_panel) as (first, end):
            runs = [Columns(first, te.min(end, last), path.columns, 4 * end)] * (whole != 0)
            if isinstance(rest, int) and rest:
                runs.append(Columns(last, end, rest, ceil_div(rest, path.layout.columns)))
            for strip in strips(f, rows, first_strip, first_strip + work.block_strips):
                product.multiply_strip(*strip, runs)
