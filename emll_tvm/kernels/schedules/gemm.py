"""The GEMM kernel: for every strip of rows and panel of weights, one tile in registers."""

from tvm import s_tir, te
from tvm.ir import Expr

from emll_tvm.kernels.compute import output_stages
from emll_tvm.kernels.compute.gemm import multiply, multiply_direct, multiply_twins
from emll_tvm.kernels.intrinsics.multiply import (
    register_direct,
    register_multiply,
    register_start,
    register_twins,
)
from emll_tvm.kernels.schedules.function import CFunction, Pointer, Strided
from emll_tvm.kernels.schedules.prefetch import prefetch
from emll_tvm.spec.limits import CACHE_LINE
from emll_tvm.spec.paths import KernelPath
from emll_tvm.spec.settings import Settings


def gemm(f: CFunction, path: KernelPath, settings: Settings, rows: int, *, fused: bool) -> None:
    """emll_gemm_kernel. It stores the sums, or if `fused` clamps or requantizes them first."""
    product, columns = path.product, path.columns
    quantized = product.sums == "int32"
    a, a_stride = f.pointer("a", path.a_type), f.integer("a_stride")
    b, b_stride = f.pointer("b", product.weights), f.integer("b_stride")
    steps, strips, panels = (f.integer(name) for name in ("steps", "strips", "panels"))
    c = f.pointer("c", product.fused_result if fused else product.sums, written=True)
    c_stride = f.integer("c_stride")
    start, start_stride = f.pointer("start", product.sums), f.integer("start_stride")
    start_step = f.integer("start_step")
    limits = f.pointer("limits", "int32" if quantized else "float32")
    multipliers, shifts = f.pointer("multipliers", "int32"), f.pointer("shifts", "int32")
    channel_step = f.integer("channel_step")
    ahead = f.state("ahead")

    rows *= 1 + path.twin  # twins take the place of rows
    tile = (strips, rows, panels, columns)
    first = f.tensor(
        tile, Strided(start, (rows * start_stride, start_stride, start_step * columns, 1))
    )
    sums, intrinsic = _product(f, path, settings, (a, a_stride), (b, b_stride), first, steps, ahead)
    if fused and quantized:
        factors = [
            f.tensor((panels, columns), Strided(pointer, (channel_step * columns, 1)))
            for pointer in (multipliers, shifts)
        ]
    bounds = f.tensor((3 if quantized else 2,), Strided(limits, (1,)))

    def finish(*at: Expr) -> Expr:
        total = first(*at) + sums(*at) if path.direct else sums(*at)
        if not fused:
            return total
        if not quantized:
            return output_stages.clamp(total, bounds(0), bounds(1)).astype(c.dtype)
        scaled = output_stages.scale_down(f.arithmetic, total, *(x(*at[2:]) for x in factors))
        return output_stages.narrow(scaled, bounds(0), bounds(1), bounds(2), c.dtype)

    result = te.compute(sums.shape, finish, "result")
    schedule = f.part((result, Strided(c, (rows * c_stride, c_stride, columns, 1))))
    shares_start = settings.order != "plain" and not path.direct and rows > 1
    start_tile = register_start(product.sums, rows, columns) if shares_start else None
    schedule_tiles(schedule, intrinsic, start_tile)
    if rows <= 2 and path.edge_columns and not (path.in_place or path.edge_of):
        # The weights of so few rows stream through the caches, and push the bias out of them.
        prefetch(schedule, schedule.get_loops("result")[1], CACHE_LINE)


def _product(
    f: CFunction,
    path: KernelPath,
    settings: Settings,
    a: tuple[Pointer, Expr],
    b: tuple[Pointer, Expr],
    first: te.Tensor,
    steps: Expr,
    ahead: Expr,
) -> tuple[te.Tensor, str]:
    """The sums over the operands as this path reads them, and the intrinsic for a tile of them."""
    (a_data, a_stride), (b_data, b_stride) = a, b
    strips, rows, panels = first.shape[0], int(first.shape[1]), first.shape[2]
    columns, depth, group = path.columns, path.depth, path.row_group
    if path.direct:
        left = f.tensor((strips, rows, steps), Strided(a_data, (rows * a_stride, a_stride, 1)))
        right = f.tensor(
            (panels, columns, steps), Strided(b_data, (columns * b_stride, b_stride, 1))
        )
        sums = multiply_direct(left, right, path.product.sums)
        return sums, register_direct(path, settings, rows, steps, ahead)
    if path.twin:
        left, strides = (
            f.tensor((steps,), Strided(a_data, (1,))),
            (panels * b_stride, b_stride, columns, 1),
        )
        right = f.tensor((2, panels, steps, columns), Strided(b_data, strides))
        return multiply_twins(left, right, first), register_twins(path, settings, steps, ahead)
    groups = path.row_groups(rows)
    view = Strided(a_data, (groups * a_stride, a_stride, group * depth, depth, 1))
    left = f.tensor((strips, groups, steps, group, depth), view)
    across = (columns, b_stride) if path.in_place else (b_stride, (path.edge_of or columns) * depth)
    right = f.tensor((panels, steps, columns, depth), Strided(b_data, (*across, depth, 1)))
    return multiply(left, right, first), register_multiply(path, settings, rows, steps, ahead)


def schedule_tiles(schedule: s_tir.Schedule, intrinsic: str, start_tile: str | None) -> None:
    _, row, panel, column, *_ = schedule.get_loops("sums")
    schedule.reorder(panel, row, column)
    schedule.reverse_compute_at("result", panel, preserve_unit_loops=True)
    if start_tile:
        started = schedule.cache_read("sums", 0, "global")
        schedule.compute_at(started, panel)
    starting = schedule.decompose_reduction("sums", row)
    schedule.tensorize(row, intrinsic, preserve_unit_iters=False)
    if start_tile:
        schedule.tensorize(schedule.get_loops(started)[2], start_tile, preserve_unit_iters=False)
    # Straight-line vector code, so that LLVM keeps the whole tile in registers.
    for block in (starting, "result"):
        *others, lanes = schedule.get_loops(block)[2:]
        for loop in others:
            schedule.unroll(loop)
        schedule.vectorize(lanes)
