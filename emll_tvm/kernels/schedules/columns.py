"""Cuts the rows of a matrix into spans: long vectors, then a short one, then single elements."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tvm import te
from tvm.ir import Expr

from emll_tvm.kernels.compute.arithmetic import Arithmetic, wide
from emll_tvm.kernels.schedules.function import CFunction, Extent, Pointer, Strided
from emll_tvm.kernels.schedules.prefetch import prefetch

SHORT_VECTOR = 16


@dataclass(frozen=True)
class Span:
    """A range of columns, as `chunks` of `lanes`. Its tensors are [row, chunk, lane]."""

    f: CFunction
    rows: Expr
    first: Expr
    chunks: Extent
    lanes: Extent
    prefetch: int = 0  # bytes ahead

    @property
    def vectorized(self) -> bool:
        return isinstance(self.lanes, int)

    @property
    def ops(self) -> Arithmetic:
        return self.f.arithmetic if self.vectorized else self.f.scalar_arithmetic

    def matrix(self, pointer: Pointer, stride: Extent, step: Extent = 1) -> te.Tensor:
        """A `stride` of 0 reads one row for all. A `step` of 0 reads one chunk all along it."""
        view = Strided(pointer, (stride, step * self.lanes, 1), self.first * step)
        return self.f.tensor((self.rows, self.chunks, self.lanes), view)

    def vector(self, pointer: Pointer, length: Extent, stride: Extent = 1) -> te.Tensor:
        return self.f.tensor((length,), Strided(pointer, (stride,)))

    def store(self, *outputs: tuple[Callable[..., Expr], Pointer, Expr]) -> None:
        """An output is a function from (row, chunk, lane) to an element, a pointer and a stride."""
        shape = [wide(extent) for extent in (self.rows, self.chunks, self.lanes)]
        results = [
            (
                te.compute(shape, element, f"result{n}"),
                Strided(pointer, (stride, self.lanes, 1), self.first),
            )
            for n, (element, pointer, stride) in enumerate(outputs)
        ]
        schedule = self.f.part(*results)
        # One loop, with the first output last, since that may overwrite an input.
        lanes = [schedule.get_loops(result.op.name)[-1] for result, _ in reversed(results)]
        lane = schedule.merge(*lanes) if len(lanes) > 1 else lanes[0]
        if self.vectorized:
            schedule.vectorize(lane)
        prefetch(schedule, schedule.get_loops("result0")[1], self.prefetch)


def spans(
    f: CFunction, rows: Expr, columns: Expr, longest: int = SHORT_VECTOR, ahead: int = 0
) -> Iterator[Span]:
    """`longest` is at most EMLL_MAX_COLUMNS. More lanes hide more latency on in-order cores."""
    first: Expr = wide(0)
    sizes: Sequence[int] = sorted({longest, min(longest, SHORT_VECTOR)}, reverse=True)
    for lanes in sizes:
        yield Span(
            f, rows, first, (columns - first) // lanes, lanes, ahead if lanes == longest else 0
        )
        first = columns // lanes * lanes
    yield Span(f, rows, first, 1, columns % sizes[-1])
