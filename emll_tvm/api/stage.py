"""A GEMM's output stage on its own: emll_requantize."""

import numpy as np
from numpy.typing import ArrayLike

from emll_tvm.api.arrays import S32, Clamp, as_array, bounds, per_column
from emll_tvm.api.elementwise import Output, call_into, dense, rows_and_columns
from emll_tvm.api.requantize import RESULT_TYPES, Requantize
from emll_tvm.api.session import Session
from emll_tvm.spec.headers import struct
from emll_tvm.spec.structs import TYPES
from emll_tvm.spec.types import Array


def run_stage(
    session: Session,
    sums: ArrayLike,
    how: Requantize,
    bias: ArrayLike | None,
    clamp: Clamp | None,
    out: Array | None,
) -> Array:
    if not isinstance(how, Requantize):
        raise TypeError("how must be an emll_tvm.Requantize")
    sums = as_array("sums", sums, [S32])
    rows, columns = rows_and_columns(sums)
    stage = struct("emll_requantize_desc")(rows=rows, columns=columns)
    stage.sums_layout.type = TYPES[S32]
    stage.clamp_min, stage.clamp_max = bounds(clamp)
    factors, inputs = how._describe(stage, columns), {"sums": dense(sums)}
    if bias is not None:
        inputs["bias"] = per_column("bias", bias, S32, columns)
    dtypes = RESULT_TYPES if how.dtype is None else [np.dtype(how.dtype)]
    c = Output("out", out, sums.shape, dtypes, inputs)
    stage.c_layout.type = TYPES[c.dense.dtype]
    return call_into(session, "emll_requantize", stage, {**inputs, **factors}, c=c)
