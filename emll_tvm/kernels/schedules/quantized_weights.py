"""Kernels that quantize weights [n, k]. They run once for a layer, so they are small, not fast."""

from collections.abc import Callable

from tvm import te, tirx
from tvm.ir import Expr

from emll_tvm.kernels.compute import dynamic
from emll_tvm.kernels.compute.arithmetic import maximum, rounded, wide
from emll_tvm.kernels.compute.dynamic import real
from emll_tvm.kernels.schedules.function import CFunction, Pointer, Strided
from emll_tvm.spec.paths import INT4_BLOCK, INT4_COLUMNS

HALF = INT4_BLOCK // 2


def quantize_int8(f: CFunction) -> None:
    """emll_weights_kernel: symmetric, with a scale for each row."""
    source, n, k, values, scales, _ = _parameters(f, "int8")
    w, along = f.tensor((n, k), Strided(source, (k, 1))), te.reduce_axis((wide(0), k), "along")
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
    """emll_weights_kernel: into the form of MatMulNBits, but with a byte for each zero point."""
    source, n, k, values, scales, zero_points = _parameters(f, "uint8")
    blocks, ops = _blocks(k), f.scalar_arithmetic
    w, along = (
        f.tensor((n, k), Strided(source, (k, 1))),
        te.reduce_axis((wide(0), wide(INT4_BLOCK)), "along"),
    )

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
    schedule = f.part(
        (scale, Strided(scales, (blocks, 1))),
        (zero_point, Strided(zero_points, (blocks, 1))),
        (
            te.compute((n, blocks, wide(HALF)), pair, "pairs"),
            Strided(values, (blocks * HALF, HALF, 1)),
        ),
    )
    schedule.compute_at("extremes", schedule.get_loops("factors_v0")[1])


def import_int4(f: CFunction) -> None:
    """emll_import_kernel. It moves every value, scale and zero point, and rounds none."""
    source, n, k = f.pointer("source", "uint8"), f.integer("n"), f.integer("k")
    source_scales, source_zeros = (
        f.pointer("source_scales", "float32"),
        f.pointer("source_zeros", "uint8"),
    )
    source_blocks, ratio = f.integer("source_blocks"), f.integer("ratio")
    zeros_stride, per_byte = f.integer("zeros_stride"), f.integer("per_byte")
    values, scales = (
        f.pointer("values", "uint8", written=True),
        f.pointer("scales", "float32", written=True),
    )
    zero_points = f.pointer("zero_points", "uint8", written=True)
    column_sums = f.pointer("column_sums", "float32", written=True)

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
        return dynamic.nibble(
            given_zeros[row, _quotient(number, per_byte)],
            number - _quotient(number, per_byte) * per_byte,
        )

    def in_panels(element: Callable[[Expr, Expr], Expr], name: str) -> te.Tensor:
        def at(panel: Expr, block: Expr, column: Expr) -> Expr:
            return element(te.min(panel * INT4_COLUMNS + column, n - 1), block)

        return te.compute((panels, blocks, wide(INT4_COLUMNS)), at, name)

    within, block = (te.reduce_axis((wide(0), wide(x)), "along") for x in (INT4_BLOCK, blocks))

    def block_sum(row: Expr, block: Expr) -> Expr:
        steps = value(row, block, within).astype("int32") - zero_point_of(row, block).astype(
            "int32"
        )
        return te.sum(tirx.Select(block * INT4_BLOCK + within < k, steps, 0), within)

    block_sums = te.compute((n, blocks), block_sum, "block_sums")
    totals = te.compute(
        (n,),
        lambda row: te.sum(
            rounded(block_sums[row, block].astype("float32") * scale_of(row, block)), block
        ),
        "totals",
    )
    by_panel = (blocks * INT4_COLUMNS, INT4_COLUMNS, 1)
    schedule = f.part(
        (te.compute(given.shape, pair, "pairs"), Strided(values, (blocks * HALF, HALF, 1))),
        (in_panels(scale_of, "moved_scales"), Strided(scales, by_panel)),
        (in_panels(zero_point_of, "moved_zeros"), Strided(zero_points, by_panel)),
        (totals, Strided(column_sums, (1,))),
    )
    schedule.compute_at("block_sums", schedule.get_loops("totals")[1])


def _parameters(f: CFunction, dtype: str) -> tuple[Pointer, Expr, Expr, Pointer, Pointer, Pointer]:
    return (
        f.pointer("source", "float32"),
        f.integer("n"),
        f.integer("k"),
        f.pointer("values", dtype, written=True),
        f.pointer("scales", "float32", written=True),
        f.pointer("zero_points", "uint8", written=True),
    )


def _blocks(k: Expr) -> Expr:
    return (k - 1) // INT4_BLOCK + 1


def _quotient(a: Expr, b: Expr) -> Expr:
    """Of small numbers. ARMv7 has no integer division, and a kernel cannot call a library's."""
    top, bottom = (x.astype("int32").astype("float32") for x in (a, b))
    return ((top + real(0.5)) / bottom).astype("int32").astype("int64")
