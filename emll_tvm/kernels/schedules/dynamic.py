"""What a layer with float inputs and quantized weights runs in each call."""

from tvm import te, tirx
from tvm.ir import Expr

from emll_tvm.kernels.compute import dynamic, output_stages
from emll_tvm.kernels.compute.arithmetic import rounded, wide
from emll_tvm.kernels.compute.gemm import multiply
from emll_tvm.kernels.intrinsics.multiply import register_int4, register_multiply
from emll_tvm.kernels.schedules.function import CFunction, Extent, Pointer, Strided
from emll_tvm.kernels.schedules.gemm import schedule_tiles
from emll_tvm.spec.paths import F32_S4, INT4_BLOCK, KernelPath
from emll_tvm.spec.settings import Settings

CHUNK = 32  # values of a row that are quantized at a time; for int4, a block
SHORT_RUN = 8


def gemm(f: CFunction, path: KernelPath, settings: Settings, rows: int, *, fused: bool) -> None:
    """emll_dynamic_kernel. There is none without its output stage."""
    assert fused
    int4, columns, depth, group = path.product == F32_S4, path.columns, path.depth, path.row_group
    a, a_stride = f.pointer("a", path.a_type), f.integer("a_stride")
    b, b_stride = f.pointer("b", path.product.weights), f.integer("b_stride")
    steps, strips, panels = (f.integer(name) for name in ("steps", "strips", "panels"))
    c, c_stride = f.pointer("c", "float32", written=True), f.integer("c_stride")
    row_scales = f.pointer("row_scales", "float32")
    row_zero_points = f.pointer("row_zero_points", "int32")
    column_sums = f.pointer("column_sums", path.product.sums)
    scales, zero_points = f.pointer("scales", "float32"), f.pointer("zero_points", "uint8")
    bias, limits, zeros = (
        f.pointer("bias", "float32"),
        f.pointer("limits", "float32"),
        f.pointer("zeros", "int32"),
    )
    ahead = f.state("ahead")

    def per_column(pointer: Pointer) -> te.Tensor:
        return f.tensor((panels, columns), Strided(pointer, (columns, 1)))

    groups, step = path.row_groups(rows), (group * depth, depth, 1)
    if int4:
        half, record = INT4_BLOCK // 2, _record(path)
        read = (groups * a_stride, a_stride, record, half * group, *step)
        left = f.tensor(
            (strips, groups, steps, 2, half // depth, group, depth),
            Strided(a, read, path.block_header),
        )
        read_b = (b_stride, half * columns, columns * depth, depth, 1)
        right = f.tensor((panels, steps, half // depth, columns, depth), Strided(b, read_b))
        per_block = (
            f.tensor((panels, steps, columns), Strided(pointer, (steps * columns, columns, 1)))
            for pointer in (scales, zero_points)
        )
        sums = dynamic.multiply_int4(left, right, next(per_block), next(per_block), rows)
        intrinsic = register_int4(path, settings, rows, steps, ahead)
    else:
        left = f.tensor(
            (strips, groups, steps, group, depth), Strided(a, (groups * a_stride, a_stride, *step))
        )
        right = f.tensor(
            (panels, steps, columns, depth), Strided(b, (b_stride, columns * depth, depth, 1))
        )
        sums = multiply(
            left, right, f.tensor((strips, rows, panels, columns), Strided(zeros, (0, 0, 0, 1)))
        )
        column_scale = per_column(scales)
        intrinsic = register_multiply(path, settings, rows, steps, ahead)

    row_scale = f.tensor((strips, rows), Strided(row_scales, (rows, 1)))
    row_zero_point = f.tensor((strips, rows), Strided(row_zero_points, (rows, 1)))
    column_sum, added = per_column(column_sums), per_column(bias)
    bounds = f.tensor((2,), Strided(limits, (1,)))

    def finish(*at: Expr) -> Expr:
        row, column = at[:2], at[2:]
        total = sums(*at) - row_zero_point(*row).astype(sums.dtype) * column_sum(*column)
        if not int4:
            total = total.astype("float32") * column_scale(*column)
        value = dynamic.dequantize(total, row_scale(*row), added(*column))
        return output_stages.clamp(value, bounds(0), bounds(1))

    result = te.compute(sums.shape, finish, "result")
    schedule = f.part((result, Strided(c, (rows * c_stride, c_stride, columns, 1))))
    schedule_tiles(schedule, intrinsic, None)


def quantize_rows(f: CFunction, path: KernelPath) -> None:
    """emll_quantize_kernel: a [m, k] into groups of rows, `target_stride` apart."""
    source, stride = f.pointer("source", "float32"), f.integer("source_stride")
    target, group_stride = (
        f.pointer("target", path.a_type, written=True),
        f.integer("target_stride"),
    )
    m, k = f.integer("rows"), f.integer("columns")
    scales, inverses = (f.pointer(name, "float32", written=True) for name in ("scales", "inverses"))
    zero_points = f.pointer("zero_points", "int32", written=True)
    group, record = path.row_group, _record(path)
    _find_factors(f, f.tensor((m, k), Strided(source, (stride, 1))), scales, inverses, zero_points)

    def store(first: Expr, count: Extent, steps: Extent, run: int, *, edge: bool) -> None:
        """Beyond a's last row that row is repeated, and beyond its last column are zeros."""
        a = f.tensor((m, k), Strided(source, (stride, 1)))
        inverse, zero_point = (f.tensor((m,), Strided(x, (1,))) for x in (inverses, zero_points))

        def element(outer: Expr, chunk: Expr, step: Expr, inner: Expr, within: Expr) -> Expr:
            row = te.min(outer * group + inner, m - 1) if group > 1 else outer
            column = first + chunk * CHUNK + step * run + within
            ops = f.scalar_arithmetic if edge else f.arithmetic
            x = dynamic.quantize(ops, a(row, column), inverse(row), zero_point(row)).astype(
                path.a_type
            )
            return tirx.if_then_else(column < k, x, tirx.const(0, path.a_type)) if edge else x

        shape = [wide(extent) for extent in ((m - 1) // group + 1, count, steps, group, run)]
        offset = first // CHUNK * record + path.block_header + first % CHUNK * group
        view = Strided(target, (group_stride, record, group * run, run, 1), offset)
        schedule = f.part((te.compute(shape, element, "quantized"), view))
        if not edge:
            *_, step, inner, within = schedule.get_loops("quantized")
            for loop in (step, inner) if isinstance(steps, int) else (inner,):
                schedule.unroll(loop)
            schedule.vectorize(within)

    run = path.depth if group > 1 else CHUNK
    store(wide(0), k // CHUNK, CHUNK // run, run, edge=False)
    store(k // CHUNK * CHUNK, 1, k % CHUNK // SHORT_RUN, SHORT_RUN, edge=False)
    padded = CHUNK if path.product == F32_S4 else path.depth
    done, end = k // SHORT_RUN * SHORT_RUN, ((k - 1) // padded + 1) * padded
    store(done, 1, (end - done) // path.depth, path.depth, edge=True)


def _find_factors(
    f: CFunction, a: te.Tensor, scales: Pointer, inverses: Pointer, zero_points: Pointer
) -> None:
    """The order of minima and maxima makes no difference, so LLVM vectorizes their loop itself."""
    rows, along = a.shape[:1], te.reduce_axis((wide(0), a.shape[1]), "along")
    low, high = te.compute(rows, lambda row: dynamic.extremes(a[row, along], along), "extremes")

    def factors(row: Expr) -> tuple[Expr, Expr, Expr]:
        scale = dynamic.scale_for(low(row), high(row), 255)
        scale = dynamic.nan_if_infinite(scale)  # so that the row's results are too
        inverse = dynamic.inverse_of(scale)
        return scale, inverse, -128 - f.scalar_arithmetic.round_to_even(rounded(low(row) * inverse))

    views = (Strided(pointer, (1,)) for pointer in (scales, inverses, zero_points))
    schedule = f.part(*zip(te.compute(rows, factors, "factors"), views, strict=True))
    schedule.compute_at("extremes", schedule.get_loops("factors_v0")[0])
    schedule.decompose_reduction("extremes", schedule.get_loops("extremes")[-1])


def sum_blocks(f: CFunction, path: KernelPath) -> None:
    """emll_move_kernel: writes each row's negated sum twice into the header of each block."""
    source, stride = f.pointer("source", "int8"), f.integer("source_stride")
    target, target_stride = f.pointer("target", "int16", written=True), f.integer("target_stride")
    groups, blocks = f.integer("groups"), f.integer("blocks")
    group, run = path.row_group, path.depth if path.row_group > 1 else CHUNK
    view = Strided(source, (stride, _record(path), group * run, run, 1), path.block_header)
    a = f.tensor((groups, blocks, CHUNK // run, group, run), view)
    step, within = (te.reduce_axis((wide(0), wide(n)), "along") for n in (CHUNK // run, run))
    sums = te.compute(
        (groups, blocks, wide(group)),
        lambda outer, block, inner: te.sum(
            a[outer, block, step, inner, within].astype("int16"), [step, within]
        ),
        "sums",
    )
    negated = te.compute((*sums.shape, wide(2)), lambda *at: -sums(*at[:3]), "negated")
    schedule = f.part((negated, Strided(target, (target_stride, _record(path) // 2, 2, 1))))
    schedule.compute_at("sums", schedule.get_loops("negated")[2], preserve_unit_loops=True)
    schedule.decompose_reduction("sums", schedule.get_loops("sums")[-2])


def _record(path: KernelPath) -> int:
    """Elements from a chunk of a group of rows to the next."""
    return CHUNK * path.row_group + path.block_header
