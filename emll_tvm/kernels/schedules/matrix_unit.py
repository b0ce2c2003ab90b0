"""Products on the matrix unit. Each strip of a is transposed into the scratch, and then meets the
panels of weights. A tile's sums are in ZA, from where the usual epilogue reads them row by row.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from tvm import s_tir, te, tirx
from tvm.ir import Expr

from emll_tvm.kernels.compute.arithmetic import Extent, wide
from emll_tvm.kernels.compute.gemm import RESULT_AXES, multiply, product_in
from emll_tvm.kernels.intrinsics.registry import Tile, register
from emll_tvm.kernels.intrinsics.sme import k_loop, moves
from emll_tvm.kernels.intrinsics.sme.k_loop import LANES, LOW, SQUARE, LiveTile, TileForm
from emll_tvm.kernels.intrinsics.sme.moves import Pairing
from emll_tvm.kernels.schedules.call import Call
from emll_tvm.kernels.schedules.function import CFunction, Pointer, Strided
from emll_tvm.kernels.schedules.gemm import Tiles, tiles_of_call
from emll_tvm.spec.epilogues import Epilogue
from emll_tvm.spec.limits import MATRIX_VECTOR
from emll_tvm.spec.paths import KernelPath
from emll_tvm.spec.settings import Settings
from emll_tvm.spec.sizes import ceil_div
from emll_tvm.spec.types import size_of

_ROWS_AT_ONCE = 4  # in a short epilogue


class Columns(NamedTuple):
    """A run of tiles, which are counted in the path's `columns`."""

    first: Extent
    end: Extent
    stored: int  # the columns that each one stores
    panels: Extent  # that exist, from the first tile on


