"""Small products that between them reach every branch of the OpenCL kernels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from emll_tvm.spec.types import Array
from emll_tvm.tools.check.case import random_array
from emll_tvm.tools.check.gemm_cases import GemmCase, every_stage

# M, N and K: within one tile, on either side of the padding, and over several work groups.
SHAPES = ((1, 1, 1), (3, 5, 0), (1, 17, 3), (15, 16, 4), (16, 15, 5), (32, 64, 64), (70, 131, 221))
M, N, K = 19, 37, 45
BYTES = ("int8", "uint8")


def gpu_cases(weight_types: Sequence[str], result: str) -> Iterator[GemmCase]:
    """The cases for one kernel: the one whose results are as wide as the dtype `result`."""
    rng = np.random.default_rng(0)

    def matrix(dtype: str, rows: int, columns: int, order: Any) -> Array:
        return np.asarray(random_array(rng, dtype, rows, columns), order=order)

    def stages(n: int) -> list[dict[str, Any]]:
        if result == "int32":
            return [{}]
        found = [how for how in every_stage(rng.uniform(5e-4, 2e-3, n)) if how.dtype == result]
        if result == "int8":
            found += [replace(how, dtype="uint8", zero_point=131) for how in found]
        return [{"requantize": how} for how in found]

    for a_type, b_type in product(BYTES, weight_types):
        signs = f"{a_type} by {b_type}"
        for (m, n, k), orders in product(SHAPES, ("CC", "CF", "FC", "FF")):
            a, b = matrix(a_type, m, k, orders[0]), matrix(b_type, k, n, orders[1])
            yield GemmCase(f"{signs}, in the orders {orders}", a, b, stages(n)[0])

        a, b = random_array(rng, a_type, 3, M, K), random_array(rng, b_type, 3, K, N)
        middle = 128 if b_type == "uint8" else 0
        offsets = {
            "a_zero_point": 120 if a_type == "uint8" else -7,
            "b_zero_point": rng.integers(middle - 20, middle + 20, N),
            "bias": random_array(rng, "int32", N),
        }
        for stage, packed in product(stages(N), (False, True)):
            label = f"{signs}, packed weights" if packed else signs
            label += f", {stage['requantize'].rounding} rounding" if stage else ""
            yield GemmCase(label, a[0], b[0], offsets | stage, packed)

        options = offsets | stages(N)[0]
        yield GemmCase(f"{signs}, a batch", a, b, options)
        yield GemmCase(f"{signs}, a batch that shares a", a[0], b, options)
        yield GemmCase(f"{signs}, a batch that shares packed weights", a, b[0], options, True)
        yield GemmCase(f"{signs}, a clamp", a[0], b[0], options | {"clamp": (-20, 90)})
        yield GemmCase(f"{signs}, one zero point", a[0], b[0], options | {"b_zero_point": 99})
        out = np.zeros((M, N), result, "F")
        yield GemmCase(f"{signs}, a column-major result", a[0], b[0], options | {"out": out})
