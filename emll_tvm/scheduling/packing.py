"""Kernels that change a layout: whole vectors for the interior, single elements for the edges."""

from collections.abc import Sequence

from tvm.ir import Expr

from emll_tvm.compute import packing
from emll_tvm.compute.arithmetic import wide
from emll_tvm.intrinsics.k_loop import CACHE_LINE
from emll_tvm.intrinsics.paths import Path, size_of
from emll_tvm.intrinsics.transpose import VECTOR_BYTES, register_transpose
from emll_tvm.scheduling.function import CFunction, Extent, Pointer, View

PREFETCH_STEPS = 8  # how far ahead of the rows in hand a row-major b is asked for


def pack_weights(f: CFunction, path: Path, *, k_contiguous: bool) -> None:
    """emll_move_kernel: b [k, n] into panels, `target_stride` apart."""
    dtype, columns, depth = path.product.weights, path.columns, path.depth
    source, stride, target, panel_stride, k, n = _parameters(f, dtype, dtype)
    panels, step_size = n // columns, columns * depth

    vector_bytes = min(VECTOR_BYTES, path.b_step_bytes)
    done: Expr = wide(0)  # steps
    if k_contiguous:
        # Whole cache lines first: the rows of a panel may be too many for one set of the cache.
        rows = vector_bytes // (depth * size_of(dtype))
        for steps in (rows * CACHE_LINE // vector_bytes, rows):
            chunks = (k // depth - done) // steps
            read = (columns * stride, steps * depth, rows * stride, stride, depth, 1)
            written = (panel_stride, steps * step_size, rows * depth, step_size, depth, 1)
            _transpose_tiles(
                f,
                View(source, read, done * depth),
                View(target, written, done * step_size),
                (panels, chunks, columns // rows, rows, steps, depth),
                prefetch_rows=columns if steps > rows else 0,
                vector_bytes=vector_bytes,
            )
            done = k // depth // steps * steps
    else:
        done = k // depth
        _transpose_tiles(
            f,
            View(source, (depth * stride, columns, stride, 1, 1)),
            View(target, (step_size, panel_stride, depth, 1, 1)),
            (done, panels, depth, columns, 1),
            prefetch_rows=PREFETCH_STEPS * depth,
            vector_bytes=vector_bytes,
        )

    all_steps, all_panels = _ceil_div(k, depth), _ceil_div(n, columns)
    for first_panel, end_panel, first_step in (
        (wide(0), panels, done),
        (panels, all_panels, wide(0)),
    ):
        b = f.tensor((k, n), View(source, (1, stride) if k_contiguous else (stride, 1)))
        shape = (end_panel - first_panel, all_steps - first_step, wide(columns), wide(depth))
        offset = first_panel * panel_stride + first_step * step_size
        edge = packing.pad_panels(b, shape, first_panel, first_step)
        f.part((edge, View(target, (panel_stride, step_size, depth, 1), offset)))


def pack_rows(f: CFunction, path: Path, source_type: str) -> None:
    """emll_move_kernel: a row-major a [m, k] into groups of rows, `target_stride` apart."""
    source, stride, target, group_stride, m, k = _parameters(f, source_type, path.a_type)
    group, types = path.row_group, (path.product.weights, path.a_type)
    chunk = 32 // size_of(source_type)
    chunks = k // chunk

    def part(first_k: Expr, count: Extent, steps: Extent, depth: int, *, edge: bool) -> None:
        shape = tuple(map(wide, (_ceil_div(m, group), count, steps, group, depth)))
        a = f.tensor((m, k), View(source, (stride, 1)))
        grouped = packing.group_rows(a, shape, first_k, types, edge=edge)
        strides = (group_stride, chunk * group, depth * group, depth, 1)
        schedule = f.part((grouped, View(target, strides, first_k * group)))
        if not edge:
            *_, step, inner, within = schedule.get_loops("grouped")
            schedule.unroll(step)
            schedule.unroll(inner)
            schedule.vectorize(within)

    run = path.depth if group > 1 else chunk  # elements that stay together
    part(wide(0), chunks, chunk // run, run, edge=False)
    part(chunks * chunk, 1, _ceil_div(k % chunk, path.depth), path.depth, edge=True)


def transpose(f: CFunction, dtype: str) -> None:
    """emll_move_kernel: [rows, columns] into [columns, rows]."""
    source, stride, target, target_stride, rows, columns = _parameters(f, dtype, dtype)
    side = VECTOR_BYTES // size_of(dtype)
    _transpose_tiles(
        f,
        View(source, (side * stride, side, stride, 1, 1)),
        View(target, (side, side * target_stride, target_stride, 1, 1)),
        (rows // side, columns // side, side, side, 1),
    )
    whole_rows, whole_columns = rows // side * side, columns // side * side
    for row, height, column, width in (
        (wide(0), whole_rows, whole_columns, columns % side),
        (whole_rows, rows % side, wide(0), columns),
    ):
        edge = f.tensor((height, width), View(source, (stride, 1), row * stride + column))
        view = View(target, (target_stride, 1), column * target_stride + row)
        f.part((packing.permute(edge, (1, 0)), view))


def _parameters(
    f: CFunction, source_type: str, target_type: str
) -> tuple[Pointer, Expr, Pointer, Expr, Expr, Expr]:
    return (
        f.pointer("source", source_type),
        f.integer("source_stride"),
        f.pointer("target", target_type, written=True),
        f.integer("target_stride"),
        f.integer("rows"),
        f.integer("columns"),
    )


def _transpose_tiles(
    f: CFunction,
    source: View,
    target: View,
    shape: Sequence[Extent],
    prefetch_rows: int = 0,
    vector_bytes: int = VECTOR_BYTES,
) -> None:
    """[..., row, column, unit] into [..., column, row, unit]."""
    outer = len(shape) - 3
    moved = packing.permute(f.tensor(shape, source), (*range(outer), outer + 1, outer, outer + 2))
    schedule = f.part((moved, target))
    rows, columns, unit = map(int, shape[outer:])
    intrinsic = register_transpose(
        source.pointer.dtype, rows, columns, unit, prefetch_rows, vector_bytes
    )
    schedule.tensorize(schedule.get_loops("moved")[outer], intrinsic, preserve_unit_iters=False)


def _ceil_div(value: Expr, divisor: int) -> Expr:
    # TVM's analysis of stages rejects the usual (value + divisor - 1) // divisor.
    return (value - 1) // divisor + 1
