#!/usr/bin/env python3
"""Measures what quantizing the inputs of a language model's int4 layers costs in accuracy.

Every run has the same weights, from ONNX Runtime's quantizer. Each figure is the mean KL divergence
of the next token's probabilities from those of a run whose inputs stay floats.
"""

import argparse
import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import safetensors
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.capi._pybind_state import quantize_matmul_4bits
from tokenizers import Tokenizer

import emll_tvm
from emll_tvm import MatMulNBits
from emll_tvm.reference.dynamic import dequantized
from emll_tvm.spec.types import Array

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = Path(__file__).parents[1] / "docs/glossary.md"
TOKENS, BLOCK = 512, 32
Linear = Callable[[MatMulNBits, Array], Array]


def read_weights() -> dict[str, Array]:
    """The file holds bfloat16, which is the upper half of a float32."""
    tensors = safetensors.deserialize(
        Path(hf_hub_download(MODEL, "model.safetensors")).read_bytes()
    )
    halves = {name: np.frombuffer(x["data"], np.uint16).reshape(x["shape"]) for name, x in tensors}
    return {name: (x.astype(np.uint32) << 16).view(np.float32) for name, x in halves.items()}


def quantized(weight: Array) -> MatMulNBits:
    (n, k), blocks = weight.shape, weight.shape[1] // BLOCK
    b, scales = np.zeros((n, blocks, BLOCK // 2), np.uint8), np.zeros((n, blocks), np.float32)
    zero_points = np.zeros((n, -(-blocks // 2)), np.uint8)
    quantize_matmul_4bits(b, weight.T.copy(), scales, zero_points, BLOCK, n, k, False)
    return MatMulNBits(b, scales, zero_points, k=k)


def with_floats(weight: MatMulNBits, x: Array) -> Array:
    return x @ dequantized(weight).astype(np.float32).T


def with_onnxruntime(weight: MatMulNBits, x: Array) -> Array:
    arrays = {name: np.asarray(getattr(weight, name)) for name in ("b", "scales", "zero_points")}
    sizes = {"K": weight.k, "N": len(arrays["b"]), "block_size": BLOCK, "accuracy_level": 4}
    node = helper.make_node("MatMulNBits", ["x", *arrays], ["y"], domain="com.microsoft", **sizes)
    ports = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy")
    constants = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "layer", *ports, constants)
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0]


def log_softmax(x: Array) -> Array:
    x = x - x.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def log_probabilities(config: dict, weights: dict, tokens: list[int], linear: Linear) -> Array:
    """The Llama architecture. The layer that scores the tokens stays in floats."""
    count, heads = len(tokens), config["num_attention_heads"]
    width = config["hidden_size"] // heads
    angles = np.outer(np.arange(count), config["rope_theta"] ** (-np.arange(0, width, 2) / width))
    cos, sin = (np.tile(f(angles), 2).astype(np.float32) for f in (np.cos, np.sin))
    future = np.triu(np.full((count, count), -np.inf, np.float32), 1)

    def normalized(x: Array, name: str) -> Array:
        mean_square = (x * x).mean(-1, keepdims=True) + config["rms_norm_eps"]
        return x / np.sqrt(mean_square) * weights[f"{name}.weight"]

    def by_heads(x: Array) -> Array:
        x = x.reshape(count, -1, width).swapaxes(0, 1)
        return x.repeat(heads // len(x), 0)

    def rotated(x: Array) -> Array:
        return x * cos + np.concatenate([-x[..., width // 2 :], x[..., : width // 2]], -1) * sin

    def project(name: str, x: Array) -> Array:
        return linear(weights[f"{name}_proj.weight"], np.ascontiguousarray(x, np.float32))

    x = (table := weights["model.embed_tokens.weight"])[tokens]
    for layer in (f"model.layers.{n}" for n in range(config["num_hidden_layers"])):
        y = normalized(x, f"{layer}.input_layernorm")
        q, k, v = (by_heads(project(f"{layer}.self_attn.{name}", y)) for name in "qkv")
        scores = rotated(q) @ rotated(k).swapaxes(1, 2) * width**-0.5 + future
        mixed = (np.exp(log_softmax(scores)) @ v).swapaxes(0, 1).reshape(count, -1)
        x = x + project(f"{layer}.self_attn.o", mixed)
        y = normalized(x, f"{layer}.post_attention_layernorm")
        gate, up = (project(f"{layer}.mlp.{name}", y) for name in ("gate", "up"))
        x = x + project(f"{layer}.mlp.down", gate * (1 + np.tanh(gate / 2)) / 2 * up)
    return log_softmax(normalized(x, "model.norm") @ table.T)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path, help="a pack that was built with --device host")
    pack = emll_tvm.load(parser.parse_args().pack)
    config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_bytes())
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokens = tokenizer.compile().encode(TEXT.read_text(encoding="utf-8")).ids[:TOKENS]
    weights = {name: quantized(x) if "_proj" in name else x for name, x in read_weights().items()}
    run = partial(log_probabilities, config, weights, list(tokens))
    exact = run(with_floats)
    rivals: dict[str, Linear] = {
        'input_scales="row"': lambda weight, x: pack.linear(weight)(x),
        'input_scales="block"': lambda weight, x: pack.linear(weight, input_scales="block")(x),
        "onnxruntime, accuracy level 4": with_onnxruntime,
    }
    for name, linear in rivals.items():
        print(f"{name:32}{(np.exp(exact) * (exact - run(linear))).sum(-1).mean():.4f}", flush=True)


if __name__ == "__main__":
    main()
