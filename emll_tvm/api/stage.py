"""A GEMM's output stage on its own: emll_requantize."""

import numpy as np
from numpy.typing import ArrayLike

from emll_tvm.api.arrays import Clamp, as_array, bounds, per_column
from emll_tvm.api.elementwise import Output, dense
from emll_tvm.api.gemm import S32
from emll_tvm.api.requantize import RESULT_TYPES, Requantize
from emll_tvm.api.session import Session
from emll_tvm.places.place import Descriptor, Link
from emll_tvm.spec.structs import TYPES, Layout, RequantizeDesc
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
    columns = sums.shape[-1] if sums.ndim else 1
    stage = RequantizeDesc(
        rows=sums.size // (columns or 1), columns=columns, sums_layout=Layout(TYPES[S32])
    )
    stage.clamp_min, stage.clamp_max = bounds(clamp)
    links = how._describe(stage, columns)
    links["sums"] = Link(RequantizeDesc.sums.offset, dense(sums))
    if bias is not None:
        links["bias"] = Link(RequantizeDesc.bias.offset, per_column("bias", bias, S32, columns))
    dtypes = RESULT_TYPES if how.dtype is None else [np.dtype(how.dtype)]
    with Output(
        "out", out, sums.shape, dtypes, {name: link.array for name, link in links.items()}
    ) as c:
        stage.c_layout.type = TYPES[c.dense.dtype]
        written = Link(RequantizeDesc.c.offset, c.dense, written=True)
        session.call("emll_requantize", Descriptor(stage, [*links.values(), written]))
    return c.array
