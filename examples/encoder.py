"""A BERT sentence encoder whose every matrix product runs in a pack. numpy does the rest."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

import emll_tvm

Floats = NDArray[np.float32]
Layer = Callable[[Floats], Floats]


class Products(Protocol):
    """The model's matrix products in one precision. Both take and give float32."""

    def linear(self, weight: Floats, bias: Floats) -> Layer:
        """The layer x @ weight.T + bias, with its weight [N, K] packed once."""

    def matmul(self, a: Floats, b: Floats) -> Floats:
        """a @ b for each head of attention, where both change from call to call."""


class FloatProducts:
    """float32 or float16 operands, and float32 sums."""

    def __init__(self, pack: emll_tvm.Pack, dtype: DTypeLike) -> None:
        self._pack, self._dtype = pack, dtype

    def linear(self, weight: Floats, bias: Floats) -> Layer:
        layer = self._pack.linear(self._operand(weight), bias, dtype=np.float32)
        return lambda x: layer(self._operand(x))

    def matmul(self, a: Floats, b: Floats) -> Floats:
        return self._pack.gemm(self._operand(a), self._operand(b), dtype=np.float32)

    def _operand(self, x: Floats) -> NDArray[Any]:
        return x.astype(self._dtype, copy=False)


class Int8Products:
    """Asymmetric inputs, weights with a scale for each output channel, and int32 results."""

    def __init__(self, pack: emll_tvm.Pack) -> None:
        self._pack = pack

    def linear(self, weight: Floats, bias: Floats) -> Layer:
        columns, column_scales = quantize_columns(weight.T)
        layer = self._pack.linear(columns.T)

        def run(x: Floats) -> Floats:
            values, scale, zero_point = quantize_tensor(x)
            sums = layer(values, x_zero_point=zero_point)
            return sums.astype(np.float32) * (scale * column_scales) + bias

        return run

    def matmul(self, a: Floats, b: Floats) -> Floats:
        values, scale, zero_point = quantize_tensor(a)
        columns, column_scales = quantize_columns(b)
        sums = self._pack.gemm(values, columns, a_zero_point=zero_point)
        return sums.astype(np.float32) * (scale * column_scales)


def quantize_tensor(x: Floats) -> tuple[NDArray[np.int8], float, int]:
    """The values, scale and zero point for which x is about scale * (values - zero point)."""
    low, high = min(float(x.min()), 0), max(float(x.max()), 0)
    scale = (high - low) / 255 or 1.0
    zero_point = round(-low / scale) - 128
    values = np.clip(np.rint(x / scale) + zero_point, -128, 127)
    return values.astype(np.int8), scale, zero_point


def quantize_columns(x: Floats) -> tuple[NDArray[np.int8], Floats]:
    """The values, and the scale of each column, for which x is about values * scales."""
    largest = np.abs(x).max(axis=-2, keepdims=True)
    scales = np.where(largest > 0, largest / 127, 1)
    return np.rint(x / scales).astype(np.int8), scales


class Encoder:
    """`config` and `tensors` are the model's config.json and model.safetensors."""

    def __init__(
        self, config: Mapping[str, Any], tensors: Mapping[str, Floats], products: Products
    ) -> None:
        self._config, self._tensors, self._products = config, tensors, products
        self._words, self._positions, self._token_types = (
            tensors[f"embeddings.{table}_embeddings.weight"]
            for table in ("word", "position", "token_type")
        )
        self._layers = [self._norm("embeddings.LayerNorm")]
        for n in range(config["num_hidden_layers"]):
            name = f"encoder.layer.{n}"
            self._layers += [self._attention(f"{name}.attention"), self._feed_forward(name)]

    def __call__(self, tokens: Sequence[int]) -> Floats:
        """The embedding of one sentence."""
        x = self._words[list(tokens)] + self._positions[: len(tokens)] + self._token_types[0]
        for layer in self._layers:
            x = layer(x)
        return pool(x)

    def _attention(self, name: str) -> Layer:
        projections = [self._linear(f"{name}.self.{part}") for part in ("query", "key", "value")]
        output, norm = self._linear(f"{name}.output.dense"), self._norm(f"{name}.output.LayerNorm")
        heads, matmul = self._config["num_attention_heads"], self._products.matmul

        def run(x: Floats) -> Floats:
            # Views of [heads, tokens, width], which the pack reads in place.
            query, key, value = (
                project(x).reshape(len(x), heads, -1).swapaxes(0, 1) for project in projections
            )
            scores = matmul(query, key.swapaxes(1, 2)) / math.sqrt(query.shape[-1])
            mixed = matmul(softmax(scores), value).swapaxes(0, 1).reshape(x.shape)
            return norm(x + output(mixed))

        return run

    def _feed_forward(self, name: str) -> Layer:
        widen = self._linear(f"{name}.intermediate.dense")
        narrow, norm = self._linear(f"{name}.output.dense"), self._norm(f"{name}.output.LayerNorm")
        return lambda x: norm(x + narrow(gelu(widen(x))))

    def _linear(self, name: str) -> Layer:
        return self._products.linear(*self._weight_and_bias(name))

    def _norm(self, name: str) -> Layer:
        gain, bias = self._weight_and_bias(name)
        epsilon = self._config["layer_norm_eps"]

        def run(x: Floats) -> Floats:
            deviation = np.sqrt(x.var(axis=-1, keepdims=True) + epsilon)
            return np.asarray((x - x.mean(axis=-1, keepdims=True)) / deviation * gain + bias)

        return run

    def _weight_and_bias(self, name: str) -> tuple[Floats, Floats]:
        return self._tensors[f"{name}.weight"], self._tensors[f"{name}.bias"]


def softmax(x: Floats) -> Floats:
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


def gelu(x: Floats) -> Floats:
    erf = np.vectorize(math.erf, otypes=[np.float32])
    return np.asarray(x / 2 * (1 + erf(x / math.sqrt(2))))


def pool(tokens: Floats) -> Floats:
    """The mean of the tokens' vectors, scaled to a length of 1."""
    mean = tokens.mean(axis=0)
    return np.asarray(mean / np.linalg.norm(mean))
