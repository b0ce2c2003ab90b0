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

MAX_PACKED_WEIGHTS = 2**30  # they are really packed, to be asked about


def describe_layer(kind: LayerType, m: int, n: int, k: int) -> Any:
    """Its shape and types, with no operands and no output stage."""
    kind = kind._replace(weights=kind.inputs) if kind.dynamic else kind
    inputs, weights, sums, result = (TYPES[np.dtype(name)] for name in kind[:4])
    gemm = GemmDesc(
        m=m, n=n, k=k, batch=1, alpha=1, clamp_min=-np.inf, clamp_max=np.inf, sum_type=sums
    )
    gemm.a_layout.type, gemm.b_layout.type, gemm.c_layout.type = inputs, weights, result
    gemm.b_layout.order = COLUMN_MAJOR
    return gemm


def pack_for(pack: Pack, kind: LayerType, w: Array, bias: Array | None = None) -> PackedWeights:
    """Only a dynamic kind packs the bias."""
    if kind.dynamic:
        return QuantizedWeights(pack, describe_weights(w, bias, kind.weights))
    return pack.pack_weights(w.T, sums=kind.sums, a_dtype=kind.inputs)


def plan_for(pack: Pack, kind: LayerType, m: int, n: int, k: int) -> Any:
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
    pack._session.call("emll_plan_gemm", Descriptor(gemm), plan)
    return plan
