"""The kernel that quantizes the float inputs of a layer with quantized weights."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from tvm import te, tirx
from tvm.ir import Expr

from emll_tvm.kernels.compute import dynamic
from emll_tvm.kernels.compute.arithmetic import Extent, axis_of, real, rounded, signed, wide
from emll_tvm.kernels.compute.packing import zeros
from emll_tvm.kernels.compute.scale_blocks import HEADER_WORDS, MAGIC, SCALE, START, SUM
from emll_tvm.kernels.schedules.call import Call
from emll_tvm.kernels.schedules.function import CFunction, Pointer, Strided
from emll_tvm.spec.paths import KernelPath

CHUNK = 32  # values of a row that are quantized at a time, unless the product has blocks
SHORT_RUN = 8
_ONE = 0x3F800000  # as a float

# From a group of rows, a chunk and a member of the group, to an inverse scale and a zero point.
Factors = Callable[[Expr, Expr, Expr], tuple[Expr, Expr]]


class FloatRows(NamedTuple):
    """Floats [m, k], and where their groups of quantized rows go. Strides count elements."""

    source: Pointer
    stride: Extent
    target: Pointer
    group_stride: Extent
    m: Extent
    k: Extent


def quantize_rows(f: CFunction, path: KernelPath) -> None:
    """Quantizes a [m, k] into groups of rows, `c_stride` apart, and writes each row's factors."""
    call, blocks = Call(f), path.product.blocks
    m, k = call.argument("rows"), call.argument("columns")
    rows = FloatRows(*call.matrix("a", "float32"), *call.matrix("c", path.a_type), m, k)
    scales, inverses = (call.row_factors(name, "float32") for name in ("scale", "inverse"))
    zero_points = call.row_factors("zero_point", "int32")
    if blocks and blocks.input_scales:
        ones = te.compute((m,), lambda _: real(1), "ones")
        f.part((ones, scales), (zeros((m,), "int32"), zero_points))
        quantize_blocks(f, path, rows, call.argument("initial").astype("int32"))
        return
    _find_factors(f, _floats(f, rows), path.a_bytes_type, scales, inverses, zero_points)

    def factors(outer: Expr, _: Expr, member: Expr) -> tuple[Expr, Expr]:
        row = _row(path, rows, outer, member)
        return f.tensor((m,), inverses)(row), f.tensor((m,), zero_points)(row)

    _store_values(f, path, rows, factors)
    if blocks:
        _write_headers(f, path, rows, call.argument("initial").astype("int32"))


