"""A workload is a fully connected layer, described by its types and its shape."""

from collections.abc import Iterable
from typing import NamedTuple

from emll_tvm.spec.products import PRODUCTS, Product

BITS = {"int8": 8, "int4": 4}


class LayerType(NamedTuple):
    """The dtypes of a layer, and whether its weights are packed before the call."""

    inputs: str
    weights: str
    sums: str
    result: str
    packed: bool = False

    @property
    def requantizes(self) -> bool:
        return self.sums == "int32" != self.result

    @property
    def dynamic(self) -> bool:
        """Whether the inputs are floats and the weights are quantized."""
        return self.inputs == "float32" and self.weights in BITS

    @property
    def given_weights(self) -> str:
        """The dtype of the weights before they are packed, which may quantize them."""
        return self.inputs if self.dynamic else self.weights

    @property
    def product(self) -> str:
        """The name of the product that computes this layer."""
        if self.dynamic:
            return f"f32_s{BITS[self.weights]}"
        suited = (p for p in PRODUCTS.values() if (p.weights, p.sums) == (self.weights, self.sums))
        return next(product.name for product in suited if self.inputs in product.inputs)


_UNPACKED = {
    "f32": LayerType("float32", "float32", "float32", "float32"),
    "f16": LayerType("float16", "float16", "float16", "float16"),
    "f16f32": LayerType("float16", "float16", "float32", "float16"),
    "f16to32": LayerType("float16", "float16", "float32", "float32"),
    "s8": LayerType("int8", "int8", "int32", "int32"),
    "u8": LayerType("uint8", "uint8", "int32", "int32"),
    "u8s8": LayerType("uint8", "int8", "int32", "int32"),
    "s8u8": LayerType("int8", "uint8", "int32", "int32"),
    "s16s8": LayerType("int16", "int8", "int32", "int32"),
    "q8": LayerType("int8", "int8", "int32", "int8"),
    "qu8": LayerType("uint8", "uint8", "int32", "uint8"),
    "qu8s8": LayerType("uint8", "int8", "int32", "uint8"),
    "q8to16": LayerType("int8", "int8", "int32", "int16"),
    "q16": LayerType("int16", "int8", "int32", "int16"),
}
LAYER_TYPES = _UNPACKED | {f"{name}p": t._replace(packed=True) for name, t in _UNPACKED.items()}
LAYER_TYPES |= {
    f"f32s{bits}p": LayerType("float32", name, "float32", "float32", True)
    for name, bits in BITS.items()
}
# For each product, the layer type that a model would most likely run on it.
TYPICAL_TYPES = {
    LAYER_TYPES[name].product: name
    for name in ("f32p", "f16p", "f16f32p", "q8p", "qu8p", "q16p", "f32s8p", "f32s4p")
}


def typical_type(product: Product) -> str:
    return f"f32s{product.blocks.bits}p" if product.blocks else TYPICAL_TYPES[product.name]


class Workload(NamedTuple):
    """The layer c[m, n] = a[m, k] * w[n, k].T. `type` is one of LAYER_TYPES."""

    type: str
    m: int
    n: int
    k: int
    threads: int = 1

    def __str__(self) -> str:
        threads = f" on {self.threads} threads" if self.threads > 1 else ""
        return f"{self.type} {self.m}x{self.n}x{self.k}{threads}"

    @property
    def layer_type(self) -> LayerType:
        return LAYER_TYPES[self.type]

    @property
    def suits_gpu(self) -> bool:
        return self.layer_type.product in ("s8", "u8")


def without_threads(workloads: Iterable[Workload]) -> list[Workload]:
    """The distinct workloads when threads are ignored, as they are on a GPU."""
    return list(dict.fromkeys(workload._replace(threads=1) for workload in workloads))
