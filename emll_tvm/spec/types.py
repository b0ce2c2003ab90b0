"""The types of a tensor's elements."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def size_of(dtype: str) -> int:
    return np.dtype(dtype).itemsize
