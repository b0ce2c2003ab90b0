"""Kernels that quantize weights [n, k]. They run once for a layer, so they are small, not fast."""

from collections.abc import Callable

from tvm import te, tirx
from tvm.ir import Expr

from emll_tvm.kernels.compute import dynamic
from emll_tvm.kernels.compute.arithmetic import axis_of, maximum, real, rounded, wide
from emll_tvm.kernels.schedules.call import Call
from emll_tvm.kernels.schedules.function import CFunction, Strided
from emll_tvm.spec.limits import INT4_BLOCK, INT4_COLUMNS

HALF = INT4_BLOCK // 2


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
    blocks, ops, along = _blocks(k), f.scalar_arithmetic, axis_of(INT4_BLOCK)
    w = f.tensor((n, k), Strided(call.operand("a", "float32"), (k, 1)))

    def weight(row: Expr, column: Expr) -> Expr:
        return w[row, te.min(column, k - 1)]

    def extremes(row: Expr, block: Expr) -> tuple[Expr, Expr]:
        return dynamic.extremes(weight(row, block * INT4_BLOCK + along), along)

    def steps(x: Expr, scale: Expr, start: Expr) -> Expr:
        moved = ops.round_to_even(rounded(x * dynamic.inverse_of(scale))) + start.astype("int32")
        return te.max(te.min(moved, 15), 0).astype("uint8")

    def factors(*at: Expr) -> tuple[Expr, Expr]:
        scale = dynamic.scale_for(low(*at), high(*at), 15)
        return scale, steps(-low(*at), scale, wide(0))

    def pair(row: Expr, block: Expr, byte: Expr) -> Expr:
        first, factors = block * INT4_BLOCK + byte * 2, (scale(row, block), zero_point(row, block))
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


def import_int4(f: CFunction) -> None:
    """It moves every value, scale and zero point of MatMulNBits, and rounds none.

    Each given block is `steps` of ours. A byte of d holds `d_step` zero points; beyond two, they
    repeat the upper one.
    """
    call, n, k = _parameters(f)
    source, values = call.operand("a", "uint8"), call.operand("c", "uint8")
    source_scales, source_blocks = call.matrix("b", "float32")
    source_zeros, zeros_stride = call.matrix("d", "uint8")
    ratio, per_byte = call.argument("steps"), call.argument("d_step")
    scales, zero_points = call.array("scales", "float32"), call.array("zero_points", "uint8")
    blocks, panels = _blocks(k), (n - 1) // INT4_COLUMNS + 1
    given = f.tensor((n, blocks, HALF), Strided(source, (source_blocks * ratio * HALF, HALF, 1)))
    given_scales = f.tensor((n, blocks), Strided(source_scales, (source_blocks, 1)))
    given_zeros = f.tensor((n, blocks), Strided(source_zeros, (zeros_stride, 1)))

    def value(row: Expr, block: Expr, within: Expr) -> Expr:
        return dynamic.nibble(given[row, block, within // 2], within % 2)

    def pair(row: Expr, block: Expr, byte: Expr) -> Expr:
        return value(row, block, byte) | value(row, block, byte + HALF) << tirx.const(4, "uint8")

    def scale_of(row: Expr, block: Expr) -> Expr:
        return given_scales[row, _quotient(block, ratio)]

    def zero_point_of(row: Expr, block: Expr) -> Expr:
        number = _quotient(block, ratio)
        byte = _quotient(number, per_byte)
        return dynamic.nibble(given_zeros[row, byte], number - byte * per_byte)

    def in_panels(element: Callable[[Expr, Expr], Expr], name: str) -> te.Tensor:
        def at(panel: Expr, block: Expr, column: Expr) -> Expr:
            return element(te.min(panel * INT4_COLUMNS + column, n - 1), block)

        return te.compute((panels, blocks, wide(INT4_COLUMNS)), at, name)

    within, block = axis_of(INT4_BLOCK), axis_of(blocks)

    def block_sum(row: Expr, block: Expr) -> Expr:
        zero_point = zero_point_of(row, block).astype("int32")
        steps = value(row, block, within).astype("int32") - zero_point
        return te.sum(tirx.Select(block * INT4_BLOCK + within < k, steps, 0), within)

    def total(row: Expr) -> Expr:
        scaled = block_sums[row, block].astype("float32") * scale_of(row, block)
        return te.sum(rounded(scaled), block)

    block_sums = te.compute((n, blocks), block_sum, "block_sums")
    totals = te.compute((n,), total, "totals")
    by_panel = (blocks * INT4_COLUMNS, INT4_COLUMNS, 1)
    schedule = f.part(
        (te.compute(given.shape, pair, "pairs"), Strided(values, (blocks * HALF, HALF, 1))),
        (in_panels(scale_of, "moved_scales"), Strided(scales, by_panel)),
        (in_panels(zero_point_of, "moved_zeros"), Strided(zero_points, by_panel)),
        (totals, Strided(call.array("column_sums", "float32"), (1,))),
    )
    schedule.compute_at("block_sums", schedule.get_loops("totals")[1])


def _parameters(f: CFunction) -> tuple[Call, Expr, Expr]:
    call = Call(f)
    return call, call.argument("rows"), call.argument("columns")


def _blocks(k: Expr) -> Expr:
    return (k - 1) // INT4_BLOCK + 1


def _quotient(a: Expr, b: Expr) -> Expr:
    """Of small numbers. ARMv7 has no integer division, and a kernel cannot call a library's."""
    top, bottom = (x.astype("int32").astype("float32") for x in (a, b))
    return ((top + real(0.5)) / bottom).astype("int32").astype("int64")
