"""Inputs for a model of which only the ports are known, and how far two results are apart."""

from collections.abc import Mapping, Sequence

import numpy as np

from emll_tvm.spec.models import ListedPort
from emll_tvm.spec.types import Array


def sample_inputs(ports: Sequence[ListedPort], shapes: Mapping[str, list[int]]) -> dict[str, Array]:
    """Masks hide nothing, indices lie within their tables, and floats are standard normal."""
    random = np.random.default_rng(0)

    def sample(port: ListedPort, shape: list[int]) -> Array:
        if "mask" in port.name.lower():
            return np.ones(shape)
        if "float" in port.dtype:
            return np.asarray(random.standard_normal(shape))
        usual = 2 if port.dtype == "bool" else 128 if port.dtype.endswith("int8") else 8
        return np.asarray(random.integers(0, min(port.rows, 1 << 15) or usual, shape))

    return {port.name: sample(port, shapes[port.name]).astype(port.dtype) for port in ports}


def relative_error(found: Array, expected: Array) -> float:
    """The norm of the difference, over that of `expected`. NaN and infinities have to match."""
    x, y = (np.asarray(each, np.float64).ravel() for each in (found, expected))
    finite = np.isfinite(x) & np.isfinite(y)
    if found.shape != expected.shape or not np.array_equal(x[~finite], y[~finite], equal_nan=True):
        return np.inf
    gap = np.linalg.norm(x[finite] - y[finite])
    return float(gap and gap / max(np.linalg.norm(y[finite]), np.finfo(np.float32).tiny))
