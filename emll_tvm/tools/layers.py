"""Asks the runtime how it would run a fully connected layer: c[m, n] = a[m, k] * w[n, k].T."""

from typing import Any

import numpy as np

from emll_tvm.api.dynamic import describe_weights
from emll_tvm.api.pack import Pack, PackedWeights, QuantizedWeights
from emll_tvm.places.place import Descriptor
from emll_tvm.spec.limits import MAX_EXTENT
from emll_tvm.spec.structs import COLUMN_MAJOR, TYPES, GemmDesc, GemmPlan
from emll_tvm.spec.types import Array
from emll_tvm.spec.workloads import LayerType

MAX_PACKED_WEIGHTS = 2**30  # asking for a plan really packs the weights


def describe_layer(layer_type: LayerType, m: int, n: int, k: int) -> Any:
    """An emll_gemm_desc with the layer's shape and types, but no operands or output stage."""
    dtypes = layer_type.inputs, layer_type.given_weights, layer_type.sums, layer_type.result
    inputs, weights, sums, result = (TYPES[np.dtype(name)] for name in dtypes)
    gemm = GemmDesc(m=m, n=n, k=k, batch=1, alpha=1, clamp_min=-np.inf, clamp_max=np.inf)
    gemm.sum_type = sums
    gemm.a_layout.type, gemm.b_layout.type, gemm.c_layout.type = inputs, weights, result
    gemm.b_layout.order = COLUMN_MAJOR
    return gemm


def pack_for(
    pack: Pack, layer_type: LayerType, w: Array, bias: Array | None = None
) -> PackedWeights:
    """Only quantized weights hold their bias. Other types ignore `bias`."""
    if layer_type.dynamic:
        return QuantizedWeights(pack, describe_weights(w, bias, layer_type.weights))
    return pack.pack_weights(w.T, sums=layer_type.sums, a_dtype=layer_type.inputs)


def plan_for(pack: Pack, layer_type: LayerType, m: int, n: int, k: int) -> Any:
    if max(m, n, k) > MAX_EXTENT or (layer_type.packed and n * k > MAX_PACKED_WEIGHTS):
        raise ValueError("the shape is too large: extents end at 2**31, packed weights at 2**30")
    gemm = describe_layer(layer_type, m, n, k)
    if layer_type.requantizes:
        gemm.requantization.multiplier, gemm.requantization.shift = 2**30, -8
    if layer_type.packed:
        weights = pack_for(pack, layer_type, np.zeros((n, k), layer_type.given_weights))
        gemm.packed_b = weights._weights.handle
    plan = GemmPlan()
    pack._session.call("emll_plan_gemm", Descriptor(gemm), plan)
    return plan
