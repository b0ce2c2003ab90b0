"""Calls that reach every kernel behind Arm Compute Library's GEMMLowp and AddMulAdd."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from emll_tvm.api.views.acl_stage import OutputStage
from emll_tvm.reference import acl
from emll_tvm.tools.check.case import COLUMNS, Case, random_array

ROWS, DEPTH = 3, 21
SCALES = {"x1": 0.02, "x2": 0.03, "mul": 0.01, "add": 0.02, "sum": 0.05, "out": 0.04}


def cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    for dtype in ("float32", "float16", "uint8", "int8"):
        for return_sum in (False, True):
            yield _add_mul_add(rng, dtype, return_sum)
    yield _gemmlowp(rng, "gemm_u8", "uint8")
    yield _gemmlowp(rng, "gemm_s8", "int8")


def _add_mul_add(rng: np.random.Generator, dtype: str, return_sum: bool) -> Case:
    inputs = [*random_array(rng, dtype, 2, ROWS, COLUMNS), *random_array(rng, dtype, 2, COLUMNS)]
    options: dict[str, Any] = {"activation": "lu_bounded_relu", "lower_bound": -1, "upper_bound": 2}
    if "int" in dtype:
        middle = 125 + np.iinfo(dtype).min
        options["quantization"] = {
            name: (SCALES[name], middle + n) for n, name in enumerate(SCALES)
        }
    total, out = acl.add_mul_add(*inputs, **options)
    return Case(
        "add_mul_add",
        f"add_mul_add of {dtype}{', with the sum' if return_sum else ''}",
        lambda pack: pack.acl.add_mul_add(*inputs, **options, return_sum=return_sum),
        (total, out) if return_sum else out,
    )


def _gemmlowp(rng: np.random.Generator, operator: str, dtype: str) -> Case:
    a, b = random_array(rng, dtype, ROWS, DEPTH), random_array(rng, dtype, DEPTH, COLUMNS)
    shifts, offset = rng.integers(7, 10, COLUMNS), -125 - np.iinfo(dtype).min
    stage = OutputStage(
        "quantize_down_fixedpoint", multiplier=3 << 29, right_shift=shifts, result_offset=-offset
    )
    options: dict[str, Any] = {"a_added_offset": offset, "b_added_offset": offset, "stage": stage}
    return Case(
        operator,
        f"gemmlowp of {dtype}",
        lambda pack: pack.acl.gemmlowp(**options).run(a, b),
        acl.gemmlowp(a, b, **options),
    )
