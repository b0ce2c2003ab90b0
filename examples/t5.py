"""T5, an encoder and a decoder whose linear layers run in a pack. numpy does the rest."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from products import Floats, Layer, Products, softmax


@dataclass
class KeysAndValues:
    """The tokens that one attention layer attends to. Each array is [heads, tokens, width]."""

    keys: Floats
    values: Floats

    def extend(self, more: "KeysAndValues") -> None:
        self.keys = np.concatenate([self.keys, more.keys], axis=1)
        self.values = np.concatenate([self.values, more.values], axis=1)


@dataclass
class BlockCache:
    """What a block of the decoder keeps, so that each token passes through it only once."""

    source: KeysAndValues
    decoded: KeysAndValues


@dataclass
class Parts:
    """Builds layers from the model's config.json and model.safetensors."""

    config: Mapping[str, Any]
    tensors: Mapping[str, Floats]
    products: Products

    def linear(self, name: str) -> Layer:
        return self.products.linear(self.tensors[f"{name}.weight"])

    def norm(self, name: str) -> Layer:
        gain, epsilon = self.tensors[f"{name}.weight"], self.config["layer_norm_epsilon"]
        return lambda x: x / np.sqrt(np.square(x).mean(axis=-1, keepdims=True) + epsilon) * gain

    def feed_forward(self, name: str) -> Layer:
        norm = self.norm(f"{name}.layer_norm")
        widen, narrow = (self.linear(f"{name}.DenseReluDense.{part}") for part in ("wi", "wo"))
        return lambda x: narrow(np.maximum(widen(norm(x)), 0))


class Attention:
    def __init__(self, parts: Parts, name: str, kind: str) -> None:
        self.norm = parts.norm(f"{name}.layer_norm")
        self._query, self._key, self._value, self._output = (
            parts.linear(f"{name}.{kind}.{part}") for part in "qkvo"
        )
        self._heads, self._matmul = parts.config["num_heads"], parts.products.matmul

    def keys_and_values(self, x: Floats) -> KeysAndValues:
        return KeysAndValues(self._by_head(self._key(x)), self._by_head(self._value(x)))

    def __call__(self, x: Floats, seen: KeysAndValues, bias: Floats | float = 0) -> Floats:
        # T5 does not divide the scores by the root of the width: its weights include that factor.
        scores = self._matmul(self._by_head(self._query(x)), seen.keys.swapaxes(1, 2))
        mixed = self._matmul(softmax(scores + bias), seen.values)
        return self._output(mixed.swapaxes(0, 1).reshape(len(x), -1))

    def _by_head(self, x: Floats) -> Floats:
        return x.reshape(len(x), self._heads, -1).swapaxes(0, 1)


class EncoderBlock:
    def __init__(self, parts: Parts, name: str) -> None:
        self._attention = Attention(parts, f"{name}.layer.0", "SelfAttention")
        self._feed_forward = parts.feed_forward(f"{name}.layer.1")

    def __call__(self, x: Floats, bias: Floats) -> Floats:
        normed = self._attention.norm(x)
        x = x + self._attention(normed, self._attention.keys_and_values(normed), bias)
        return x + self._feed_forward(x)


class DecoderBlock:
    def __init__(self, parts: Parts, name: str) -> None:
        self._to_decoded = Attention(parts, f"{name}.layer.0", "SelfAttention")
        self._to_source = Attention(parts, f"{name}.layer.1", "EncDecAttention")
        self._feed_forward = parts.feed_forward(f"{name}.layer.2")

    def start(self, encoded: Floats) -> BlockCache:
        source = self._to_source.keys_and_values(encoded)
        no_tokens = source.keys[:, :0]
        return BlockCache(source, KeysAndValues(no_tokens, no_tokens))

    def __call__(self, x: Floats, bias: Floats, cache: BlockCache) -> Floats:
        normed = self._to_decoded.norm(x)
        cache.decoded.extend(self._to_decoded.keys_and_values(normed))
        x = x + self._to_decoded(normed, cache.decoded, bias)
        x = x + self._to_source(self._to_source.norm(x), cache.source)
        return x + self._feed_forward(x)


