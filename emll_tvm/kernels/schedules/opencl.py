"""The OpenCL kernels. runtime/gpu/product.c passes their parameters in this order."""

from dataclasses import dataclass
from typing import Any

from tvm import s_tir, te, tirx
from tvm.ir import Expr

from emll_tvm.kernels.compute import epilogues
from emll_tvm.kernels.compute.arithmetic import Arithmetic, axis_of, signed, unsigned, wide
from emll_tvm.kernels.compute.gemm import multiply, product_in
from emll_tvm.kernels.intrinsics.opencl import A_AXES, B_AXES, OpenClArithmetic, register_step
from emll_tvm.kernels.schedules.function import CFunction, Pointer, Strided
from emll_tvm.spec.gpu_plans import PADDING, STEP, GpuPlan
from emll_tvm.spec.headers import enum

WORK_DIMENSION = "work_dimension"  # marks a loop that `spread` has given to work items


def spread(schedule: s_tir.Schedule, *loops: Any) -> None:
    """Gives each pass of these loops to a work item, with the first loop in dimension 0.

    Unlike `Schedule.bind`, it leaves the size of a work group to the launch.
    """
    for dimension, loop in enumerate(loops):
        schedule.annotate(loop, WORK_DIMENSION, dimension)


def reshape(f: CFunction) -> None:
    """Rows of a, or columns of b, into [lines / PADDING, step, line, STEP] of signed bytes."""
    source, target = f.pointer("source", "uint8"), f.pointer("target", "int8")
    lines, k, line_stride, k_stride = map(f.integer, ("lines", "k", "line_stride", "k_stride"))
    flip, panels, steps = map(f.integer, ("flip", "panels", "steps"))
    matrix = f.tensor((lines, k), Strided(source, (line_stride, k_stride)))

    def element(panel: Expr, step: Expr, inner: Expr, within: Expr) -> Expr:
        line, along = panel * PADDING + inner, step * STEP + within
        flipped = matrix[line, along].astype("int64") ^ flip
        value = tirx.reinterpret("int8", flipped.astype("uint8"))
        return tirx.if_then_else(tirx.all(line < lines, along < k), value, tirx.const(0, "int8"))

    reshaped = te.compute((panels, steps, wide(PADDING), wide(STEP)), element, "reshaped")
    schedule = f.part((reshaped, _lines(target, steps)))
    panel, step, inner, within = schedule.get_loops("reshaped")
    spread(schedule, inner, step, panel)
    schedule.unroll(within)


def sum_lines(f: CFunction) -> None:
    """The sums of a reshaped operand's rows or columns."""
    source, target = f.pointer("source", "int8"), f.pointer("target", "int32")
    panels, steps = f.integer("panels"), f.integer("steps")
    reshaped = f.tensor((panels, steps, PADDING, STEP), _lines(source, steps))
    step, within = axis_of(steps), axis_of(STEP)

    def total(panel: Expr, inner: Expr) -> Expr:
        return te.sum(reshaped[panel, step, inner, within].astype("int32"), [step, within])

    sums = te.compute((panels, wide(PADDING)), total, "sums")
    schedule = f.part((sums, Strided(target, (PADDING, 1))))
    kept = schedule.cache_write("sums", 0, "local")
    panel, inner, along, last = schedule.get_loops("sums")
    schedule.reverse_compute_at(kept, inner)
    spread(schedule, inner, panel)
    schedule.decompose_reduction("sums", along)
    schedule.unroll(last)


