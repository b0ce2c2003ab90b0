"""Cuts the rows of a matrix into spans: long vectors, then a short one, then single elements."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tvm import te
from tvm.ir import Expr

from emll_tvm.kernels.compute.arithmetic import Arithmetic, Extent, wide
from emll_tvm.kernels.schedules.function import CFunction, Pointer, Strided
from emll_tvm.kernels.schedules.prefetch import prefetch
from emll_tvm.spec.limits import SHORT_VECTOR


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
        return isinstance(self.lanes, int) and self.lanes > 1

    @property
    def ops(self) -> Arithmetic:
        return self.f.arithmetic if self.vectorized else self.f.scalar_arithmetic

    def matrix(self, pointer: Pointer, stride: Extent, step: Extent = 1) -> te.Tensor:
        """A `stride` of 0 reads one row for all. A `step` of 0 reads one chunk all along it."""
        view = Strided(pointer, (stride, step * self.lanes, 1), self.first * step)
        return self.f.tensor((self.rows, self.chunks, self.lanes), view)

    def vector(self, length: Extent, pointer: Pointer, stride: Extent = 1) -> te.Tensor:
        return self.f.tensor((length,), Strided(pointer, (stride,)))

    def store(self, *outputs: tuple[Callable[..., Expr], Pointer, Expr]) -> None:
        """An output is a function from (row, chunk, lane) to an element, a pointer and a stride."""
        shape = [wide(extent) for extent in (self.rows, self.chunks, self.lanes)]
        results = [te.compute(shape, x, f"result{n}") for n, (x, _, _) in enumerate(outputs)]
        views = [Strided(at, (stride, self.lanes, 1), self.first) for _, at, stride in outputs]
        schedule = self.f.part(*zip(results, views, strict=True))
        # One loop, with the first output last, since that may overwrite an input.
        lanes = [schedule.get_loops(result.op.name)[-1] for result in reversed(results)]
        lane = schedule.merge(*lanes) if len(lanes) > 1 else lanes[0]
        if self.vectorized:
            schedule.vectorize(lane)
        prefetch(schedule, schedule.get_loops("result0")[1], self.prefetch)


def spans(
    f: CFunction, rows: Expr, columns: Expr, longest: int = SHORT_VECTOR, ahead: int = 0
) -> Iterator[Span]:
    """`longest` is at most MAX_COLUMNS. More lanes hide more latency on in-order cores."""
    first: Expr = wide(0)
    sizes: Sequence[int] = sorted({longest, min(longest, SHORT_VECTOR)}, reverse=True)
    for lanes in sizes:
        chunks = (columns - first) // lanes
        yield Span(f, rows, first, chunks, lanes, ahead if lanes == longest else 0)
        first = columns // lanes * lanes
    yield Span(f, rows, first, 1, columns % sizes[-1])
