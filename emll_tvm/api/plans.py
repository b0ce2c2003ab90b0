"""Asks the runtime how it would run a fully connected layer: c[m, n] = a[m, k] * w[n, k].T."""

from typing import NamedTuple

import numpy as np

from emll_tvm.api.pack import Pack
from emll_tvm.api.structs import COLUMN_MAJOR, TYPES, GemmDesc, GemmPlan
from emll_tvm.devices.place import Descriptor

MAX_EXTENT = 2**31 - 1
MAX_PACKED_WEIGHTS = 2**30  # they are really packed, to be asked about


class Kind(NamedTuple):
    operands: str
    sums: str
    result: str
    packed: bool = False


_UNPACKED = {
    "f32": Kind("float32", "float32", "float32"),
    "f16": Kind("float16", "float16", "float16"),
    "f16f32": Kind("float16", "float32", "float16"),
    "s8": Kind("int8", "int32", "int32"),
    "u8": Kind("uint8", "int32", "int32"),
    "q8": Kind("int8", "int32", "int8"),
    "qu8": Kind("uint8", "int32", "uint8"),
}
KINDS = _UNPACKED | {f"{name}p": kind._replace(packed=True) for name, kind in _UNPACKED.items()}


def plan_for(pack: Pack, kind: Kind, m: int, n: int, k: int) -> GemmPlan:
    if max(m, n, k) > MAX_EXTENT or (kind.packed and n * k > MAX_PACKED_WEIGHTS):
        raise ValueError(
            "the shape is too large: extents end at 2**31, and packed weights at 2**30"
        )
    operands, sums, result = (TYPES[np.dtype(name)] for name in kind[:3])
    gemm = GemmDesc(
        m=m, n=n, k=k, batch=1, alpha=1, clamp_min=-np.inf, clamp_max=np.inf, sum_type=sums
    )
    gemm.a_layout.type = gemm.b_layout.type = operands
    gemm.b_layout.order, gemm.c_layout.type = COLUMN_MAJOR, result
    if kind.sums == "int32" != kind.result:
        gemm.requantization.multiplier, gemm.requantization.shift = 2**30, -8
    if kind.packed:
        weights = pack.pack_weights(np.zeros((k, n), kind.operands), sums=kind.sums)
        gemm.packed_b = weights._weights.handle
    plan = GemmPlan()
    pack._session.call("emll_plan_gemm", Descriptor(gemm, []), plan)
    return plan