def gemm(f: CFunction, plan: GpuPlan | None, dtype: str) -> None:
    """c = stage(a * b + the zero points' terms + bias). With no plan, a work item makes one result.

    `columns` holds four arrays of a value for each column: the bias, b's zero points, the
    multipliers and the shifts.
    """
    a, b = f.pointer("a", "int8"), f.pointer("b", "int8")
    row_sums, column_sums = f.pointer("row_sums", "int32"), f.pointer("column_sums", "int32")
    columns, c = f.pointer("columns", "int32"), f.pointer("c", dtype)
    strips, panels, steps = map(f.integer, ("strips", "panels", "steps"))
    row_stride, column_stride = f.integer("row_stride"), f.integer("column_stride")
    k, rounding = f.integer("k"), f.integer("rounding")
    names = ("a_zero_point", "low", "high", "zero_point", "offset")
    constants = {name: f.integer(name).astype("int32") for name in names}

    extents = {"strip": strips, "row": PADDING, "panel": panels, "column": PADDING}
    strides = (steps * PADDING * STEP, STEP, PADDING * STEP, 1)
    left = f.tensor((strips, PADDING, steps, STEP), Strided(a, strides))
    right = f.tensor((panels, steps, PADDING, STEP), _lines(b, steps))
    by_column = (PADDING, 1)
    bias = f.tensor([*extents.values()], Strided(columns, (0, 0, *by_column)))
    extents |= {"step": steps, "depth": STEP}
    sums = multiply(extents, [(left, A_AXES), (right, B_AXES)], product_in("int32"), bias)
    row_sum = f.tensor((strips, PADDING), Strided(row_sums, by_column))
    column_sum = f.tensor((panels, PADDING), Strided(column_sums, by_column))
    b_zero_point, multiplier, shift = (
        f.tensor((panels, PADDING), Strided(columns, by_column, n * panels * PADDING))
        for n in (1, 2, 3)
    )

    def total(*at: Expr) -> Expr:
        """As subtract_outer_product has it for the CPU."""
        a_zero, b_zero = unsigned(constants["a_zero_point"]), unsigned(b_zero_point(*at[2:]))
        row_term = b_zero * (unsigned(row_sum(*at[:2])) - k.astype("uint32") * a_zero)
        return signed(unsigned(sums(*at)) - a_zero * unsigned(column_sum(*at[2:])) - row_term)

    totals = te.compute(sums.shape, total, "totals")

    def finish(*at: Expr) -> Expr:
        factors = {"multipliers": multiplier(*at[2:]), "shifts": shift(*at[2:])}
        around = _Values(constants | factors, dtype, OpenClArithmetic())
        if dtype == "int32":
            return epilogues.clamp(totals(*at), around)
        scaled = tirx.const(0, "int32")
        for name, code in enum("emll_rounding", "EMLL_ROUND_").items():
            scale = getattr(epilogues, f"scale_{name}")
            scaled = tirx.if_then_else(rounding == code, scale(totals(*at), around), scaled)
        return epilogues.narrow(scaled, around)

    view = Strided(c, (PADDING * row_stride, row_stride, PADDING * column_stride, column_stride))
    _schedule_gemm(f.part((te.compute(sums.shape, finish, "result"), view)), plan)


@dataclass
class _Values(epilogues.Surroundings):
    values: dict[str, Expr]
    result_type: str
    ops: Arithmetic

    def constant(self, name: str, dtype: str) -> Expr:
        return self.values[name]

    per_column = constant


def _schedule_gemm(schedule: s_tir.Schedule, plan: GpuPlan | None) -> None:
    strip, row, panel, column = schedule.get_loops("result")
    rows, columns = (plan.rows, plan.columns) if plan else (1, 1)
    tile_row, row = schedule.split(row, [None, rows])
    tile_column, column = schedule.split(column, [None, columns])
    schedule.reorder(strip, tile_row, panel, tile_column, row, column)
    for block in ("totals", "sums"):
        schedule.compute_at(block, tile_column)
        schedule.set_scope(block, 0, "local")
    spread(schedule, schedule.fuse(panel, tile_column), schedule.fuse(strip, tile_row))
    if not plan:
        return
    *_, row, column, step, _ = schedule.get_loops("sums")
    schedule.reorder(step, row, column)
    starting = schedule.decompose_reduction("sums", step)
    schedule.tensorize(row, register_step(plan), preserve_unit_iters=False)
    # With constant indices alone, a driver can keep the sums in registers.
    for block in (starting, "totals"):
        *_, row, column = schedule.get_loops(block)
        schedule.unroll(row)
        schedule.vectorize(column)


def _lines(pointer: Pointer, steps: Expr) -> Strided:
    return Strided(pointer, (steps * PADDING * STEP, PADDING * STEP, STEP, 1))
