"""Turns the weights of a layer with float inputs into emll_quantized_weights_desc."""

from __future__ import annotations  # so that help() shows ArrayLike by its name

from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from emll_tvm.api import checks
from emll_tvm.api.arrays import dense
from emll_tvm.places.place import Descriptor
from emll_tvm.spec.headers import Struct, struct
from emll_tvm.spec.limits import SHORT_SCALE_BLOCK
from emll_tvm.spec.structs import TYPES
from emll_tvm.spec.types import F16, F32, S8, U8, Array
from emll_tvm.spec.workloads import BITS

QuantizedWeightsDesc = struct("emll_quantized_weights_desc")
INPUT_SCALES = {"row": 0, "block": 1}  # as emll_input_scales


@dataclass(frozen=True)
class MatMulNBits:
    """Weights in blocks, as ONNX Runtime's operator of this name takes them, for `Pack.linear`.

    b:           uint8 [N, blocks, block_size * bits / 8], with blocks = ceil(k / block_size)
    scales:      float32 or float16 [N, blocks], or flat
    zero_points: uint8 [N, ceil(blocks * bits / 8)], or flat; left out, all are 8, or 128 for 8 bits
    """

    b: ArrayLike
    scales: ArrayLike
    zero_points: ArrayLike | None = None
    _: KW_ONLY
    k: int
    block_size: int = 32
    bits: int = 4


def describe_weights(
    weight: ArrayLike | MatMulNBits,
    bias: ArrayLike | None,
    weights: str | None,
    weight_scales: ArrayLike | None = None,
    input_scales: str = "row",
    scale_dtype: DTypeLike | None = None,
) -> Descriptor:
    if isinstance(weight, MatMulNBits):
        if weight_scales is not None:
            raise ValueError("weight_scales cannot go with MatMulNBits, which has its own scales")
        desc, arrays = _imported(weight)
    elif weight_scales is not None:
        values = checks.as_matrix("weight", weight, [S8])
        desc = QuantizedWeightsDesc(bits=8, n=len(values), k=values.shape[1])
        scales = _floats("weight_scales", weight_scales, desc.n)
        arrays = {"values": values, "scales": scales} if values.size else {}
    else:
        bits = BITS[checks.one_of("weights", weights, BITS)]
        floats = checks.as_matrix("weight", weight, (F32, F16)).astype(F32, copy=False)
        desc = QuantizedWeightsDesc(bits=bits, n=len(floats), k=floats.shape[1])
        arrays = {"weights": floats}
    if weights is not None and str(weights).lower() != f"int{desc.bits}":
        raise ValueError(f"weights is {weights!r}, but those given are int{desc.bits}")
    desc.input_scales = INPUT_SCALES[checks.one_of("input_scales", input_scales, INPUT_SCALES)]
    if scale_dtype is not None:
        if (dtype := checks.as_dtype("scale_dtype", scale_dtype)) not in (F32, F16):
            raise TypeError(f"scale_dtype is {dtype}; it can be float32 or float16")
        desc.scale_type = TYPES[dtype]
    if bias is not None:
        arrays["bias"] = _floats("bias", bias, desc.n)
    return Descriptor(desc, {field: dense(array) for field, array in arrays.items()})


def _floats(name: str, given: ArrayLike, length: int) -> Array:
    halves = getattr(given, "dtype", None) == F16
    return checks.vector(name, np.asarray(given, F32) if halves else given, F32, length)


def _imported(given: MatMulNBits) -> tuple[Struct, dict[str, Array]]:
    k, size = checks.whole_number("k", given.k), checks.whole_number("block_size", given.block_size)
    if (bits := checks.whole_number("bits", given.bits)) not in BITS.values():
        raise ValueError(f"bits is {bits}; it can be 8 or 4")
    if k < 1 or size < 1 or size % SHORT_SCALE_BLOCK:
        raise ValueError(
            f"k is {k} and block_size {size}; k must be at least 1, "
            f"and block_size a multiple of {SHORT_SCALE_BLOCK}"
        )
    b, blocks, block_bytes = checks.as_array("b", given.b, [U8]), -(-k // size), size * bits // 8
    if b.ndim < 2 or b.shape[1:] not in ((blocks, block_bytes), (blocks * block_bytes,)):
        raise ValueError(
            f"b has the shape {b.shape}; with this k, block_size and bits "
            f"it must be (N, {blocks}, {block_bytes})"
        )
    n = len(b)

    def matrix(name: str, array: Array, columns: int) -> Array:
        if array.shape not in ((n, columns), (n * columns,)):
            raise ValueError(f"{name} has the shape {array.shape}; it must be {n, columns} or flat")
        return array

    scales = checks.as_array("scales", checks.widened(given.scales), (F32, F16)).astype(
        F32, copy=False
    )
    arrays = {"values": b, "scales": matrix("scales", scales, blocks)}
    if given.zero_points is not None:
        zero_points = checks.as_array("zero_points", given.zero_points, [U8])
        arrays["zero_points"] = matrix("zero_points", zero_points, -(-blocks * bits // 8))
    if not n:
        return QuantizedWeightsDesc(bits=bits, k=k), {}
    return QuantizedWeightsDesc(bits=bits, n=n, k=k, block_size=size), arrays
