"""Runs a layer in float32 and in int8, and compares them: quantized_layer.py PACK [PLACE]"""

import sys

import numpy as np

import emll_tvm

ALLOWED_ERROR = 0.02  # as a share of the results' range


def scale_and_zero_point(values: np.ndarray) -> tuple[float, int]:
    """Maps the values' range onto int8, so that one integer stands for exactly 0."""
    low, high = min(float(values.min()), 0), max(float(values.max()), 0)
    scale = (high - low) / 255 or 1
    return scale, round(-128 - low / scale)


def quantized(values: np.ndarray, scale: float | np.ndarray, zero_point: int = 0) -> np.ndarray:
    return np.clip(np.rint(values / scale) + zero_point, -128, 127).astype(np.int8)


def main(folder: str, place: str = "local") -> None:
    random = np.random.default_rng(0)
    x = random.uniform(-1, 3, (8, 64)).astype(np.float32)
    # The channels' weights differ in magnitude, which is why each channel gets its own scale.
    weight = (random.uniform(-1, 1, (32, 64)) * np.linspace(0.1, 1, 32)[:, None]).astype(np.float32)
    bias = random.uniform(-1, 1, 32).astype(np.float32)

    with emll_tvm.load(folder, on=place) as pack:
        exact = pack.linear(weight, bias, clamp=(0, None))(x)

        # For a real model, you would find the ranges of x and y beforehand, from sample inputs.
        x_scale, x_zero_point = scale_and_zero_point(x)
        y_scale, y_zero_point = scale_and_zero_point(exact)
        weight_scales = np.abs(weight).max(axis=1) / 127
        sum_scales = x_scale * weight_scales  # the scale of each channel's int32 sums
        layer = pack.linear(
            quantized(weight, weight_scales[:, None]),
            np.rint(bias / sum_scales).astype(np.int32),
            x_zero_point=x_zero_point,
            requantize=emll_tvm.Requantize(sum_scales / y_scale, zero_point=y_zero_point),
            clamp=(y_zero_point, None),  # a ReLU, since the zero point stands for 0
        )
        y = layer(quantized(x, x_scale, x_zero_point))

    restored = (y.astype(np.float32) - y_zero_point) * y_scale
    error = np.abs(restored - exact).max() / (255 * y_scale)
    print(f"int8 differs from float32 by at most {error:.2%} of the range")
    sys.exit(int(error > ALLOWED_ERROR))


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
