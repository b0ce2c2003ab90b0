"""The exact activations, in float64."""

import math
from collections.abc import Callable

import numpy as np

from emll_tvm.spec.types import Array

ERROR = 2.0**-21  # that a pack may add, times the larger of 1 and the exact value
STEEPEST = 1.5  # no activation enlarges an error of its input by more

_erfc = np.vectorize(math.erfc, otypes=[np.float64])


def _sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": lambda x: x * _erfc(-x / math.sqrt(2)) / 2,
    "silu": lambda x: x * _sigmoid(x),
    "sigmoid": _sigmoid,
    "hard_swish": lambda x: x * (np.clip(x + 3, 0, 6) / 6),
}


def activated(name: str | None, values: Array, bound: Array | float) -> tuple[Array, Array | float]:
    """The results for `values` that may be off by `bound`, and how far those may be off."""
    if name is None:
        return values, bound
    with np.errstate(invalid="ignore"):
        exact = ACTIVATIONS[name](np.maximum(values.astype(np.float64), -1e300))
    size = np.nan_to_num(np.abs(exact), nan=0, posinf=0)
    return exact, STEEPEST * bound + ERROR * np.maximum(1, size + STEEPEST * bound)
