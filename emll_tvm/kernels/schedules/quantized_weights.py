"""Kernels that quantize weights [n, k]. They run once for a layer, so they are small, not fast."""

from tvm import te, tirx
from tvm.ir import Expr

from emll_tvm.kernels.compute import dynamic
from emll_tvm.kernels.compute.arithmetic import axis_of, maximum, real, rounded, wide
from emll_tvm.kernels.compute.scale_blocks import HALF_PANEL, from_half, stored, to_half
from emll_tvm.kernels.schedules.call import Call
from emll_tvm.kernels.schedules.function import CFunction, Strided
from emll_tvm.spec.limits import SCALE_BLOCK, SCALE_BLOCK_COLUMNS
from emll_tvm.spec.products import ScaleBlocks

HALF = SCALE_BLOCK // 2


def quantize_int8(f: CFunction) -> None:
    """Symmetric, with a scale for each row."""
    call, n, k = _parameters(f)
    w, along = f.tensor((n, k), Strided(call.operand("a", "float32"), (k, 1))), axis_of(k)
    values, scales = call.operand("c", "int8"), call.array("scales", "float32")
    largest = te.comm_reducer(maximum, lambda _: real(0))
    reach = te.compute((n,), lambda row: largest(te.abs(w[row, along]), along), "reach")
    scale = te.compute((n,), lambda row: dynamic.scale_for(real(0), reach(row), 127), "scale")

    def element(row: Expr, column: Expr) -> Expr:
        inverse, zero = dynamic.inverse_of(scale(row)), tirx.const(0, "int32")
        return dynamic.quantize(f.scalar_arithmetic, w[row, column], inverse, zero)

    quantized = te.compute((n, k), element, "quantized")
    schedule = f.part((scale, Strided(scales, (1,))), (quantized, Strided(values, (k, 1))))
    schedule.compute_at("reach", schedule.get_loops("scale")[0])


def quantize_int4(f: CFunction) -> None:
    """Into the form of MatMulNBits, but with a byte for each zero point."""
    call, n, k = _parameters(f)
    blocks, ops, along = (k - 1) // SCALE_BLOCK + 1, f.scalar_arithmetic, axis_of(SCALE_BLOCK)
    w = f.tensor((n, k), Strided(call.operand("a", "float32"), (k, 1)))

    def weight(row: Expr, column: Expr) -> Expr:
        return w[row, te.min(column, k - 1)]

    def extremes(row: Expr, block: Expr) -> tuple[Expr, Expr]:
        return dynamic.extremes(weight(row, block * SCALE_BLOCK + along), along)

    def steps(x: Expr, scale: Expr, start: Expr) -> Expr:
        moved = ops.round_to_even(rounded(x * dynamic.inverse_of(scale))) + start.astype("int32")
        return te.max(te.min(moved, 15), 0).astype("uint8")

    def factors(*at: Expr) -> tuple[Expr, Expr]:
        scale = dynamic.scale_for(low(*at), high(*at), 15)
        return scale, steps(-low(*at), scale, wide(0))

    def pair(row: Expr, block: Expr, byte: Expr) -> Expr:
        first, factors = block * SCALE_BLOCK + byte * 2, (scale(row, block), zero_point(row, block))
        even, odd = (steps(weight(row, first + n), *factors) for n in range(2))
        return even | odd << tirx.const(4, "uint8")

    low, high = te.compute((n, blocks), extremes, "extremes")
    scale, zero_point = te.compute((n, blocks), factors, "factors")
    pairs = te.compute((n, blocks, wide(HALF)), pair, "pairs")
    schedule = f.part(
        (scale, Strided(call.array("scales", "float32"), (blocks, 1))),
        (zero_point, Strided(call.array("zero_points", "uint8"), (blocks, 1))),
        (pairs, Strided(call.operand("c", "uint8"), (blocks * HALF, HALF, 1))),
    )
    schedule.compute_at("extremes", schedule.get_loops("factors_v0")[1])


