"""A block of a mobile network, and one of a text encoder, as exporters spell them."""

import numpy as np

from support.onnx_text import parsed

RANDOM = np.random.default_rng(0)


def weights(*shape):
    return RANDOM.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))


BLOCK = parsed(
    """(float[1, 32, 9, 9] x) => (float[1, 32, 9, 9] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w)  b = BatchNormalization(a, g, g, g, g)  c = Relu(b)
        d = Conv<pads = [1, 1, 1, 1], group = 32>(c, each)  e = HardSwish(d)
        f = Conv(e, point)  y = Add(f, x)
    }""",
    w=weights(32, 32, 3, 3),
    g=RANDOM.uniform(0.5, 1, 32),
    each=weights(32, 1, 3, 3),
    point=weights(32, 32, 1, 1),
)
ENCODER = parsed(
    """(int64[1, n] ids) => (float[1, n, 64] y) {
        x = Gather(table, ids)  a = MatMul(x, up)  b = Add(a, bias)
        c = Div(b, root)  d = Erf(c)  e = Add(d, one)  f = Mul(b, e)  h = Mul(f, half)
        i = MatMul(h, down)  j = Add(i, x)  y = LayerNormalization(j, g)
    }""",
    table=RANDOM.standard_normal((1024, 64)),
    up=weights(100, 64).T,
    bias=weights(100),
    down=weights(64, 100).T,
    g=np.ones(64),
    root=np.sqrt(2),
    one=1.0,
    half=0.5,
)
