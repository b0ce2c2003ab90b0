"""Asks the runtime how it would run a fully connected layer: c[m, n] = a[m, k] * w[n, k].T."""

from typing import NamedTuple

import numpy as np

from emll_tvm.api.arrays import Array
from emll_tvm.api.dynamic import BITS, describe_weights
from emll_tvm.api.pack import Pack, PackedWeights, QuantizedWeights
from emll_tvm.api.structs import COLUMN_MAJOR, MAX_EXTENT, TYPES, GemmDesc, GemmPlan
from emll_tvm.devices.place import Descriptor

MAX_PACKED_WEIGHTS = 2**30  # they are really packed, to be asked about


class Kind(NamedTuple):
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
        """Whether float inputs meet quantized weights."""
        return self.inputs == "float32" and self.weights in BITS

    @property
    def product(self) -> str:
        """As a pack's variants name it."""
        if self.dynamic:
            return f"f32_s{BITS[self.weights]}"
        if self.weights == "float16":
            return "f16" if self.sums == "float16" else "f16_f32"
        if self.inputs == "int16":
            return "s16_s8"
        return {"float32": "f32", "int8": "s8", "uint8": "u8"}[self.weights]


_UNPACKED = {
    "f32": Kind("float32", "float32", "float32", "float32"),
    "f16": Kind("float16", "float16", "float16", "float16"),
    "f16f32": Kind("float16", "float16", "float32", "float16"),
    "f16to32": Kind("float16", "float16", "float32", "float32"),
    "s8": Kind("int8", "int8", "int32", "int32"),
    "u8": Kind("uint8", "uint8", "int32", "int32"),
    "u8s8": Kind("uint8", "int8", "int32", "int32"),
    "s8u8": Kind("int8", "uint8", "int32", "int32"),
    "s16s8": Kind("int16", "int8", "int32", "int32"),
    "q8": Kind("int8", "int8", "int32", "int8"),
    "qu8": Kind("uint8", "uint8", "int32", "uint8"),
    "qu8s8": Kind("uint8", "int8", "int32", "uint8"),
    "q8to16": Kind("int8", "int8", "int32", "int16"),
    "q16": Kind("int16", "int8", "int32", "int16"),
}
KINDS = _UNPACKED | {f"{name}p": kind._replace(packed=True) for name, kind in _UNPACKED.items()}
KINDS |= {
    f"f32s{bits}p": Kind("float32", name, "float32", "float32", True) for name, bits in BITS.items()
}


def describe_layer(kind: Kind, m: int, n: int, k: int) -> GemmDesc:
    """Its shape and types, with no operands and no output stage."""
    kind = kind._replace(weights=kind.inputs) if kind.dynamic else kind
    inputs, weights, sums, result = (TYPES[np.dtype(name)] for name in kind[:4])
    gemm = GemmDesc(
        m=m, n=n, k=k, batch=1, alpha=1, clamp_min=-np.inf, clamp_max=np.inf, sum_type=sums
    )
    gemm.a_layout.type, gemm.b_layout.type, gemm.c_layout.type = inputs, weights, result
    gemm.b_layout.order = COLUMN_MAJOR
    return gemm


def pack_for(pack: Pack, kind: Kind, w: Array, bias: Array | None = None) -> PackedWeights:
    """Only a dynamic kind packs the bias."""
    if kind.dynamic:
        return QuantizedWeights(pack, describe_weights(w, bias, kind.weights))
    return pack.pack_weights(w.T, sums=kind.sums, a_dtype=kind.inputs)


def plan_for(pack: Pack, kind: Kind, m: int, n: int, k: int) -> GemmPlan:
    if max(m, n, k) > MAX_EXTENT or (kind.packed and n * k > MAX_PACKED_WEIGHTS):
        raise ValueError(
            "the shape is too large: extents end at 2**31, and packed weights at 2**30"
        )
    gemm = describe_layer(kind, m, n, k)
    if kind.requantizes:
        gemm.requantization.multiplier, gemm.requantization.shift = 2**30, -8
    if kind.packed:
        weights = pack_for(
            pack, kind, np.zeros((n, k), kind.inputs if kind.dynamic else kind.weights)
        )
        gemm.packed_b = weights._weights.handle
    plan = GemmPlan()
    pack._session.call("emll_plan_gemm", Descriptor(gemm, []), plan)
    return plan
