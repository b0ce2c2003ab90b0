"""`Pack.linear` with quantized weights: the quantization in float32, the product exactly."""

import numpy as np
from numpy.typing import ArrayLike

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
) -> Expected:
    """With int8 weights the result is exact; with int4, blocks are summed in floats."""
    low, high = clamp or (None, None)
    limits = F32(-np.inf if low is None else low), F32(np.inf if high is None else high)
    added = np.asarray(0 if bias is None else bias, F32)
    steps, zero_points, scales = quantize_rows(x)
    with np.errstate(invalid="ignore", over="ignore"):
        if weights == "int8":
            values, column_scales = quantize_int8(np.asarray(weight))
            totals = (steps - zero_points) @ values.T
            result = totals.astype(F32) * column_scales * scales + added
            result, reach = activated(activation, result, 0)
            return Expected(np.clip(result, *limits).astype(np.float64), reach)
        w = dequantized(weight, "int4")
        exact = (steps - zero_points) @ w.T * scales + added
        magnitude = (np.abs(steps) + np.abs(zero_points)) @ np.abs(w.T) * scales + np.abs(added)
    bound = error_bound(magnitude, w.shape[1] // BLOCK + 4, F32)
    exact, reach = activated(activation, exact, bound)
    return Expected(np.clip(exact, *limits), reach)


def input_error(x: Array, weight: Array | MatMulNBits, weights: str | None = None) -> Array:
    """The most by which a layer differs from the exact product of x and its dequantized weights,
    apart from the bias's rounding. Each input is off by half a step of its row."""
    _, _, scales = quantize_rows(x)
    reach = scales.astype(np.float64) * np.abs(dequantized(weight, weights)).sum(axis=1)
    return np.asarray(0.5001 * reach + error_bound(256 * reach, x.shape[-1] // BLOCK + 4, F32))


def dequantized(weight: Array | MatMulNBits, weights: str | None = None) -> Array:
    """The float64 [N, K] that the layer's weights stand for."""
    if not isinstance(weight, MatMulNBits):
        if weights == "int8":
            values, scales = quantize_int8(weight)
            return np.asarray(values * scales[:, None])
        weight = quantize_int4(weight)
    b = np.asarray(weight.b)
    n, blocks = len(b), -(-weight.k // weight.block_size)
    steps = nibbles(b.reshape(n, blocks, weight.block_size // 2))
    middles = np.full((n, blocks), 8)
    if weight.zero_points is not None:
        middles = nibbles(np.reshape(weight.zero_points, (n, -(-blocks // 2))))[:, :blocks]
    scales = np.reshape(weight.scales, (n, blocks, 1)).astype(np.float64)
    w = (steps - middles[..., None]) * scales
    return np.asarray(w.reshape(n, blocks * weight.block_size)[:, : weight.k])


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


def nibbles(pairs: Array) -> Array:
    both = np.stack([pairs & 15, pairs >> 4], -1).astype(np.int64)
    return both.reshape(*pairs.shape[:-1], 2 * pairs.shape[-1])


def _pairs(nibbles: Array) -> Array:
    return np.asarray(nibbles[..., ::2] + 16 * nibbles[..., 1::2], np.uint8)
