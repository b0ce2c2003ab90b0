"""Turns the weights of a layer with float inputs into emll_quantized_weights_desc."""

from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import ArrayLike

from emll_tvm.api import checks
from emll_tvm.api.arrays import dense
from emll_tvm.places.place import Descriptor
from emll_tvm.spec.headers import Struct, struct
from emll_tvm.spec.limits import INT4_BLOCK
from emll_tvm.spec.types import F16, F32, U8, Array
from emll_tvm.spec.workloads import BITS

QuantizedWeightsDesc = struct("emll_quantized_weights_desc")


@dataclass(frozen=True)
class MatMulNBits:
    """4-bit weights, as ONNX Runtime's operator of this name takes them, for `Pack.linear`.

    b:           uint8 [N, blocks, block_size / 2], with blocks = ceil(k / block_size)
    scales:      float32 or float16 [N, blocks], or flat
    zero_points: uint8 [N, ceil(blocks / 2)], two to a byte, or flat; left out, all are 8
    """

    b: ArrayLike
    scales: ArrayLike
    zero_points: ArrayLike | None = None
    _: KW_ONLY
    k: int
    block_size: int = 32


def describe_weights(
    weight: "ArrayLike | MatMulNBits", bias: ArrayLike | None, weights: str | None
) -> Descriptor:
    if isinstance(weight, MatMulNBits):
        if weights is not None and str(weights).lower() != "int4":
            raise ValueError(f"weights is {weights!r}, but those of MatMulNBits are int4")
        desc, arrays = _imported(weight)
    else:
        bits = BITS[checks.one_of("weights", weights, BITS)]
        floats = checks.as_matrix("weight", weight, (F32, F16)).astype(F32, copy=False)
        desc = QuantizedWeightsDesc(bits=bits, n=len(floats), k=floats.shape[1])
        arrays = {"weights": floats}
    if bias is not None:
        halves = getattr(bias, "dtype", None) == F16
        bias = np.asarray(bias, F32) if halves else bias
        arrays["bias"] = checks.vector("bias", bias, F32, desc.n)
    return Descriptor(desc, {field: dense(array) for field, array in arrays.items()})


def _imported(given: MatMulNBits) -> tuple[Struct, dict[str, Array]]:
    k, size = checks.whole_number("k", given.k), checks.whole_number("block_size", given.block_size)
    if k < 1 or size < 1 or size % INT4_BLOCK:
        raise ValueError(
            f"k is {k} and block_size {size}; k must be at least 1, and block_size a multiple of 32"
        )
    b, blocks = checks.as_array("b", given.b, [U8]), -(-k // size)
    if b.ndim < 2 or b.shape[1:] not in ((blocks, size // 2), (blocks * size // 2,)):
        raise ValueError(
            f"b has the shape {b.shape}; with this k and block_size "
            f"it must be (N, {blocks}, {size // 2})"
        )
    n = len(b)

    def matrix(name: str, array: Array, columns: int) -> Array:
        if array.shape not in ((n, columns), (n * columns,)):
            raise ValueError(f"{name} has the shape {array.shape}; it must be {n, columns} or flat")
        return array

    scales = checks.as_array("scales", given.scales, (F32, F16)).astype(F32, copy=False)
    arrays = {"values": b, "scales": matrix("scales", scales, blocks)}
    if given.zero_points is not None:
        zero_points = checks.as_array("zero_points", given.zero_points, [U8])
        arrays["zero_points"] = matrix("zero_points", zero_points, -(-blocks // 2))
    if not n:
        return QuantizedWeightsDesc(bits=4, k=k), {}
    return QuantizedWeightsDesc(bits=4, n=n, k=k, block_size=size), arrays
