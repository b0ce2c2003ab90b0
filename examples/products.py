"""A transformer's matrix products, with float32, int8 or int4 weights."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import emll_tvm

Floats = NDArray[np.float32]
Layer = Callable[[Floats], Floats]


@dataclass
class Products:
    """They take and return float32. `precision` is "fp32", "int8" or "int4"."""

    pack: emll_tvm.Pack
    precision: str = "fp32"

    def linear(self, weight: Floats) -> Layer:
        """The layer x @ weight.T. The pack quantizes and packs its weight [N, K] once."""
        return self.pack.linear(
            weight, weights=None if self.precision == "fp32" else self.precision
        )

    def matmul(self, a: Floats, b: Floats) -> Floats:
        """a @ b for each head of attention. Neither is constant, so nothing is packed ahead."""
        return self.pack.gemm(a, b) if self.precision == "fp32" else a @ b


def softmax(x: Floats) -> Floats:
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))