def quantize_blocks(
    f: CFunction, path: KernelPath, rows: FloatRows, start_factor: Expr | int
) -> None:
    """With a scale for each block. Its inverse waits in the header, in the place of the sum."""
    size, (groups, count, members) = path.k_per_step, _header_shape(path, rows)
    whole = rows.k // size

    def find_scales(first: Extent, blocks: Extent, *, edge: bool) -> None:
        a, along = _floats(f, rows), axis_of(size)

        def largest(outer: Expr, block: Expr, member: Expr) -> Expr:
            column = (block + first) * size + along
            x = a(_row(path, rows, outer, member), te.min(column, rows.k - 1) if edge else column)
            return te.max(signed(x) & 0x7FFFFFFF, along)  # as integers, so that NaN is the largest

        def factors(*at: Expr) -> tuple[Expr, Expr]:
            scale = dynamic.scale_for(real(0), tirx.reinterpret("float32", reach(*at)), 127)
            scale = dynamic.nan_if_infinite(scale)
            return signed(scale), signed(dynamic.inverse_of(scale))

        reach = te.compute((groups, wide(blocks), members), largest, "reach")
        views = (_header(f, path, rows, word, first) for word in (SCALE, SUM))
        schedule = f.part(*zip(te.compute(reach.shape, factors, "factors"), views, strict=True))
        schedule.compute_at("reach", schedule.get_loops("factors_v0")[-1], preserve_unit_loops=True)
        schedule.decompose_reduction("reach", schedule.get_loops("reach")[-1])

    def factors(*at: Expr) -> tuple[Expr, Expr]:
        inverses = f.tensor((groups, count, members), _header(f, path, rows, SUM))
        return tirx.reinterpret("float32", inverses(*at)), tirx.const(0, "int32")

    for first, blocks, edge in ((0, whole, False), (whole, (rows.k - 1) // size + 1 - whole, True)):
        if not _is_none(blocks):
            find_scales(first, blocks, edge=edge)
    _store_values(f, path, rows, factors)
    _write_headers(f, path, rows, start_factor)


def _store_values(f: CFunction, path: KernelPath, rows: FloatRows, factors: Factors) -> None:
    """Beyond a's last row that row is repeated, and beyond its last column are zeros."""
    group, k = path.row_group, rows.k
    size = path.k_per_step if path.product.blocks else CHUNK
    record = size * group + path.block_header

    def store(first: Extent, count: Extent, steps: Extent, run: int, *, edge: bool) -> None:
        if _is_none(count) or _is_none(steps):
            return
        a = _floats(f, rows)

        def element(outer: Expr, chunk: Expr, step: Expr, member: Expr, within: Expr) -> Expr:
            column = first + chunk * size + step * run + within
            ops = f.scalar_arithmetic if edge else f.arithmetic
            x = a(_row(path, rows, outer, member), column)
            x = dynamic.quantize(
                ops, x, *factors(outer, chunk + first // size, member), path.a_bytes_type
            )
            x = x.astype(path.a_type)
            return tirx.if_then_else(column < k, x, tirx.const(0, path.a_type)) if edge else x

        shape = [wide(extent) for extent in ((rows.m - 1) // group + 1, count, steps, group, run)]
        offset = first // size * record + path.block_header + first % size * group
        view = Strided(rows.target, (rows.group_stride, record, group * run, run, 1), offset)
        schedule = f.part((te.compute(shape, element, "quantized"), view))
        if not edge:
            *_, step, member, within = schedule.get_loops("quantized")
            for loop in (step, member) if isinstance(steps, int) else (member,):
                schedule.unroll(loop)
            schedule.vectorize(within)

    run = path.depth if group > 1 else size
    store(0, k // size, size // run, run, edge=False)
    store(k // size * size, 1, k % size // SHORT_RUN, SHORT_RUN, edge=False)
    padded = path.k_per_step
    done, end = k // SHORT_RUN * SHORT_RUN, ((k - 1) // padded + 1) * padded
    store(done, 1, (end - done) // path.depth, path.depth, edge=True)


def _find_factors(f: CFunction, a: te.Tensor, dtype: str, *views: Strided) -> None:
    """The order of minima and maxima makes no difference, so LLVM vectorizes their loop itself."""
    rows, along = a.shape[:1], axis_of(a.shape[1])
    low, high = te.compute(rows, lambda row: dynamic.extremes(a[row, along], along), "extremes")

    def factors(row: Expr) -> tuple[Expr, Expr, Expr]:
        scale = dynamic.scale_for(low(row), high(row), 255)
        scale = dynamic.nan_if_infinite(scale)  # so that the row's results are too
        inverse = dynamic.inverse_of(scale)
        below_zero = f.scalar_arithmetic.round_to_even(rounded(low(row) * inverse))
        return scale, inverse, int(np.iinfo(dtype).min) - below_zero

    schedule = f.part(*zip(te.compute(rows, factors, "factors"), views, strict=True))
    schedule.compute_at("extremes", schedule.get_loops("factors_v0")[0])
    schedule.decompose_reduction("extremes", schedule.get_loops("extremes")[-1])


def _write_headers(
    f: CFunction, path: KernelPath, rows: FloatRows, start_factor: Expr | int
) -> None:
    """All but the blocks' own scales. Only NEON's dot products need the sums."""
    assert path.product.blocks
    groups, count, _ = shape = _header_shape(path, rows)
    if not path.product.blocks.input_scales:
        ones = te.compute(shape, lambda *_: tirx.const(_ONE, "int32"), "ones")
        f.part((ones, _header(f, path, rows, SCALE)))
    if not path.multiply:
        return
    size, group = path.k_per_step, path.row_group
    run, record = path.depth if group > 1 else size, size * group + path.block_header
    view = Strided(rows.target, (rows.group_stride, record, group * run, run, 1), path.block_header)
    a = f.tensor((groups, count, size // run, group, run), view)
    step, within = axis_of(size // run), axis_of(run)

    def total(outer: Expr, block: Expr, member: Expr) -> Expr:
        return te.sum(a[outer, block, step, member, within].astype("int16"), [step, within])

    def word(outer: Expr, block: Expr, number: Expr) -> Expr:
        member = tirx.Select(number < SUM, number * group // SUM, (number - SUM) % group)
        negated = -sums(outer, block, member).astype("int32")
        return tirx.Select(number < SUM, negated * start_factor + MAGIC, negated)

    sums = te.compute(shape, total, "sums")
    words = te.compute((groups, count, wide(SUM + group)), word, "words")
    schedule = f.part((words, _header(f, path, rows, START)))
    _, block, number = schedule.get_loops("words")
    schedule.compute_at("sums", block, preserve_unit_loops=True)
    schedule.decompose_reduction("sums", schedule.get_loops("sums")[-2])
    schedule.unroll(number)


def _header(
    f: CFunction, path: KernelPath, rows: FloatRows, word: int, block: Extent = 0
) -> Strided:
    """[group, block, member], from that word of that block on."""
    record = path.k_per_step * path.row_group // 4 + HEADER_WORDS
    return Strided(f.words(rows.target), (rows.group_stride // 4, record, 1), block * record + word)


def _header_shape(path: KernelPath, rows: FloatRows) -> tuple[Expr, Expr, Expr]:
    groups, blocks = (rows.m - 1) // path.row_group + 1, (rows.k - 1) // path.k_per_step + 1
    return wide(groups), wide(blocks), wide(path.row_group)


def _floats(f: CFunction, rows: FloatRows) -> te.Tensor:
    return f.tensor((rows.m, rows.k), Strided(rows.source, (rows.stride, 1)))


def _row(path: KernelPath, rows: FloatRows, outer: Expr, member: Expr) -> Expr:
    group = path.row_group
    return te.min(outer * group + member, wide(rows.m - 1)) if group > 1 else outer


def _is_none(count: Extent) -> bool:
    """In a model, extents are known."""
    return isinstance(count, int) and count == 0