def import_blocks(f: CFunction, blocks: ScaleBlocks) -> None:
    """It moves the values, scales and zero points of MatMulNBits. c gets a row for each column of
    bytes. Only scales that become float16 can be rounded.

    Each given block is `steps` of ours. A byte of d holds `d_step` zero points; with more than it
    has room for, they repeat the last.
    """
    call, n, k = _parameters(f)
    bits, size, per_byte = blocks.bits, blocks.size, 8 // blocks.bits
    source_scales, source_blocks = call.matrix("b", "float32")
    source_zeros, zeros_stride = call.matrix("d", "uint8")
    ratio, zeros_in_byte = call.argument("steps"), call.argument("d_step")
    count, panels = (k - 1) // size + 1, (n - 1) // SCALE_BLOCK_COLUMNS + 1
    view = Strided(call.operand("a", "uint8"), (source_blocks * ratio * (size // per_byte), 1))
    given = f.tensor((n, count * (size // per_byte)), view)
    given_scales = f.tensor((n, count), Strided(source_scales, (source_blocks, 1)))
    given_zeros = f.tensor((n, count), Strided(source_zeros, (zeros_stride, 1)))

    def row_of(panel: Expr, column: Expr) -> Expr:
        return te.min(panel * SCALE_BLOCK_COLUMNS + column, n - 1)

    def part_of(byte: Expr, place: Expr) -> Expr:
        word = byte.astype("int32")
        return word if bits == 8 else tirx.Select(place > 0, word >> 4, word & 15)

    def value(row: Expr, along: Expr) -> Expr:
        return part_of(given[row, along // per_byte], along % per_byte)

    def zero_point(row: Expr, block: Expr) -> Expr:
        if not blocks.zero_points:
            return tirx.const(blocks.middle, "int32")
        number = _quotient(block, ratio)
        byte = _quotient(number, zeros_in_byte)
        return part_of(given_zeros[row, byte], number - byte * zeros_in_byte)

    def scale(row: Expr, block: Expr) -> Expr:
        exact = given_scales[row, _quotient(block, ratio)]
        return to_half(exact) if blocks.scales == "float16" else exact

    def values(panel: Expr, column: Expr, along: Expr) -> Expr:
        return stored(bits, *(value(row_of(panel, column + n), along) for n in (0, HALF_PANEL)))

    def zero_points(panel: Expr, block: Expr, column: Expr) -> Expr:
        own = zero_point(row_of(panel, column), block)
        if bits == 8:
            return stored(bits, own, own)
        low = zero_point(row_of(panel, column % HALF_PANEL), block)
        return tirx.Select(column < HALF_PANEL, own.astype("int8"), stored(bits, low, own))

    within, block = axis_of(size), axis_of(count)

    def block_sum(row: Expr, block: Expr) -> Expr:
        steps = value(row, block * size + within) - zero_point(row, block)
        return te.sum(tirx.Select(block * size + within < k, steps, 0), within)

    def total(row: Expr) -> Expr:
        factor = from_half(scale(row, block)) if blocks.scales == "float16" else scale(row, block)
        return te.sum(rounded(block_sums[row, block].astype("float32") * factor), block)

    block_sums = te.compute((n, count), block_sum, "block_sums")
    columns, length = SCALE_BLOCK_COLUMNS // per_byte, count * size
    by_blocks = (panels, count, wide(SCALE_BLOCK_COLUMNS))
    in_panels = (count * SCALE_BLOCK_COLUMNS, SCALE_BLOCK_COLUMNS, 1)
    moved = te.compute((panels, wide(columns), length), values, "values")
    scales = te.compute(by_blocks, lambda p, b, c: scale(row_of(p, c), b), "scales")
    results = [
        (moved, Strided(call.operand("c", "int8"), (columns * length, length, 1))),
        (scales, Strided(call.array("scales", str(scales.dtype)), in_panels)),
        (te.compute((n,), total, "totals"), Strided(call.array("column_sums", "float32"), (1,))),
    ]
    if blocks.zero_points:
        target = Strided(call.array("zero_points", "int8"), in_panels)
        results.append((te.compute(by_blocks, zero_points, "zero_points"), target))
    schedule = f.part(*results)
    schedule.compute_at("block_sums", schedule.get_loops("totals")[1])


def _parameters(f: CFunction) -> tuple[Call, Expr, Expr]:
    call = Call(f)
    return call, call.argument("rows"), call.argument("columns")


def _quotient(a: Expr, b: Expr) -> Expr:
    """Of small numbers. ARMv7 has no integer division, and a kernel cannot call a library's."""
    top, bottom = (x.astype("int32").astype("float32") for x in (a, b))
    return ((top + real(0.5)) / bottom).astype("int32").astype("int64")
