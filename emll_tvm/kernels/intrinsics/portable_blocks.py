"""The K loop over blocks that each have a scale, in LLVM's own vector operations.

It serves CPUs without NEON's dot product. A step is four values of K. A block's products with
4-bit weights add up to at most 16 * 15 * 128 in a lane, so they are summed in 16 bits.
"""

from collections.abc import Sequence

from tvm import tirx
from tvm.ir import Expr
from tvm.script.ir_builder import tirx as T

from emll_tvm.kernels.compute.arithmetic import type_of, wide
from emll_tvm.kernels.compute.scale_blocks import HALF_PANEL, from_half
from emll_tvm.kernels.intrinsics import x86
from emll_tvm.kernels.intrinsics.tile import TileLoop
from emll_tvm.spec.limits import SCALE_BLOCK_COLUMNS
from emll_tvm.spec.paths import KernelPath
from emll_tvm.spec.products import ScaleBlocks

DEPTH = 4
_LANES = HALF_PANEL * DEPTH  # the weights of half a panel in a step
_BYTES, _HALFWORDS = f"int8x{_LANES}", f"int16x{_LANES}"


def multiply_tile(
    tile: TileLoop, sums: tirx.Buffer, a: tirx.Buffer, b: tirx.Buffer, *factors: tirx.Buffer
) -> None:
    path, blocks, zero = tile.path, tile.path.product.blocks, wide(0)
    assert blocks
    columns = tirx.Ramp(zero, wide(1), SCALE_BLOCK_COLUMNS)
    # x86-64 multiplies the bytes of a whole panel at once.
    parts = 1 if path.architecture == "x86-64" and blocks.bits == 4 else 2
    sum_type = f"int16x{_LANES}" if blocks.bits == 4 else f"int32x{_LANES // 2}"
    partial = T.alloc_buffer((wide(tile.rows), wide(parts)), sum_type)
    places = [[(wide(row), wide(n)) for n in range(parts)] for row in range(tile.rows)]

    with T.serial(zero, wide(tile.steps)) as block:
        given = iter(factors)
        stored = T.Bind(next(given)[block, columns]) if blocks.zero_points else None
        middles = [T.Bind(_zero_points(blocks, stored, half)) for half in range(2)]
        for at in (at for row in places for at in row):
            T.buffer_store(partial, _filled(0, sum_type), list(at))
        with T.serial(zero, wide(blocks.size // DEPTH)) as step:
            weights = _weights(blocks, b, block, step, middles)
            for row in range(tile.rows):
                four = a.vload([wide(row), block, step, zero, zero], f"int8x{DEPTH}")
                products = _products(path, weights, T.Bind(tirx.reinterpret("int32", four)))
                for at, each in zip(places[row], products, strict=True):
                    T.buffer_store(partial, partial[at] + each, list(at))
        scale = T.Bind(_widened(path, next(given)[block, columns])) if blocks.scales else None
        for row in range(tile.rows):
            halves = [T.Bind(partial[at]) for at in places[row]]
            total = tirx.Shuffle(halves, list(range(parts * _lanes(halves[0]))))
            while _lanes(total) > SCALE_BLOCK_COLUMNS:
                total = _add_pairs(total)
            value = total.astype(f"float32x{SCALE_BLOCK_COLUMNS}")
            if blocks.input_scales:
                own = tirx.reinterpret("float32", factors[-1][wide(row), block, zero])
                value *= tirx.Broadcast(own, SCALE_BLOCK_COLUMNS)
            own_row = [wide(row), zero, columns]
            value = value if scale is None else value * scale
            T.buffer_store(sums, sums[tuple(own_row)] + value, own_row)


def _zero_points(blocks: ScaleBlocks, stored: Expr | None, half: int) -> Expr:
    """For each lane of a step, what to subtract from the weight as `_weights` unpacks it."""
    is_plain = blocks.bits == 4 and half == 0
    if stored is None:
        return _filled(blocks.middle * is_plain, _BYTES)
    spread = tirx.Shuffle([stored] * 2, [half * HALF_PANEL + n // DEPTH for n in range(_LANES)])
    return spread >> _filled(4, _BYTES) if blocks.bits == 4 and half else spread


def _weights(
    blocks: ScaleBlocks, b: tirx.Buffer, block: Expr, step: Expr, middles: Sequence[Expr]
) -> list[Expr]:
    """Each half of the panel, less its zero points."""
    first = T.Bind(b.vload([block, step, wide(0), wide(0)], _BYTES))
    if blocks.bits == 4:
        halves = [first & _filled(15, _BYTES), first >> _filled(4, _BYTES)]
        return [T.Bind(x - middle) for x, middle in zip(halves, middles, strict=True)]
    halves = [first, b.vload([block, step, wide(HALF_PANEL), wide(0)], _BYTES)]
    pairs = zip(halves, middles, strict=True)
    return [T.Bind(x.astype(_HALFWORDS) - middle.astype(_HALFWORDS)) for x, middle in pairs]


def _products(path: KernelPath, weights: Sequence[Expr], word: Expr) -> list[Expr]:
    """`word` holds a step of a row. Neighbouring products may already be added up."""
    on_x86, are_bytes = path.architecture == "x86-64", type_of(weights[0]) == _BYTES
    if on_x86 and are_bytes:
        both = T.Bind(tirx.Shuffle(list(weights), list(range(2 * _LANES))))
        inputs = tirx.reinterpret(type_of(both), tirx.Broadcast(word, SCALE_BLOCK_COLUMNS))
        return [x86.multiply_small_bytes(inputs, both)]
    repeated = tirx.reinterpret(_BYTES, tirx.Broadcast(word, HALF_PANEL))
    inputs = T.Bind(repeated.astype(_HALFWORDS))
    if on_x86:
        return [x86.multiply_pairs(inputs, each) for each in weights]
    products = [inputs * each.astype(_HALFWORDS) for each in weights]
    return products if are_bytes else [_add_pairs(each) for each in products]


def _add_pairs(vector: Expr) -> Expr:
    whole, lanes = T.Bind(vector), _lanes(vector)
    even, odd = (tirx.Shuffle([whole], list(range(n, lanes, 2))) for n in range(2))
    return even.astype(f"int32x{lanes // 2}") + odd.astype(f"int32x{lanes // 2}")


def _widened(path: KernelPath, scales: Expr) -> Expr:
    if "float" in type_of(scales):
        return scales
    if path.architecture == "armv7":
        return from_half(T.Bind(scales))
    halves = tirx.reinterpret(f"float16x{SCALE_BLOCK_COLUMNS}", scales)
    return halves.astype(f"float32x{SCALE_BLOCK_COLUMNS}")


def _lanes(vector: Expr) -> int:
    return int(type_of(vector).partition("x")[2])


def _filled(value: int, vector_type: str) -> Expr:
    dtype, _, lanes = vector_type.partition("x")
    return tirx.Broadcast(tirx.const(value, dtype), int(lanes))
