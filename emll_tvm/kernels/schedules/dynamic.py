"""The kernel that quantizes the float inputs of a layer with quantized weights."""

from tvm import te, tirx
from tvm.ir import Expr

from emll_tvm.kernels.compute import dynamic
from emll_tvm.kernels.compute.arithmetic import Extent, axis_of, rounded, wide
from emll_tvm.kernels.schedules.call import Call
from emll_tvm.kernels.schedules.function import CFunction, Pointer, Strided
from emll_tvm.spec.paths import KernelPath

CHUNK = 32  # values of a row that are quantized at a time; for int4, a block
SHORT_RUN = 8


def quantize_rows(f: CFunction, path: KernelPath) -> None:
    """Quantizes a [m, k] into groups of rows, `c_stride` apart, and writes each row's factors."""
    call = Call(f)
    source, stride = call.matrix("a", "float32")
    target, group_stride = call.matrix("c", path.a_type)
    m, k = call.argument("rows"), call.argument("columns")
    scales, inverses = (call.row_factors(name, "float32") for name in ("scale", "inverse"))
    zero_points = call.row_factors("zero_point", "int32")
    group, record = path.row_group, _record(path)
    _find_factors(f, f.tensor((m, k), Strided(source, (stride, 1))), scales, inverses, zero_points)

    def store(first: Expr, count: Extent, steps: Extent, run: int, *, edge: bool) -> None:
        """Beyond a's last row that row is repeated, and beyond its last column are zeros."""
        a = f.tensor((m, k), Strided(source, (stride, 1)))
        inverse, zero_point = (f.tensor((m,), x) for x in (inverses, zero_points))

        def element(outer: Expr, chunk: Expr, step: Expr, inner: Expr, within: Expr) -> Expr:
            row = te.min(outer * group + inner, m - 1) if group > 1 else outer
            column = first + chunk * CHUNK + step * run + within
            ops = f.scalar_arithmetic if edge else f.arithmetic
            x = dynamic.quantize(ops, a(row, column), inverse(row), zero_point(row))
            x = x.astype(path.a_type)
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
    padded = path.k_per_step
    done, end = k // SHORT_RUN * SHORT_RUN, ((k - 1) // padded + 1) * padded
    store(done, 1, (end - done) // path.depth, path.depth, edge=True)
    if path.block_header:
        sum_blocks(f, path, target, group_stride, (m - 1) // group + 1, (k - 1) // CHUNK + 1)


def _find_factors(f: CFunction, a: te.Tensor, *views: Strided) -> None:
    """The order of minima and maxima makes no difference, so LLVM vectorizes their loop itself."""
    rows, along = a.shape[:1], axis_of(a.shape[1])
    low, high = te.compute(rows, lambda row: dynamic.extremes(a[row, along], along), "extremes")

    def factors(row: Expr) -> tuple[Expr, Expr, Expr]:
        scale = dynamic.scale_for(low(row), high(row), 255)
        scale = dynamic.nan_if_infinite(scale)  # so that the row's results are too
        inverse = dynamic.inverse_of(scale)
        return scale, inverse, -128 - f.scalar_arithmetic.round_to_even(rounded(low(row) * inverse))

    schedule = f.part(*zip(te.compute(rows, factors, "factors"), views, strict=True))
    schedule.compute_at("extremes", schedule.get_loops("factors_v0")[0])
    schedule.decompose_reduction("extremes", schedule.get_loops("extremes")[-1])


def sum_blocks(
    f: CFunction, path: KernelPath, source: Pointer, stride: Extent, groups: Extent, blocks: Extent
) -> None:
    """Writes each row's negated sum twice into the header of each block."""
    target = f.typed(source, "int16") + source.offset // 2
    group, run = path.row_group, path.depth if path.row_group > 1 else CHUNK
    view = Strided(source, (stride, _record(path), group * run, run, 1), path.block_header)
    a = f.tensor((groups, blocks, CHUNK // run, group, run), view)
    step, within = axis_of(CHUNK // run), axis_of(run)

    def total(outer: Expr, block: Expr, inner: Expr) -> Expr:
        return te.sum(a[outer, block, step, inner, within].astype("int16"), [step, within])

    sums = te.compute((wide(groups), wide(blocks), wide(group)), total, "sums")
    negated = te.compute((*sums.shape, wide(2)), lambda *at: -sums(*at[:3]), "negated")
    schedule = f.part((negated, Strided(target, (stride // 2, _record(path) // 2, 2, 1))))
    schedule.compute_at("sums", schedule.get_loops("negated")[2], preserve_unit_loops=True)
    schedule.decompose_reduction("sums", schedule.get_loops("sums")[-2])


def _record(path: KernelPath) -> int:
    """Elements from a chunk of a group of rows to the next."""
    return CHUNK * path.row_group + path.block_header
