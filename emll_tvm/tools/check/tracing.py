"""Compares what each layer of a model leaves in its buffer with the ONNX tensor of that name."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from emll_tvm.api.model import Model
from emll_tvm.places.place import Descriptor
from emll_tvm.reference.samples import relative_error
from emll_tvm.spec.headers import struct
from emll_tvm.spec.models import ListedLayer, ListedTensor
from emll_tvm.spec.types import Array


class TracedLayer(NamedTuple):
    layer: ListedLayer
    tensor: ListedTensor
    error: float


class _Expected(NamedTuple):
    """A reference tensor, in the layout of a layer's buffer."""

    values: Array
    whole: list[int]  # the buffer's shape, with its margins
    inside: tuple[slice, ...]
    dtype: str

    @property
    def bytes(self) -> int:
        return math.prod(self.whole) * np.dtype(self.dtype).itemsize


def trace(
    model: Model,
    layers: list[ListedLayer],
    inputs: Mapping[str, Array],
    reference: Mapping[str, Array],
) -> list[TracedLayer]:
    """The layers that can be compared, in the order of their nodes. `model` runs in an agent."""
    expected = [_expected(layer, reference) for layer in layers]
    sizes = [
        min(x.bytes, layer.tensor.most_bytes) if x and layer.tensor else 0
        for layer, x in zip(layers, expected, strict=True)
    ]
    results = np.zeros(sum(sizes), np.uint8)
    wanted = {"bytes": np.array(sizes, np.uint64)}
    request = Descriptor(struct("emll_trace")(), wanted, {"results": results})
    run, _ = model._describe(inputs)
    model._session.call_plain("emll_trace_model", model._handle, run, request)
    buffers = np.split(results, np.cumsum(sizes)[:-1])
    traced = [
        TracedLayer(layer, layer.tensor, _error(buffer, x))
        for layer, x, buffer in zip(layers, expected, buffers, strict=False)
        if x and layer.tensor
    ]
    return sorted(traced, key=lambda each: each.tensor.number)


def _expected(layer: ListedLayer, reference: Mapping[str, Array]) -> _Expected | None:
    if not (tensor := layer.tensor) or (values := reference.get(tensor.name)) is None:
        return None
    if tensor.order is not None and len(tensor.order) == values.ndim:
        values = values.transpose(tensor.order)
    if not (margins := tensor.margins):
        return _Expected(values.ravel(), [values.size], (), tensor.dtype)
    # The margins are on the layer's axes, which may be a reshape of the tensor's.
    if math.prod(layer.shape) == values.size:
        values = values.reshape(layer.shape)
    if values.ndim != len(margins) or any(np.greater(values.shape, layer.shape)):
        return None
    axes = list(zip(margins, values.shape, strict=True))
    whole = [before + extent + after for (before, after), extent in axes]
    inside = tuple(slice(before, before + extent) for (before, _), extent in axes)
    return _Expected(values, whole, inside, tensor.dtype)


def _error(buffer: Array, expected: _Expected) -> float:
    if buffer.size != expected.bytes:
        return math.inf
    found = buffer.view(expected.dtype).reshape(expected.whole)[expected.inside]
    if expected.values.dtype in (np.int8, np.uint8) and found.size > 1:
        return _error_of_bytes(found, expected.values)
    if expected.values.dtype == np.uint8 and found.dtype in (np.int8, np.int16):
        found = found.astype(np.int32) + 128
    return error_between(found, expected.values)


def _error_of_bytes(found: Array, expected: Array) -> float:
    """Ignores a common offset, such as a flipped top bit or another zero point, and one step."""
    gaps = found.astype(np.float64) - expected
    beyond = np.maximum(np.abs(gaps - np.median(gaps)) - 1, 0)
    return float(np.sqrt(np.mean(beyond**2)) / max(expected.std(), 1))


def error_between(found: Array, expected: Array) -> float:
    """A near tie can move an index any distance, so indices and flags are also only counted."""
    with np.errstate(all="ignore"):  # damaged weights give signalling NaNs
        error = relative_error(found, expected)
    if expected.dtype in (np.int64, np.bool_) and 0 < error < math.inf:
        return min(error, float(np.mean(found != expected)))
    return error