@dataclass
class MatrixProduct:
    """K is a run of `steps` for each value of the `taps`."""

    f: CFunction
    path: KernelPath
    settings: Settings
    steps: Extent
    taps: Mapping[str, Extent]
    a_row: Callable[[Expr, Mapping[str, Expr]], Pointer]  # from a row and the taps' values
    b: Pointer
    panel_stride: Extent
    scratch: Pointer
    # From the first row, the first tile, and the columns that are stored.
    tiles_at: Callable[[Expr, Expr, int], Tiles]

    def multiply_strip(
        self, form: TileForm, row: Expr, rows: Extent, runs: Sequence[Columns]
    ) -> None:
        f, in_pass = self.f, form.columns // self.path.columns
        with self._each_tap() as (index, number):
            copy = self._copy + number * (form.groups * self._group_stride(form))
            source = partial(self._source, row, index)
            transpose(
                f, form, rows, self._run, source, copy, self._group_stride(form), self._pairing
            )
        for first, end, stored, panels in runs:
            count = wide(end) - wide(first)
            with f.loop("tile", 0, ceil_div(count, in_pass)) as number:
                tile, left = number * in_pass + wide(first), count - number * in_pass
                live = te.min(wide(panels) - number * form.panels, left * SQUARE.panels)
                tiles = self.tiles_at(row, tile, stored)
                self._start(LiveTile(form, rows, live), tiles.start)
                self._sum(LiveTile(form, rows, live), tile)
                at_once = _ROWS_AT_ONCE if tiles.unrolls_rows and form == SQUARE else 1
                with f.loop("half", 0, te.min(left, wide(in_pass))) as half:
                    finish = partial(self._finish, form, row, tile, half, stored)
                    with f.loop("rows", 0, wide(rows) // at_once) as several:
                        finish(several * at_once, at_once)
                    if at_once > 1:
                        with f.loop("row", wide(rows) // at_once * at_once, rows) as single:
                            finish(single, 1)

    def _source(self, first: Expr, index: Mapping[str, Expr], row: Expr) -> Pointer:
        return self.a_row(first + row, index)

    @property
    def _copy(self) -> Pointer:
        return self.f.typed(self.scratch, self.path.a_type)

    @property
    def _pairing(self) -> Pairing:
        return Pairing.CROSSED if self.path.a_type == "float16" else Pairing.APART

    @property
    def _run(self) -> Extent:
        return self.steps * self.path.depth

    def _group_stride(self, form: TileForm) -> Extent:
        piece = _piece(form, self.path.a_type)
        return ceil_div(self._run, piece) * (piece * LANES)

    @contextmanager
    def _each_tap(self) -> Iterator[tuple[dict[str, Expr], Extent]]:
        """Their values, and the number of the run."""
        with ExitStack() as stack:
            index, number = {}, wide(0)
            for name, extent in self.taps.items():
                index[name] = stack.enter_context(self.f.loop(name, 0, extent))
                number = number * wide(extent) + index[name]
            yield index, number

    def _operands(
        self, form: TileForm
    ) -> tuple[dict[str, Extent], dict[str, Extent], dict[str, Extent]]:
        """The axes of K within a run, and the strides of a and of b. See k_loop.py for words."""
        in_word = 4 // size_of(self.path.a_type)
        words = min(in_word, 2)  # in a step of the loop
        step = words * in_word
        a = {"step": step * LANES, "word": in_word * LANES, "group": in_word, "depth": 1}
        a = {"member": self._group_stride(form)} | a
        b = {"column": self.path.depth, "word": in_word, "depth": 1}
        if self._pairing == Pairing.CROSSED:
            b = {"word": LANES, "depth": 2 * LANES, "column": 1}
        b = {"panel": self.panel_stride, "step": step * LANES} | b
        steps = self.steps if step == self.path.depth else ceil_div(self._run, step)
        in_a, in_b = form.groups * self._group_stride(form), self._run * LANES
        for name, extent in reversed([*self.taps.items()]):
            a, b = {name: in_a} | a, {name: in_b} | b
            in_a, in_b = in_a * extent, in_b * extent
        return {"step": steps, "word": words, "depth": in_word}, a, b

    def _start(self, live: LiveTile, start: Strided | None) -> None:
        f, form, sum_type = self.f, live.form, self.path.product.sums
        extents = {"row": form.rows, "panel": form.panels, "column": LANES}
        shape, tile = [wide(n) for n in extents.values()], Tile(sum_type, [*extents])
        za = Strided(_za(f, sum_type), (form.columns, LANES, 1))
        if start:
            _, down, across, _ = start.strides
            given = f.tensor(shape, start._replace(strides=(down, across // SQUARE.panels, 1)))
            schedule = f.part((te.compute(shape, lambda *index: given(*index), "start"), za))
            begin = partial(k_loop.start_from, live)
            return _tensorize_copy(schedule, "start", extents, sum_type, [*extents], begin)
        zero = tirx.const(0, sum_type)
        schedule = f.part((te.compute(shape, lambda *_: zero, "start"), za))
        name = register("emll_start", extents, tile, [], lambda _: zero, k_loop.start_from_zero)
        schedule.tensorize(schedule.get_loops("start")[0], name, preserve_unit_iters=False)

    def _sum(self, live: LiveTile, tile: Expr) -> None:
        f, form, sum_type = self.f, live.form, self.path.product.sums
        along, a, b = self._operands(form)
        in_tile: dict[str, Extent] = {"row": form.rows, "panel": form.panels, "column": LANES}
        in_tile |= {"group": LANES, "member": form.groups} | along
        extents = {"strip": 1, **self.taps, **in_tile}
        pointers = self._copy, self.b + tile * (SQUARE.panels * self.panel_stride)
        operands = [
            (f.tensor([extents[axis] for axis in axes], Strided(x, [*axes.values()])), [*axes])
            for x, axes in zip(pointers, (a, b), strict=True)
        ]
        term, za = product_in(sum_type), Strided(_za(f, sum_type), (0, form.columns, LANES, 1))
        schedule = f.part((multiply(extents, operands, term), za), continues=True)
        _, row, panel, column, *summed = schedule.get_loops("sums")
        taps = summed[: len(self.taps)]
        schedule.reorder(*taps, row, panel, column)
        schedule.decompose_reduction("sums", [*taps, row][0])
        output, read = Tile(sum_type, RESULT_AXES), [Tile(x.dtype, axes) for x, axes in operands]
        group_bytes = self._run * (LANES * size_of(self.path.a_type))
        loop = partial(k_loop.multiply_tile, self.path, self.settings.unroll, live, group_bytes)
        name = register("emll_k_loop", in_tile, output, read, term, loop)
        schedule.tensorize(row, name, preserve_unit_iters=False)

    def _finish(
        self, form: TileForm, row: Expr, tile: Expr, half: Expr, lanes: int, down: Expr, rows: int
    ) -> None:
        """Some `rows` of a tile, from its row `down` on. The low form holds two halves."""
        f, sum_type = self.f, self.path.product.sums
        tiles = self.tiles_at(row + down, tile + half, lanes)
        first = _za(f, sum_type) + (down * form.columns + half * self.path.columns)
        shape = [wide(n) for n in (1, rows, 1, lanes)]
        za = f.tensor(shape, Strided(first, (0, form.columns, 0, 1)))
        sums = te.compute(shape, lambda *index: za(*index), "sums")
        result = te.compute(shape, lambda *index: tiles.finish(sums(*index), *index), "result")
        schedule = f.part((result, tiles.result))
        _, each_row, _, column = schedule.get_loops("result")
        schedule.compute_at("sums", each_row, preserve_unit_loops=True)
        read = partial(moves.read_row, lanes)
        _tensorize_copy(schedule, "sums", {"column": lanes}, sum_type, RESULT_AXES, read)
        schedule.unroll(each_row)
        schedule.vectorize(column)


def transpose(
    f: CFunction,
    form: TileForm,
    rows: Extent,
    length: Extent,
    source: Callable[[Expr], Pointer],
    target: Pointer,
    group_stride: Extent,
    pairing: Pairing,
) -> None:
    """From rows to [group][word][row]. It writes whole pieces, with zeros after the rows' end."""
    dtype, piece = target.dtype, _piece(form, target.dtype)
    with f.loop("piece", 0, ceil_div(wide(length), piece)) as number:
        with f.loop("row", 0, rows) as row:
            line = f.tensor([piece], Strided(source(row) + number * piece, [1]))
            held = te.compute([wide(piece)], lambda n: line(n), "held")
            schedule = f.part((held, Strided(_za(f, dtype) + row * piece, [1])))
            left = (wide(length) - number * piece) * size_of(dtype)
            write = partial(moves.write_row, form, left)
            _tensorize_copy(schedule, "held", {"along": piece}, dtype, ["along"], write)
        pair, words = 8 // size_of(dtype), 1 if pairing == Pairing.TOGETHER else 2
        depth = pair // words
        extents = {"part": form.groups, "pair": piece // pair, "word": words}
        extents |= {"line": LANES, "depth": depth}
        shape = [wide(n) for n in extents.values()]
        word, along = (1, 2) if pairing == Pairing.CROSSED else (depth, 1)
        za = f.tensor(
            shape, Strided(_za(f, dtype), (piece, pair, word, form.groups * piece, along))
        )
        copied = te.compute(shape, lambda *index: za(*index), "copied")
        strides = (group_stride, LANES * pair, LANES * depth, depth, 1)
        schedule = f.part((copied, Strided(target + number * (piece * LANES), strides)))
        read = partial(moves.read_columns, form, pairing)
        _tensorize_copy(schedule, "copied", extents, dtype, [*extents], read)


def strips(
    f: CFunction, rows: Extent, first: Extent, end: Extent
) -> Iterator[tuple[TileForm, Expr, Extent]]:
    """Of the strips from `first` up to `end`: each one's form, its first row and its height."""
    square = (rows + (LOW.rows - 1)) // SQUARE.rows
    every = ceil_div(rows, SQUARE.rows)
    for form, low, high in ((SQUARE, 0, square), (LOW, square, every)):
        if not (isinstance(rows, int) and low == high):
            bounds = te.max(wide(low), wide(first)), te.min(wide(high), wide(end))
            with f.loop("strip", *bounds) as strip:
                row = strip * SQUARE.rows
                yield form, row, te.min(wide(rows) - row, wide(form.rows))


def gemm(f: CFunction, path: KernelPath, settings: Settings, epilogue: Epilogue) -> None:
    """As gemm.gemm, for any number of `rows`. `next` is the scratch for a strip."""
    f.stream()
    call = Call(f)
    (a, a_stride), (b, b_stride) = (
        call.matrix("a", path.a_type),
        call.matrix("b", path.product.weights),
    )
    rows, count = call.argument("rows"), call.argument("panels")
    product = MatrixProduct(
        f,
        path,
        settings,
        call.argument("steps"),
        {},
        lambda row, _: a + row * a_stride,
        b,
        b_stride,
        call.operand("next", "uint8"),
        lambda row, tile, _: tiles_of_call(call, path, epilogue, rows, row, tile),
    )
    panels = ceil_div(call.argument("columns"), LANES)
    for form, row, height in strips(f, rows, 0, rows):
        product.multiply_strip(form, row, height, [Columns(0, count, path.columns, panels)])


def pack_weights(f: CFunction, path: KernelPath) -> None:
    """From a column-major b. It writes up to 4 KiB beyond the last panel."""
    f.stream()
    call, dtype = Call(f), path.product.weights
    (b, b_stride), (panels, stride) = call.matrix("a", dtype), call.matrix("c", dtype)
    n, k = call.argument("columns"), call.argument("rows")
    pairing = Pairing.TOGETHER if size_of(dtype) == 1 else Pairing.APART
    with f.loop("panel", 0, ceil_div(n, LANES)) as panel:
        count, first = te.min(n - panel * LANES, wide(LANES)), b + panel * LANES * b_stride
        target = panels + panel * stride
        transpose(f, LOW, count, k, lambda row: first + row * b_stride, target, 0, pairing)


def _piece(form: TileForm, dtype: str) -> int:
    """The elements of a row that ZA holds at a time."""
    return form.panels * MATRIX_VECTOR // size_of(dtype)


def _za(f: CFunction, dtype: str) -> Pointer:
    """Only intrinsics touch it, and they take just the offset."""
    return f.pointer_to(f"za_{dtype}", wide(0), dtype)


def _same(_: object, x: Expr) -> Expr:
    return x


def _tensorize_copy(
    schedule: s_tir.Schedule,
    block: str,
    extents: Mapping[str, int],
    dtype: str,
    axes: Sequence[str],
    implement: Callable[..., None],
) -> None:
    """Replaces the block's innermost loops, which have these extents."""
    tile = Tile(dtype, axes)
    name = register(f"emll_{block}", extents, tile, [tile], _same, implement)
    schedule.tensorize(schedule.get_loops(block)[-len(extents)], name, preserve_unit_iters=False)
