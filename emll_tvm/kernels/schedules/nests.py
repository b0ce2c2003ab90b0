"""The kernels of a model's element-wise operations, layouts and reductions.

Vectors run along the axis that is dense in memory. If that axis is kept, each vector is reduced by
itself, as the channels of a pool are. If it is reduced, the kernel passes over a row once for each
statistic, as in a softmax, and adds up its lanes at the end of the pass.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from tvm import te
from tvm.ir import Expr

from emll_tvm.kernels.compute import formulas
from emll_tvm.kernels.compute.arithmetic import Extent, axis_of, wide
from emll_tvm.kernels.schedules.function import Addressed, CFunction, Pointer, Strided
from emll_tvm.kernels.schedules.step import StepCall
from emll_tvm.spec.nests import LANES, REDUCTIONS, Nest, Nests
from emll_tvm.spec.sizes import Size, Symbol, product, symbols_in, total

_SHORT = 4  # lanes
_MOST_UNROLLED = 9  # passes of a reduction, such as those of a 3x3 window


class _Stretch(NamedTuple):
    """Part of the axis along which vectors run: `chunks` of `lanes`, from `first` on."""

    first: Size
    chunks: Size
    lanes: int


def _stretches(extent: Size) -> list[_Stretch]:
    whole = _Stretch(0, extent // LANES, LANES)
    if isinstance(extent, int):
        rest = _Stretch(extent // LANES * LANES, 1, extent % LANES)
        return [each for each in (whole, rest) if each.chunks and each.lanes]
    short = _Stretch(extent // LANES * LANES, extent // _SHORT - extent // LANES * _SHORT, _SHORT)
    single = _Stretch(extent // _SHORT * _SHORT, extent % _SHORT, 1)
    return [each for each in (whole, short, single) if each.chunks != 0]


def nests(f: CFunction, work: Nests, symbols: Sequence[str]) -> None:
    call = StepCall(f, symbols)
    for nest in work.nests:
        shared = (call.first, call.end) if len(work.nests) == 1 else (0, call.size(nest.units))
        if nest.along_reduced:
            _by_rows(call, nest, *shared)
        else:
            _by_vectors(call, nest, *shared)


def _by_vectors(call: StepCall, nest: Nest, first: Extent, end: Extent) -> None:
    f, (*outer, along) = call.f, nest.kept

    def stretch(each: _Stretch, low: Extent, high: Extent) -> None:
        with f.loop("chunk", low, high) as chunk:
            start = call.size(each.first) + chunk * each.lanes
            passes = _Passes(call, nest, along)
            for line in passes.reductions:
                passes.reduce_vector(line, start, each.lanes)
            passes.store_vector(start, each.lanes)

    if outer:
        with f.loop(outer[0].name, first, end) as call.values[outer[0].name], call.loops(outer[1:]):
            for each in _stretches(along.extent):
                stretch(each, 0, call.size(each.chunks))
        return
    # The last unit of work is whatever follows the whole chunks.
    whole = wide(call.size(along.extent // LANES))
    for each in _stretches(along.extent):
        if each.lanes == LANES:
            stretch(each, first, te.min(wide(end), whole))
        else:
            stretch(each, 0, te.max(wide(end) - whole, wide(0)) * call.size(each.chunks))


def _by_rows(call: StepCall, nest: Nest, first: Extent, end: Extent) -> None:
    outermost, *outer = nest.kept
    with call.f.loop(outermost.name, first, end) as call.values[outermost.name], call.loops(outer):
        passes = _Passes(call, nest, nest.reduced[-1])
        for line in sorted([*passes.reductions, *nest.staged]):
            (passes.stage_row if line in nest.staged else passes.reduce_row)(line)
        passes.store_row()


class _Passes:
    """Each pass computes one line of the formula. Later passes read it from where it was kept."""

    def __init__(self, call: StepCall, nest: Nest, along: Symbol) -> None:
        self._call, self._f, self._nest, self._along = call, call.f, nest, along
        self._lines = nest.formula.lines
        self.reductions = [n for n, line in enumerate(self._lines) if line.operation in REDUCTIONS]
        # For each such line, a function from the counters and the lane to its value.
        self._kept: dict[int, Callable[[Mapping[str, Expr], Expr], Expr]] = {}
        self._result = call.buffer(0, self._lines[-1].dtype)
        self._is_whole = not symbols_in(nest.formula.at).isdisjoint(nest.reduced)

    def reduce_vector(self, line: int, start: Expr, lanes: int) -> None:
        counters = self._nest.reduced
        sums = self._reduce(line, lanes, counters, lambda lane, _: start + lane)
        self._keep(line, lambda _, lane: self._f.tensor((lanes,), Strided(sums, (1,)))(lane))

    def store_vector(self, start: Expr, lanes: int) -> None:
        inner = self._nest.reduced if self._is_whole else ()
        last = len(self._lines) - 1
        self._map(last, self._result, self._nest.formula.at, inner, 1, lanes, start)

    def reduce_row(self, line: int) -> None:
        kind, dtype = self._lines[line].operation, self._lines[line].dtype
        parts: list[tuple[Pointer, int]] = []
        for first, chunks, lanes in _stretches(self._along.extent):
            counters = (*self._nest.reduced[:-1], Symbol("chunk", 0, 0, chunks))
            start = self._call.size(first)
            sums = self._reduce(line, lanes, counters, partial(_place, start, lanes))
            parts.append(self._quartered(kind, sums) if lanes == LANES else (sums, lanes))

        def overall(_: Expr) -> Expr:
            tensors = [(self._f.tensor((n,), Strided(at, (1,))), n) for at, n in parts]
            values = [x(wide(lane)) for x, lanes in tensors for lane in range(lanes)]
            return _in_pairs(kind, values or [formulas.neutral(kind, dtype)])

        total = self._f.local("total", formulas.storage_type(dtype), 1)
        self._f.part((te.compute((wide(1),), overall, "total"), Strided(total, (1,))))
        self._keep(line, lambda *_: self._f.tensor((1,), Strided(total, (1,)))(wide(0)))

    def stage_row(self, line: int) -> None:
        counters = self._nest.reduced
        after = (product(each.extent for each in counters[n + 1 :]) for n in range(len(counters)))
        at = total(each.size * stride for each, stride in zip(counters, after, strict=True))
        row = self._f.typed(self._call.scratch, "float32")
        row += self._nest.staged.index(line) * self._nest.staged_bytes // 4
        self._map_row(line, row, at)
        self._keep(line, lambda index, _: self._f.flat(row)(wide(self._call.size(at, index))))

    def store_row(self) -> None:
        last, at = len(self._lines) - 1, self._nest.formula.at
        if self._is_whole:
            self._map_row(last, self._result, at)
        else:
            self._map(last, self._result, at, (), 1, 1, wide(0))

    def _keep(self, line: int, read: Callable[[Mapping[str, Expr], Expr], Expr]) -> None:
        dtype = self._lines[line].dtype
        self._kept[line] = lambda index, lane: formulas.from_storage(read(index, lane), dtype)

    def _element(self, line: int, lanes: int, index: Mapping[str, Expr], lane: Expr) -> Expr:
        given = {n: partial(read, index, lane) for n, read in self._kept.items()}
        return self._call.element(self._nest.formula, line, lanes, index, given)

    def _map_row(self, line: int, target: Pointer, at: Size) -> None:
        for first, chunks, lanes in _stretches(self._along.extent):
            start, outer = wide(self._call.size(first)), self._nest.reduced[:-1]
            self._map(line, target, at, outer, self._call.size(chunks), lanes, start)

    def _map(
        self,
        line: int,
        target: Pointer,
        at: Size,
        outer: Sequence[Symbol],
        chunks: Extent,
        lanes: int,
        start: Expr,
    ) -> None:
        def index_of(*axes: Expr) -> dict[str, Expr]:
            *counters, chunk, lane = axes
            named = dict(zip((each.name for each in outer), counters, strict=True))
            return named | {self._along.name: start + chunk * lanes + lane}

        def element(*axes: Expr) -> Expr:
            return self._element(line, lanes, index_of(*axes), axes[-1])

        shape = [wide(n) for n in (*(self._call.size(x.extent) for x in outer), chunks, lanes)]
        view = Addressed(target, lambda *axes: self._call.size(at, index_of(*axes)))
        schedule = self._f.part((te.compute(shape, element, "mapped"), view))
        if lanes > 1:
            schedule.vectorize(schedule.get_loops("mapped")[-1])

    def _reduce(
        self,
        line: int,
        lanes: int,
        counters: Sequence[Symbol],
        place: Callable[[Expr, Mapping[str, Expr]], Expr],
    ) -> Pointer:
        """A value for each lane. `place` gives the index on the vectors' axis."""
        kind, dtype, (operand,), *_ = self._lines[line]
        axes = {each.name: axis_of(self._call.size(each.extent), each.name) for each in counters}

        def element(lane: Expr) -> Expr:
            index = {name: axis.var for name, axis in axes.items()}
            value = self._element(
                operand, lanes, index | {self._along.name: place(lane, index)}, lane
            )
            reducer = formulas.reducer(kind, dtype)
            return reducer(value, list(axes.values()))

        sums = self._f.local("sums", formulas.storage_type(dtype), lanes)
        schedule = self._f.part((te.compute((wide(lanes),), element, "sums"), Strided(sums, (1,))))
        lane, *loops = schedule.get_loops("sums")
        schedule.reorder(*loops, lane)
        if lanes > 1:
            schedule.vectorize(lane)
        schedule.decompose_reduction("sums", loops[0])
        passes = product(each.extent for each in counters)
        is_short = isinstance(passes, int) and 1 < passes <= _MOST_UNROLLED
        if is_short and not self._nest.along_reduced:
            for loop in loops:
                schedule.unroll(loop)
        return sums

    def _quartered(self, kind: str, sums: Pointer) -> tuple[Pointer, int]:
        vectors = self._f.tensor((LANES // _SHORT, _SHORT), Strided(sums, (_SHORT, 1)))

        def element(lane: Expr) -> Expr:
            return _in_pairs(kind, [vectors(wide(n), lane) for n in range(LANES // _SHORT)])

        short = self._f.local("short", sums.dtype, _SHORT)
        schedule = self._f.part(
            (te.compute((wide(_SHORT),), element, "short"), Strided(short, (1,)))
        )
        schedule.vectorize(schedule.get_loops("short")[0])
        return short, _SHORT


def _place(start: Extent, lanes: int, lane: Expr, index: Mapping[str, Expr]) -> Expr:
    return wide(start) + index["chunk"] * lanes + lane


def _in_pairs(kind: str, values: Sequence[Expr]) -> Expr:
    """As a tree, whose branches do not wait for each other."""
    if len(values) == 1:
        return values[0]
    middle = len(values) // 2
    return formulas.combined(
        kind, _in_pairs(kind, values[:middle]), _in_pairs(kind, values[middle:])
    )
