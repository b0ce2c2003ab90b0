"""A transformer's matrix products, in each precision that a pack offers."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

import emll_tvm

Floats = NDArray[np.float32]
Layer = Callable[[Floats], Floats]


class Products(Protocol):
    """A model's matrix products in one precision. They take and return float32."""

    def linear(self, weight: Floats, bias: Floats | None = None) -> Layer:
        """The layer x @ weight.T + bias, with its weight [N, K] packed once."""

    def matmul(self, a: Floats, b: Floats) -> Floats:
        """a @ b for each head of attention. Neither is constant, so nothing is packed ahead."""


class FloatProducts:
    """Multiplies float32 or float16 operands, and sums in float32."""

    def __init__(self, pack: emll_tvm.Pack, dtype: DTypeLike) -> None:
        self._pack, self._dtype = pack, dtype

    def linear(self, weight: Floats, bias: Floats | None = None) -> Layer:
        layer = self._pack.linear(self._operand(weight), bias, dtype=np.float32)
        return lambda x: layer(self._operand(x))

    def matmul(self, a: Floats, b: Floats) -> Floats:
        return self._pack.gemm(self._operand(a), self._operand(b), dtype=np.float32)

    def _operand(self, x: Floats) -> NDArray[Any]:
        return x.astype(self._dtype, copy=False)


class QuantizedProducts:
    """Uses int8 or int4 weights. The pack quantizes them once, and the input in each call."""

    def __init__(self, pack: emll_tvm.Pack, weights: str) -> None:
        self._pack, self._weights = pack, weights

    def linear(self, weight: Floats, bias: Floats | None = None) -> Layer:
        return self._pack.linear(weight, bias, weights=self._weights)

    def matmul(self, a: Floats, b: Floats) -> Floats:
        # numpy does this, because a pack that is built for these layers alone has no float product.
        return a @ b


PRECISIONS: dict[str, Callable[[emll_tvm.Pack], Products]] = {
    "fp32": partial(FloatProducts, dtype=np.float32),
    "fp16": partial(FloatProducts, dtype=np.float16),
    "int8": partial(QuantizedProducts, weights="int8"),
    "int4": partial(QuantizedProducts, weights="int4"),
}


def softmax(x: Floats) -> Floats:
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))
