"""Small layers that between them reach every kernel of a variant with quantized weights."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emll_tvm.api.dynamic import MatMulNBits
from emll_tvm.api.pack import Pack
from emll_tvm.reference.dynamic import linear
from emll_tvm.spec.manifest import ListedVariant, Manifest
from emll_tvm.spec.types import Array
from emll_tvm.tools.check.case import first_mismatch, random_array


@dataclass
class DynamicCase:
    x: Array
    weight: Array | MatMulNBits
    bias: Array
    weights: str
    activation: str | None = None

    def mismatch(self, pack: Pack) -> str | None:
        arguments = self.weight, self.bias
        options: dict[str, Any] = {"weights": self.weights, "activation": self.activation}
        expected = linear(self.x, *arguments, **options, clamp=(-3, 4))
        found = pack.linear(*arguments, **options, clamp=(-3, 4))(self.x)
        label = f"{self.weights} {self.activation or 'layer'}"
        return first_mismatch(label, expected, found, self.x.shape[1])


def dynamic_case(weights: str, m: int, n: int, k: int) -> DynamicCase:
    rng = np.random.default_rng([m, n, k])
    x, weight, bias = (random_array(rng, "float32", *shape) for shape in ((m, k), (n, k), (n,)))
    return DynamicCase(x + np.float32(0.25), weight, bias, weights)


def dynamic_cases(variant: ListedVariant, manifest: Manifest) -> Iterator[DynamicCase]:
    for m in (*range(1, variant.rows + 1), 19):
        for k in (3, 221):
            case = dynamic_case(variant.layer_type.weights, m, 2 * variant.columns + 3, k)
            yield case
        for name in manifest.fused if m <= variant.rows else manifest.activations:
            yield replace(case, activation=name)
