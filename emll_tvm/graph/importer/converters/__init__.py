"""Importing this package fills the registry's CONVERTERS."""

from emll_tvm.graph.importer.converters import (
    convolution,
    elementwise,
    indexing,
    layout,
    normalization,
    pooling,
    products,
    quantization,
    reduction,
    resize,
)

__all__ = [
    "convolution",
    "elementwise",
    "indexing",
    "layout",
    "normalization",
    "pooling",
    "products",
    "quantization",
    "reduction",
    "resize",
]
