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
    sampling,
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
    "sampling",
]
