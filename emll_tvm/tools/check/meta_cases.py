"""Calls that reach every kernel behind TensorFlow's meta kernels."""

from collections.abc import Iterator

import numpy as np

from emll_tvm.reference import meta
from emll_tvm.tools.check.case import COLUMNS, Case, random_array


def cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    real, sums, x = (random_array(rng, t, 3, COLUMNS) for t in ("float32", "int32", "uint8"))
    real.put([0, 1, 2, -3, -2, -1], [np.nan, np.inf, -np.inf])
    sums.put([0, 1, -2, -1], [-(2**31), 2**31 - 1])
    narrow, wide = (-0.7, 0.9), (-60000.0, 60000.0)
    yield _case("gemm_u8", "gemm", x, x.T, a_added_offset=-300, b_added_offset=7)
    yield _case("quantize", "quantize", real, narrow)
    yield _case("dequantize", "dequantize", x, narrow)
    yield _case("requantize", "requantize", sums, wide, narrow)
    yield _case("bias", "bias_add", x, x[1], narrow, (-0.1, 0.3), (-0.6, 1.0))
    yield _case("clamp", "clamp", x, 30, 200)


def _case(operator: str, name: str, *arguments: object, **options: object) -> Case:
    return Case(
        operator,
        f"meta.{name}",
        lambda pack: getattr(pack.meta, name)(*arguments, **options),
        getattr(meta, name)(*arguments, **options),
    )
