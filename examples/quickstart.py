"""Runs one layer in a pack, and compares it with numpy: quickstart.py PACK [PLACE]"""

import sys

import numpy as np

import emll_tvm


def main(folder: str, place: str = "local") -> None:
    random = np.random.default_rng(0)
    x = random.standard_normal((23, 320), np.float32)
    weight = random.standard_normal((1536, 320), np.float32)
    bias = random.standard_normal(1536, np.float32)

    with emll_tvm.load(folder, on=place) as pack:
        layer = pack.linear(weight, bias)
        y = layer(x)

    np.testing.assert_allclose(y, x @ weight.T + bias, atol=1e-3)
    print(f"A layer from {x.shape} to {y.shape} on {place} matches numpy")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