class T5:
    """The original T5, with ReLU. `head` runs the last layer, which scores each token."""

    def __init__(self, parts: Parts, head: Products) -> None:
        config = self._config = parts.config
        if config.get("model_type") != "t5" or config.get("feed_forward_proj", "relu") != "relu":
            raise ValueError("the model is not an original T5, such as google-t5/t5-small")
        self._words = parts.tensors["shared.weight"]
        self._head = head.linear(self._words)
        blocks = range(config["num_layers"])
        self._encoder = [EncoderBlock(parts, f"encoder.block.{n}") for n in blocks]
        self._decoder = [DecoderBlock(parts, f"decoder.block.{n}") for n in blocks]
        self._encoder_norm = parts.norm("encoder.final_layer_norm")
        self._decoder_norm = parts.norm("decoder.final_layer_norm")
        # All blocks share the first block's position biases, of shape [buckets of distance, heads].
        table = "block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        self._encoder_biases = parts.tensors[f"encoder.{table}"]
        self._decoder_biases = parts.tensors[f"decoder.{table}"]

    def generate(self, source: Sequence[int]) -> Iterator[int]:
        """Yields the likeliest token at each step. It stops only after yielding the end token."""
        caches, token = self._encode(source), self._config["decoder_start_token_id"]
        while token != self._config["eos_token_id"]:
            token = int(self._decode([token], caches)[0].argmax())
            yield token

    def log_probabilities(self, source: Sequence[int], target: Sequence[int]) -> Floats:
        """The log probability of each token of `target`, given `source` and the earlier tokens."""
        inputs = [self._config["decoder_start_token_id"], *target[:-1]]
        logits = self._decode(inputs, self._encode(source))
        logits = logits - logits.max(axis=-1, keepdims=True)
        return logits[range(len(target)), target] - np.log(np.exp(logits).sum(axis=-1))

    def _encode(self, source: Sequence[int]) -> list[BlockCache]:
        positions = np.arange(len(source))
        behind = positions[:, None] - positions
        # Half of the buckets are for keys behind the query, and half for keys ahead of it.
        half = len(self._encoder_biases) // 2
        buckets = self._buckets(np.abs(behind), half) + half * (behind < 0)
        x, bias = self._words[list(source)], self._encoder_biases.T[:, buckets]
        for block in self._encoder:
            x = block(x, bias)
        encoded = self._encoder_norm(x)
        return [block.start(encoded) for block in self._decoder]

    def _decode(self, tokens: Sequence[int], caches: Sequence[BlockCache]) -> Floats:
        """Appends `tokens` to those in `caches`, and returns the next token's logits after each."""
        earlier = caches[0].decoded.keys.shape[1]
        positions = np.arange(earlier + len(tokens))
        behind = positions[earlier:, None] - positions
        buckets = self._buckets(np.maximum(behind, 0), len(self._decoder_biases))
        x = self._words[list(tokens)]
        bias = np.where(behind < 0, -np.inf, self._decoder_biases.T[:, buckets])
        for block, cache in zip(self._decoder, caches, strict=True):
            x = block(x, bias, cache)
        return self._head(self._decoder_norm(x) / math.sqrt(x.shape[-1]))

    def _buckets(self, distances: NDArray[np.intp], count: int) -> NDArray[np.intp]:
        """Each distance's bucket. The first half hold one distance each, and the rest ever more."""
        near, far = count // 2, self._config.get("relative_attention_max_distance", 128)
        widening = np.log2(np.maximum(distances, near) / near) / math.log2(far / near)
        far_buckets = np.minimum(near + (widening * (count - near)).astype(np.intp), count - 1)
        return np.where(distances < near, distances, far_buckets)
