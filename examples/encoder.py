"""A BERT sentence encoder. Its matrix products come from products.py, and numpy does the rest."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from products import Floats, Layer, Products, softmax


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
            # Each is a view of shape [heads, tokens, width]. A pack reads it without a copy.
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


def gelu(x: Floats) -> Floats:
    erf = np.vectorize(math.erf, otypes=[np.float32])
    return np.asarray(x / 2 * (1 + erf(x / math.sqrt(2))))


def pool(tokens: Floats) -> Floats:
    """The mean of the tokens' vectors, scaled to a length of 1."""
    mean = tokens.mean(axis=0)
    return np.asarray(mean / np.linalg.norm(mean))
