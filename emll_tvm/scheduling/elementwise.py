"""Kernels that treat each element of a matrix alike: vectors along a row, then its last few."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tvm import te
from tvm.ir import Expr

from emll_tvm.compute import output_stages, zero_points
from emll_tvm.compute.arithmetic import Arithmetic, wide
from emll_tvm.scheduling.function import CFunction, Extent, Pointer, View
from emll_tvm.scheduling.vectors import (
    arithmetic_for,
    register_lanes,
    stages_of,
    vectorize_last_axis,
)

CHUNK = 16  # columns in one pass of a vector loop; at most EMLL_MAX_COLUMNS
VECTOR_BYTES = {"arm64": 16, "x86-64": 32}
ROUNDINGS: dict[str, Callable[..., te.Tensor]] = {
    "single": output_stages.scale_single,
    "double": output_stages.scale_double,
    "float": output_stages.scale_float,
}


@dataclass(frozen=True)
class Span:
    """A range of columns, as `chunks` of `lanes`. Its methods give a definition its operands."""

    f: CFunction
    ops: Arithmetic
    first: Expr
    chunks: Extent
    lanes: Extent
    vector_bytes: int  # 0 for scalar code

    def matrix(self, pointer: Pointer, rows: Expr, stride: Expr, step: Extent = 1) -> te.Tensor:
        """A `step` of 0 reads the same chunk all along the row."""
        view = View(pointer, (stride, step * CHUNK, 1), self.first * step)
        return self.f.tensor((rows, self.chunks, self.lanes), view)

    def per_column(self, pointer: Pointer, step: Extent) -> te.Tensor:
        view = View(pointer, (step * CHUNK, 1), self.first * step)
        return self.f.tensor((self.chunks, self.lanes), view)

    def vector(self, pointer: Pointer, length: Extent) -> te.Tensor:
        return self.f.tensor((length,), View(pointer, (1,)))

    def store(self, result: te.Tensor, pointer: Pointer, stride: Expr) -> None:
        schedule = self.f.part(result, View(pointer, (stride, CHUNK, 1), self.first))
        stages = stages_of(result)
        _, chunk, lane = schedule.get_loops(result.op.name)
        for stage in reversed(stages[:-1]):
            at = chunk if self.vector_bytes else lane
            schedule.compute_at(stage.op.name, at, preserve_unit_loops=True)
        for stage in stages if self.vector_bytes else ():
            vectorize_last_axis(schedule, stage.op.name, register_lanes(stage, self.vector_bytes))


def spans(f: CFunction, columns: Expr) -> Iterator[Span]:
    ops, chunks = arithmetic_for(f.architecture), columns // CHUNK
    yield Span(f, ops, wide(0), chunks, CHUNK, VECTOR_BYTES[f.architecture])
    yield Span(f, Arithmetic(), chunks * CHUNK, 1, columns % CHUNK, 0)


def requantize(f: CFunction, rounding: str, dtype: str) -> None:
    """emll_requantize_kernel."""
    sums, sums_stride = f.pointer("sums", "int32"), f.integer("sums_stride")
    c, c_stride = f.pointer("c", dtype, written=True), f.integer("c_stride")
    rows, columns = f.integer("rows"), f.integer("columns")
    limits = f.pointer("limits", "int32")
    multipliers, shifts = f.pointer("multipliers", "int32"), f.pointer("shifts", "int32")
    step = f.integer("channel_step")
    for span in spans(f, columns):
        scaled = ROUNDINGS[rounding](
            span.ops,
            span.matrix(sums, rows, sums_stride),
            span.per_column(multipliers, step),
            span.per_column(shifts, step),
        )
        span.store(output_stages.narrow(scaled, span.vector(limits, 3), dtype), c, c_stride)


def blend(f: CFunction, sum_type: str, dtype: str) -> None:
    """emll_blend_kernel. `old` may be c itself."""
    integer = dtype == "int32"
    sums, sums_stride = f.pointer("sums", sum_type), f.integer("sums_stride")
    c, c_stride = f.pointer("c", dtype, written=True), f.integer("c_stride")
    rows, columns = f.integer("rows"), f.integer("columns")
    limits = f.pointer("limits", "int32" if integer else "float32")
    factors = f.pointer("factors", "uint32" if integer else "float32")
    old, old_stride, old_step = (
        f.pointer("old", dtype),
        f.integer("old_stride"),
        f.integer("old_step"),
    )
    bias, bias_step = f.pointer("bias", dtype), f.integer("bias_step")
    for span in spans(f, columns):
        blended = output_stages.blend(
            span.matrix(sums, rows, sums_stride),
            span.matrix(old, rows, old_stride, old_step),
            span.per_column(bias, bias_step),
            span.vector(factors, 2),
        )
        span.store(
            output_stages.clamp(span.ops, blended, span.vector(limits, 2), dtype), c, c_stride
        )


def subtract_outer_product(f: CFunction) -> None:
    """emll_outer_product_kernel. It is in uint32 because only the final sum need fit int32."""
    start, start_stride = f.pointer("start", "uint32", written=True), f.integer("start_stride")
    rows, columns = f.integer("rows"), f.integer("columns")
    base, base_step = f.pointer("base", "uint32"), f.integer("base_step")
    per_column, column_step = f.pointer("per_column", "uint32"), f.integer("column_step")
    per_row = f.pointer("per_row", "uint32")
    for span in spans(f, columns):
        result = zero_points.subtract_outer_product(
            span.per_column(base, base_step),
            span.per_column(per_column, column_step),
            span.vector(per_row, rows),
        )
        span.store(result, start, start_stride)
