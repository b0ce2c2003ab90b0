"""`Pack.linear` with quantized weights: the quantization in float32, the product exactly."""

import math

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from emll_tvm.api.dynamic import MatMulNBits
from emll_tvm.reference.activations import activated
from emll_tvm.reference.gemm import Expected, error_bound
from emll_tvm.spec.types import Array, Clamp

BLOCK = 32
F32 = np.float32


def linear(
    x: Array,
    weight: Array | MatMulNBits,
    bias: ArrayLike | None = None,
    *,
    weights: str | None = None,
    activation: str | None = None,
    clamp: Clamp | None = None,
    weight_scales: ArrayLike | None = None,
    input_scales: str = "row",
    scale_dtype: DTypeLike | None = None,
) -> Expected:
    """With scales only for rows and columns the result is exact. Blocks are summed in floats."""
    low, high = clamp or (None, None)
    limits = F32(-np.inf if low is None else low), F32(np.inf if high is None else high)
    added = np.asarray(0 if bias is None else bias, F32)
    steps, zero_points, scales = _quantized_inputs(x, weight, input_scales)
    with np.errstate(invalid="ignore", over="ignore"):
        if _has_column_scales(weight, weights, weight_scales) and input_scales == "row":
            values, column_scales = _int8(np.asarray(weight), weight_scales)
            totals = (steps - zero_points) @ values.T
            result = totals.astype(F32) * column_scales * scales + added
            result, reach = activated(activation, result, 0)
            return Expected(np.clip(result, *limits).astype(np.float64), reach)
        w = dequantized(weight, weights, weight_scales, scale_dtype)
        exact = (steps - zero_points) * scales @ w.T + added
        magnitude = (np.abs(steps) + np.abs(zero_points)) * scales @ np.abs(w.T) + np.abs(added)
    bound = error_bound(magnitude, w.shape[1] // _input_block(weight) + 5, F32)
    exact, reach = activated(activation, exact, bound)
    return Expected(np.clip(exact, *limits), reach)


def input_error(
    x: Array,
    weight: Array | MatMulNBits,
    weights: str | None = None,
    *,
    weight_scales: ArrayLike | None = None,
    input_scales: str = "row",
    scale_dtype: DTypeLike | None = None,
) -> Array:
    """The most by which a layer differs from the exact product of x and its dequantized weights,
    apart from the bias's rounding. Each input is off by half a step of its row or block."""
    scales = np.broadcast_to(_quantized_inputs(x, weight, input_scales)[2], x.shape)
    w = dequantized(weight, weights, weight_scales, scale_dtype)
    reach, terms = scales.astype(np.float64) @ np.abs(w.T), x.shape[-1] // _input_block(weight) + 5
    return np.asarray(0.5001 * reach + error_bound(256 * reach, terms, F32))


def dequantized(
    weight: Array | MatMulNBits,
    weights: str | None = None,
    weight_scales: ArrayLike | None = None,
    scale_dtype: DTypeLike | None = None,
) -> Array:
    """The float64 [N, K] that the layer's weights stand for."""
    if not isinstance(weight, MatMulNBits):
        if _has_column_scales(weight, weights, weight_scales):
            values, scales = _int8(weight, weight_scales)
            return np.asarray(values * scales[:, None])
        weight = quantize_int4(weight)
    b, size = np.asarray(weight.b), weight.block_size
    n, blocks = len(b), -(-weight.k // size)
    unpacked = nibbles if weight.bits == 4 else _widened
    steps = unpacked(b.reshape(n, blocks, size * weight.bits // 8))
    middles = np.full((n, blocks), 1 << weight.bits - 1)
    if weight.zero_points is not None:
        given = np.reshape(weight.zero_points, (n, -(-blocks * weight.bits // 8)))
        middles = unpacked(given)[:, :blocks]
    scales = np.reshape(weight.scales, (n, blocks, 1)).astype(scale_dtype or F32)
    w = (steps - middles[..., None]) * scales.astype(np.float64)
    return np.asarray(w.reshape(n, blocks * size)[:, : weight.k])


def quantize_blocks(x: Array, size: int = BLOCK) -> tuple[Array, Array]:
    """Steps from -127 to 127, and the scale of each one's block."""
    *rows, k = x.shape
    padded = np.pad(x, [*[(0, 0)] * len(rows), (0, -k % size)])
    blocks = padded.reshape(*rows, -(-k // size), size)
    _, scales, inverses = _factors(np.abs(blocks), 127)
    both = _round(blocks, inverses), np.broadcast_to(scales, blocks.shape)
    return both[0].reshape(padded.shape)[..., :k], both[1].reshape(padded.shape)[..., :k]


def _quantized_inputs(
    x: Array, weight: Array | MatMulNBits, input_scales: str
) -> tuple[Array, Array, Array]:
    if input_scales == "row":
        return quantize_rows(x)
    steps, scales = quantize_blocks(x, _input_block(weight))
    return steps, np.zeros(()), scales


def _input_block(weight: Array | MatMulNBits) -> int:
    return math.gcd(BLOCK, weight.block_size) if isinstance(weight, MatMulNBits) else BLOCK


def _has_column_scales(
    weight: Array | MatMulNBits, weights: str | None, weight_scales: ArrayLike | None
) -> bool:
    return not isinstance(weight, MatMulNBits) and (weights == "int8" or weight_scales is not None)


def _int8(weight: Array, scales: ArrayLike | None) -> tuple[Array, Array]:
    if scales is None:
        return quantize_int8(weight)
    return weight.astype(np.float64), np.broadcast_to(np.asarray(scales, F32), len(weight))


def quantize_rows(x: Array) -> tuple[Array, Array, Array]:
    """Steps from -128 to 127, and each row's zero point and scale. A row's range includes 0."""
    low, scales, inverses = _factors(x, 255)
    zero_points = -128 - _round(low, inverses)
    return np.clip(_round(x, inverses) + zero_points, -128, 127), zero_points, scales


def quantize_int8(weight: Array) -> tuple[Array, Array]:
    _, scales, inverses = _factors(np.abs(weight), 127)
    return _round(weight, inverses), scales[:, 0]


def quantize_int4(weight: Array) -> MatMulNBits:
    (n, k), blocks = weight.shape, -(-weight.shape[1] // BLOCK)
    w = np.pad(weight, ((0, 0), (0, -k % BLOCK))).reshape(n, blocks, BLOCK)
    low, scales, inverses = _factors(w, 15)
    middles = np.clip(-_round(low, inverses), 0, 15)
    steps = np.clip(_round(w, inverses) + middles, 0, 15)
    zero_points = np.pad(middles[..., 0], ((0, 0), (0, blocks % 2)))
    return MatMulNBits(_pairs(steps), scales[..., 0], _pairs(zero_points), k=k)


def _factors(x: Array, steps: int) -> tuple[Array, Array, Array]:
    """Along the last axis: the lowest value, the scale, and its inverse or else 0."""
    low, high = (end(x.astype(F32), -1, keepdims=True, initial=0) for end in (np.min, np.max))
    with np.errstate(all="ignore"):
        scales = high * (F32(1) / F32(steps)) - low * (F32(1) / F32(steps))
        return low, scales, np.where(scales >= np.finfo(F32).tiny, F32(1) / scales, F32(0))


def _round(x: Array, inverse: Array) -> Array:
    """To whole numbers, in float64 so that their products are exact."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nan_to_num(np.rint(x.astype(F32) * inverse)), np.float64)


def _widened(values: Array) -> Array:
    return values.astype(np.int64)


def nibbles(pairs: Array) -> Array:
    both = np.stack([pairs & 15, pairs >> 4], -1).astype(np.int64)
    return both.reshape(*pairs.shape[:-1], 2 * pairs.shape[-1])


def _pairs(nibbles: Array) -> Array:
    return np.asarray(nibbles[..., ::2] + 16 * nibbles[..., 1::2], np.uint8)
