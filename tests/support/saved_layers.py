"""A model with every kind of layer. data/version_1.weights holds it, so it must not change."""

from pathlib import Path

import numpy as np

from emll_tvm import Requantize
from emll_tvm.reference import dynamic
from emll_tvm.reference.gemm import gemm as reference_gemm

VERSION_1 = Path(__file__).parents[1] / "data/version_1.weights"

N, K = 67, 35  # beyond the widest panel and a block of int4, and no whole number of any step
GEMM_NAMES = {"x_zero_point": "a_zero_point", "weight_zero_point": "b_zero_point"}


def pattern(dtype, *shape):
    """Not random, since numpy may change its streams."""
    values = (np.arange(np.prod(shape)).reshape(shape) + 3) ** 2 * 37 % 251
    if np.dtype(dtype).kind == "f":
        return ((values - 125) / 64).astype(dtype)
    return (values if dtype == "uint8" else values - 125).astype(dtype)


SCALES, BIAS = (pattern("uint8", N) + 1.0) / 2**17, pattern("int32", N) * 50
# The types of x and of the weights, and the options of `linear`.
LAYERS = {
    "f32": ("float32", "float32", {}),
    "f32/bias é": ("float32", "float32", {"bias": pattern("float32", N), "clamp": (-1, 6)}),
    "f16": ("float16", "float16", {"bias": pattern("float16", N)}),
    "f16 to f32": ("float16", "float16", {"bias": pattern("float32", N)}),
    "s8": ("int8", "int8", {"clamp": (-9000, 9000)}),
    "s16": ("int16", "int8", {"x_dtype": "int16", "bias": BIAS}),
    "u8 by s8": (
        "uint8",
        "int8",
        {"bias": BIAS, "x_zero_point": 120, "requantize": Requantize(SCALES, zero_point=130)},
    ),
    "u8": (
        "uint8",
        "uint8",
        {
            "x_zero_point": 120,
            "weight_zero_point": pattern("uint8", N),
            "requantize": Requantize(SCALES, dtype="int8", rounding="float"),
            "clamp": (-100, 90),
        },
    ),
    "one factor": (
        "int8",
        "uint8",
        {"weight_zero_point": 128, "requantize": Requantize(0.01, rounding="double")},
    ),
    "offset": ("int8", "int8", {"requantize": Requantize(0.002, rounding="float_away", offset=7)}),
    "int8": ("float32", "float32", {"weights": "int8", "bias": pattern("float32", N)}),
    "int4": ("float32", "float32", {"weights": "int4", "clamp": (-9, 8)}),
}


def make_layers(pack):
    return {
        name: pack.linear(pattern(weight, N, K), **options)
        for name, (_, weight, options) in LAYERS.items()
    }


def check_layers(layers):
    assert list(layers) == list(LAYERS)
    for name, (x_type, weight, options) in LAYERS.items():
        x = pattern(x_type, 9, K)[::-1]
        options = {GEMM_NAMES.get(o, o): value for o, value in options.items() if o != "x_dtype"}
        if "weights" in options:
            expected = dynamic.linear(x, pattern(weight, N, K), **options)
        else:
            expected = reference_gemm(x, pattern(weight, N, K).T, **options)
        assert layers[name].shape == (N, K)
        for rows in (x, x.copy(), np.asfortranarray(x)):  # which take different ways to the runtime
            assert not expected.mismatches(layers[name](rows)).any(), name
