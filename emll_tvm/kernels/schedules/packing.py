"""Kernels that change a layout: whole vectors for the interior, single elements for the edges."""

from collections.abc import Sequence

from tvm import te, tirx
from tvm.ir import Expr
from tvm.s_tir import Schedule

from emll_tvm.kernels.compute import packing
from emll_tvm.kernels.compute.arithmetic import Extent, wide
from emll_tvm.kernels.intrinsics.transpose import VECTOR_BYTES, register_transpose
from emll_tvm.kernels.schedules.call import Call
from emll_tvm.kernels.schedules.function import CFunction, Pointer, Strided
from emll_tvm.spec.limits import CACHE_LINE
from emll_tvm.spec.paths import KernelPath
from emll_tvm.spec.types import size_of

SHORTEST_RUN = 8  # elements of a row of a that are packed as a vector
PREFETCH_STEPS = 8  # how far ahead of the rows in hand a row-major b is asked for


def pack_weights(f: CFunction, path: KernelPath, *, k_contiguous: bool) -> None:
    """Moves b [k, n] into panels, `c_stride` apart.

    K is padded with zeros to a whole step. The columns beyond n are not written.
    """
    dtype, columns, depth = path.product.weights, path.stored_columns, path.depth
    source, stride, target, panel_stride, k, n = _parameters(f, dtype, dtype)
    down, across = (1, stride) if k_contiguous else (stride, 1)
    panels, rest, steps, step_size = n // columns, n % columns, k // depth, columns * depth
    vector_bytes = min(VECTOR_BYTES, path.b_step_bytes)
    last_source, last_target = source + panels * columns * across, target + panels * panel_stride

    def copy(start: tuple[Pointer, Pointer], step: Extent, shape: Sequence[Extent]) -> None:
        """[panel, step, column, depth] from `step` on, at most one column's step at a time."""
        read = (columns * across, depth * down, across, down)
        b = f.tensor(shape, Strided(start[0], read, step * depth * down))
        view = Strided(start[1], (panel_stride, step_size, depth, 1), step * step_size)
        schedule = f.part((packing.permute(b, (0, 1, 2, 3)), view))
        _, along, column, within = schedule.get_loops("moved")
        # No innermost loop may be dense on both sides, or LLVM would call memcpy.
        if not isinstance(shape[3], int):
            schedule.reorder(within, column)
        elif not isinstance(shape[2], int):
            schedule.reorder(column, along)
        if isinstance(shape[3], int) and k_contiguous and depth > 1:
            schedule.vectorize(within)

    whole, last = (source, target), (last_source, last_target)
    if k_contiguous:
        side = vector_bytes // (depth * size_of(dtype))
        done = steps // side * side

        def squares(
            start: tuple[Pointer, Pointer], count: Extent, groups: Extent, step: Extent, run: int
        ) -> None:
            read = (columns * stride, run * depth, side * stride, stride, depth, 1)
            written = (panel_stride, run * step_size, side * depth, step_size, depth, 1)
            b = Strided(start[0], read, step * depth)
            packed = Strided(start[1], written, step * step_size)
            shape = (count, (steps - step) // run, groups, side, run, depth)
            _transpose_tiles(f, b, packed, shape, columns if run > side else 0, vector_bytes)

        # Whole cache lines first: the rows of a panel may be too many for one set of the cache.
        line = side * CACHE_LINE // vector_bytes
        squares(whole, panels, columns // side, 0, line)
        squares(whole, panels, columns // side, steps // line * line, side)
        copy(whole, done, (panels, steps % side, columns, depth))
        covered = rest // side * side
        squares(last, 1, rest // side, 0, side)
        copy(last, done, (1, steps % side, covered, depth))
        odd = (last_source + covered * stride, last_target + covered * depth)
        copy(odd, 0, (1, steps, rest % side, depth))
    else:
        b = Strided(source, (depth * stride, columns, stride, 1, 1))
        packed = Strided(target, (step_size, panel_stride, depth, 1, 1))
        shape = (steps, panels, depth, columns, 1)
        _transpose_tiles(f, b, packed, shape, PREFETCH_STEPS * depth, vector_bytes)
        copy(last, 0, (1, steps, rest, depth))

    if depth > 1:
        partial = _ceil_div(k % depth, depth)
        zeros = packing.zeros((partial, _ceil_div(n, columns), wide(step_size)), dtype)
        schedule = f.part((zeros, Strided(target, (0, panel_stride, 1), steps * step_size)))
        schedule.vectorize(schedule.get_loops("zeros")[-1])
        copy(whole, steps, (panels, 1, columns, k % depth))
        copy(last, steps, (1, 1, rest, k % depth))


def pack_rows(f: CFunction, path: KernelPath, source_type: str) -> None:
    """Moves a row-major a [m, k] into groups of rows, `c_stride` apart."""
    source, stride, target, group_stride, m, k = _parameters(f, source_type, path.a_type)
    group, types = path.row_group, (path.a_bytes_type, path.a_type)

    def store(first_k: Expr, offset: Expr, shape: Sequence[Extent]) -> Schedule:
        """`shape` is [chunk, step, member, depth]. The members of a group lie a step apart."""
        a = f.tensor((m, k), Strided(source, (stride, 1)))
        extents = tuple(map(wide, (_ceil_div(m, group), *shape)))
        grouped = packing.group_rows(a, extents, first_k, types)
        steps, run = shape[1], path.depth if group > 1 else shape[3]
        strides = (group_stride, steps * run * group, run * group, run, 1)
        return f.part((grouped, Strided(target, strides, offset)))

    def vectors(first_k: Expr, offset: Expr, count: Extent, chunk: int) -> None:
        run = min(path.depth, chunk) if group > 1 else chunk  # elements that stay together
        schedule = store(first_k, offset, (count, chunk // run, group, run))
        *_, step, member, within = schedule.get_loops("grouped")
        schedule.unroll(step)
        schedule.unroll(member)
        schedule.vectorize(within)

    # The last run of a row reaches back into the one before, which is then written over it. What
    # follows a row is left as it was, since it meets only the zeros that pad the weights.
    short, rest = SHORTEST_RUN, k % SHORTEST_RUN
    overlaps = te.min(rest, te.min(k // short, wide(1)))
    vectors(k - short, (k - rest) * group + rest - short, overlaps, short)
    done: Expr = wide(0)
    for chunk in (32 // size_of(source_type), short):
        vectors(done, done * group, (k - done) // chunk, chunk)
        done = k // chunk * chunk
    half = short // 2  # for rows that are shorter than a run
    vectors(wide(0), wide(0), tirx.Select(k < short, k // half, wide(0)), half)
    singles = tirx.Select(k < short, k % half, wide(0))
    schedule = store(k - singles, k - singles, (1, 1, group, singles))
    *_, member, within = schedule.get_loops("grouped")
    schedule.reorder(within, member)  # or LLVM would call memcpy
    schedule.unroll(member)


def transpose(f: CFunction, dtype: str) -> None:
    """Moves [rows, columns] into [columns, rows]."""
    source, stride, target, target_stride, rows, columns = _parameters(f, dtype, dtype)
    side, line = (size // size_of(dtype) for size in (VECTOR_BYTES, CACHE_LINE))
    # Whole cache lines first: the target's rows may be too many for one set of the cache.
    for first_row, run in ((wide(0), line), (rows // line * line, side)):
        read = (run * stride, side, side * stride, stride, 1, 1)
        written = (run, side * target_stride, side, target_stride, 1, 1)
        before = Strided(source, read, first_row * stride)
        shape = ((rows - first_row) // run, columns // side, run // side, side, side, 1)
        _transpose_tiles(f, before, Strided(target, written, first_row), shape)
    whole_rows = rows // side * side
    for row, height, width in (
        (wide(0), whole_rows, columns % side),
        (whole_rows, rows % side, columns),
    ):
        column = columns - width
        edge = f.tensor((height, width), Strided(source, (stride, 1), row * stride + column))
        view = Strided(target, (target_stride, 1), column * target_stride + row)
        f.part((packing.permute(edge, (1, 0)), view))


def _parameters(
    f: CFunction, source_type: str, target_type: str
) -> tuple[Pointer, Expr, Pointer, Expr, Expr, Expr]:
    call = Call(f)
    source, target = call.matrix("a", source_type), call.matrix("c", target_type)
    return *source, *target, call.argument("rows"), call.argument("columns")


def _transpose_tiles(
    f: CFunction,
    source: Strided,
    target: Strided,
    shape: Sequence[Extent],
    prefetch_rows: int = 0,
    vector_bytes: int = VECTOR_BYTES,
) -> None:
    """[..., row, column, unit] into [..., column, row, unit]."""
    outer, dtype = len(shape) - 3, source.pointer.dtype
    moved = packing.permute(f.tensor(shape, source), (*range(outer), outer + 1, outer, outer + 2))
    schedule = f.part((moved, target))
    rows, columns, unit = (int(extent) for extent in shape[outer:])
    intrinsic = register_transpose(dtype, rows, columns, unit, prefetch_rows, vector_bytes)
    schedule.tensorize(schedule.get_loops("moved")[outer], intrinsic, preserve_unit_iters=False)


def _ceil_div(value: Expr, divisor: int) -> Expr:
    # TVM's analysis of stages rejects the usual (value + divisor - 1) // divisor.
    return (value - 1) // divisor + 1
