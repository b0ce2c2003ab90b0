"""Small layers that between them reach every kernel of a variant with quantized weights."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emll_tvm.api.dynamic import MatMulNBits
from emll_tvm.api.pack import Pack
from emll_tvm.reference.dynamic import linear
from emll_tvm.spec.manifest import ListedVariant, Manifest
from emll_tvm.spec.paths import PATHS
from emll_tvm.spec.products import F32_S4, PRODUCTS, ScaleBlocks
from emll_tvm.spec.types import Array
from emll_tvm.tools.check.case import first_mismatch, random_array
from emll_tvm.tools.check.gemm_cases import MATRIX_DEPTHS, MATRIX_HEIGHTS


@dataclass
class DynamicCase:
    x: Array
    weight: Array | MatMulNBits
    bias: Array
    weights: str
    activation: str | None = None
    input_scales: str = "row"

    def mismatch(self, pack: Pack) -> str | None:
        arguments = self.weight, self.bias
        options: dict[str, Any] = {"weights": self.weights, "activation": self.activation}
        options |= {"clamp": (-3, 4), "input_scales": self.input_scales}
        expected = linear(self.x, *arguments, **options)
        found = pack.linear(*arguments, **options)(self.x)
        label = f"{self.weights} {self.activation or 'layer'}"
        return first_mismatch(label, expected, found, self.x.shape[1])


def dynamic_case(weights: str, m: int, n: int, k: int) -> DynamicCase:
    rng = np.random.default_rng([m, n, k])
    x, weight, bias = (random_array(rng, "float32", *shape) for shape in ((m, k), (n, k), (n,)))
    return DynamicCase(x + np.float32(0.25), weight, bias, weights)


def dynamic_cases(variant: ListedVariant, manifest: Manifest) -> Iterator[DynamicCase]:
    blocks = PRODUCTS[variant.product].blocks
    heights, depths = (*range(1, variant.rows + 1), 19), (3, 221)
    if PATHS[variant.path].beside:
        heights, depths = MATRIX_HEIGHTS, MATRIX_DEPTHS
    for m in heights:
        for k in depths:
            case = dynamic_case(variant.layer_type.weights, m, 2 * variant.columns + 3, k)
            case = _in_form(case, blocks) if blocks else case
            yield case
        shares_stages = blocks and variant.product != F32_S4.name
        for name in manifest.fused if m != heights[-1] or shares_stages else manifest.activations:
            yield replace(case, activation=name)


def _in_form(case: DynamicCase, blocks: ScaleBlocks) -> DynamicCase:
    """With weights that the runtime stores in just that form. Floats give the most general."""
    case = replace(case, input_scales="block" if blocks.input_scales else "row")
    if not blocks.scales or replace(blocks, input_scales=False) == F32_S4.blocks:
        return case
    n, k = len(case.bias), case.x.shape[1]
    rng, count = np.random.default_rng([n, k]), -(-k // blocks.size)
    b = rng.integers(0, 256, (n, count, blocks.size * blocks.bits // 8), np.uint8)
    scales = rng.uniform(-1, 1, (n, count)).astype(blocks.scales) / blocks.middle
    zero_points = rng.integers(0, 256, (n, -(-count * blocks.bits // 8)), np.uint8)
    given = b, scales, zero_points if blocks.zero_points else None
    return replace(case, weight=MatMulNBits(*given, k=k, block_size=blocks.size, bits=blocks.bits))
