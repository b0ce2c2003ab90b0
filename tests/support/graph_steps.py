"""The steps of random graphs. Each takes a GraphBuilder and a float tensor, and gives another.

Every step is continuous in its input, so that a last bit never changes a result by much.
"""

import math

from support.graph_builder import require

INT64_MAX = 2**63 - 1


def _image(g, x):
    """Its channels, and the number of its spatial axes."""
    shape = g.shape(x)
    require(3 <= len(shape) <= 5 and shape[1])
    return shape[1], len(shape) - 2


def _window(g, rank, dilates=True):
    kernel = g.between(1, 3, rank) if g.chance(0.8) else g.between(1, 5, rank)
    window = {"kernel_shape": kernel, "strides": g.between(1, g.pick(1, 2, 3), rank)}
    if g.chance(0.2):
        return window | {"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    if dilates and g.chance(0.3):
        window["dilations"] = g.between(1, 2, rank)
    return window | {"pads": [g.between(0, k - 1) for k in kernel * 2]}


def _groups(g, channels):
    divisors = [n for n in range(1, channels + 1) if channels % n == 0]
    return g.pick(1, 1, channels, g.pick(*divisors))


def convolution(g, x):
    channels, rank = _image(g, x)
    groups, window = _groups(g, channels), _window(g, rank)
    outputs = groups * (g.between(1, 19) if groups == 1 else g.pick(1, 1, 2, 3))
    shape = (outputs, channels // groups, *window["kernel_shape"])
    bias = [g.weights(outputs)] * g.chance(0.7)
    w = g.weights(*shape, summed=math.prod(shape[1:]))
    return g.add("Conv", x, w, *bias, group=groups, **window)


def transposed_convolution(g, x):
    channels, rank = _image(g, x)
    groups, window = _groups(g, channels), _window(g, rank)
    if "pads" in window:
        window["output_padding"] = [g.between(0, stride - 1) for stride in window["strides"]]
    shape = (channels, g.between(1, 9 if groups == 1 else 2), *window["kernel_shape"])
    bias = [g.weights(groups * shape[1])] * g.chance()
    w = g.weights(*shape, summed=channels // groups * math.prod(shape[2:]))
    return g.add("ConvTranspose", x, w, *bias, group=groups, **window)


def pool(g, x):
    _, rank = _image(g, x)
    if g.chance(0.15):
        return g.add(g.pick("GlobalAveragePool", "GlobalMaxPool"), x)
    operator = g.pick("MaxPool", "AveragePool")
    window = _window(g, rank, g.opset >= (10 if operator == "MaxPool" else 19))
    dilations = window.get("dilations", [1] * rank)
    dilated = max(dilations) > 1
    spans = [(k - 1) * d + 1 for k, d in zip(window["kernel_shape"], dilations, strict=True)]
    # ONNX Runtime accepts a window beyond its input, and pads by less than nothing for SAME.
    require(all(n >= s for v in g.values[x] for n, s in zip(v.shape[2:], spans, strict=True)))
    if "auto_pad" in window:
        window["strides"] = list(map(min, window["strides"], spans))
    elif g.opset >= 10:
        window["ceil_mode"] = g.between(0, 1)
    if operator == "AveragePool":
        window["count_include_pad"] = int(g.chance() and not (window.get("ceil_mode") and dilated))
    return g.add(operator, x, **window)


def matmul(g, x):
    shape = g.shape(x)
    require(shape and shape[-1])
    k, n = shape[-1], g.between(1, 37)
    y = g.add("MatMul", x, g.weights(k, n, summed=k))
    return g.add("Add", y, g.weights(n)) if g.chance() else y


def unusual_matmul(g, x):
    """Its weights come first, or differ within the batch. Quantizers scale these along K."""
    shape, n = g.shape(x), g.between(1, 37)
    require(len(shape) > 1)
    batch = [g.pick(1, extent or 1) for extent in shape[:-2]] * g.chance()
    if g.chance():
        return g.add("MatMul", g.weights(*batch, n, shape[-2], summed=shape[-2]), x)
    return g.add("MatMul", x, g.weights(*batch, shape[-1], n, summed=shape[-1]))


def gemm(g, x):
    if len(g.shape(x)) != 2:
        x = g.add("Flatten", x, axis=g.between(0, len(g.shape(x))))
    flip_a, flip_b, n = g.chance(0.2), g.chance(), g.between(1, 37)
    k = g.shape(x)[0 if flip_a else 1]
    w = g.weights(*((n, k) if flip_b else (k, n)), summed=k)
    factors = {"alpha": 0.5, "beta": 1.5} if g.chance(0.2) else {}
    return g.add("Gemm", x, w, g.weights(n), transA=int(flip_a), transB=int(flip_b), **factors)


def attention(g, x):
    rank = len(g.shape(x))
    require(rank >= 2)
    keys = g.add("Transpose", g.alike(x), perm=[*range(rank - 2), rank - 1, rank - 2])
    scores = g.add("Mul", g.add("MatMul", x, keys), g.constant(0.125, "float32"))
    return g.add("MatMul", g.add("Softmax", scores, axis=rank - 1), g.alike(x))


def activation(g, x):
    operators = ["Relu", "Relu", "Sigmoid", "Tanh", "Erf", "Abs", "Neg", "LeakyRelu", "Elu", "Selu"]
    operators += ["HardSigmoid", "Softplus", "Softsign", "Sin", "Cos", "Identity"]
    later = {"HardSwish": 14, "Mish": 18, "Gelu": 20}
    operators += [name for name, since in later.items() if g.opset >= since]
    return g.add(g.pick(*operators), x)


def clip(g, x):
    if g.opset < 11:
        return g.add("Clip", x, min=-0.5, max=1.5)
    return g.add("Clip", x, g.constant(0, "float32"), g.constant(g.pick(1, 6), "float32"))


def of_positive(g, x):
    y = g.add("Add", g.add("Abs", x), g.positive())
    if g.chance(0.3):
        return g.add("Pow", y, g.constant(g.pick(2, 3, 0.5, -1, 1.3), "float32"))
    return g.add("Div", g.alike(x), y) if g.chance() else g.add(g.pick("Log", "Sqrt"), y)


def _broadcast_shape(g, x):
    shape = [g.pick(1, extent or 1) for extent in g.shape(x)]
    return shape[g.between(0, len(shape)) :]


def arithmetic(g, x):
    other = g.alike(x) if g.chance() else g.weights(*_broadcast_shape(g, x))
    operands = g.pick((x, other), (other, x))
    return g.add(g.pick("Add", "Add", "Sub", "Mul", "Max", "Min"), *operands)


def diamond(g, x):
    left, right = activation(g, x), g.pick(activation, arithmetic)(g, x)
    return g.add(g.pick("Add", "Mul", "Sub"), left, right)


def choice(g, x):
    if g.chance():
        mask = g.constant(g.random.random(_broadcast_shape(g, x)) < 0.5, "bool")
        return g.add("Where", mask, x, g.alike(x))
    above = g.add("Greater", x, g.constant(0, "float32"))
    return g.add("Where", above, x, g.add("Mul", x, g.weights(*_broadcast_shape(g, x))))


def reduction(g, x):
    kind, keeps = g.pick("Sum", "Mean", "Mean", "Max", "Min", "L2", "LogSumExp"), g.chance(0.7)
    axes = sorted({g.axis(x) % len(g.shape(x)) for _ in range(g.between(1, 2))})
    y = g.add_since(13 if kind == "Sum" else 18, f"Reduce{kind}", x, axes=axes, keepdims=int(keeps))
    return g.add(g.pick("Sub", "Mul"), x, y) if keeps and g.chance(0.7) else y


def softmax(g, x):
    return g.add(g.pick("Softmax", "Softmax", "LogSoftmax"), x, axis=g.axis(x))


def normalization(g, x):
    """A large epsilon keeps a row of nearly equal values from magnifying rounding errors."""
    if g.opset >= 17 and g.chance():
        axis = g.pick(-1, -1, g.axis(x))
        scale, bias = g.positive(*g.shape(x)[axis:]), g.weights(*g.shape(x)[axis:])
        return g.add("LayerNormalization", x, scale, bias, axis=axis, epsilon=0.05)
    channels, _ = _image(g, x)
    inputs = (x, g.positive(channels), g.weights(channels))
    if g.opset >= 21 and g.chance():
        return g.add("GroupNormalization", *inputs, num_groups=_groups(g, channels), epsilon=0.05)
    if g.chance(0.3):
        return g.add("InstanceNormalization", *inputs, epsilon=0.05)
    if g.chance(0.2):
        return g.add("LRN", x, size=3, alpha=0.5)
    return g.add("BatchNormalization", *inputs, g.weights(channels), g.positive(channels))


def transpose(g, x):
    require(len(g.shape(x)) > 1)
    return g.add("Transpose", x, perm=g.random.permutation(len(g.shape(x))).tolist())


def reshape(g, x):
    """Joins two axes, or splits one."""
    shape, axis = g.shape(x), g.axis(x) % len(g.shape(x))
    if axis and g.chance():
        pair = shape[axis - 1 : axis + 1]
        shape[axis - 1 : axis + 1] = [None if None in pair else math.prod(pair)]
    else:
        outer = _groups(g, shape[axis] or 1)
        shape[axis : axis + 1] = [outer, shape[axis] and shape[axis] // outer]
    return g.reshape(x, shape)


def computed_shape(g, x):
    """As exporters write a reshape or an expansion to another tensor's shape."""
    shape = g.add("Shape", g.alike(x))
    if g.chance():
        return g.add("Expand", g.add_since(18, "ReduceMean", x, axes=[g.axis(x)]), shape)
    first = g.add_since(13, "Unsqueeze", g.add("Gather", shape, g.constant(0)), axes=[0])
    return g.add("Reshape", x, g.add("Concat", first, g.constant([-1]), axis=0))


def squeeze(g, x):
    ones = [axis for axis, extent in enumerate(g.shape(x)) if extent == 1]
    if ones and g.chance(0.7):
        return g.add_since(13, "Squeeze", x, axes=[g.pick(*ones)])
    return g.add_since(13, "Unsqueeze", x, axes=[g.axis(x)])


def sliced(g, x):
    start, end = g.pick(0, 1, 2, -2, -3), g.pick(-1, 3, 5, INT64_MAX)
    if g.opset >= 10 and g.chance():
        step = g.pick(2, 3, -1, -2)
        ends = (start, end) if step > 0 else (g.pick(-1, -2, 4), g.pick(0, -INT64_MAX))
        return g.add("Slice", x, *(g.constant([n]) for n in (*ends, g.axis(x), step)))
    return g.add_since(10, "Slice", x, starts=[start], ends=[end], axes=[g.axis(x)])


def split(g, x):
    axis = g.fixed_axis(x)
    extent = g.shape(x)[axis]
    require(extent > 1)
    first = g.between(1, extent - 1)
    one, other = g.add_since(13, "Split", x, split=[first, extent - first], axis=axis, outputs=2)
    if g.chance():
        return g.pick(one, other)
    return g.add("Concat", other, activation(g, one), axis=axis)


def concatenation(g, x):
    return g.add("Concat", x, *(g.alike(x) for _ in range(g.between(1, 2))), axis=g.axis(x))


def pad(g, x):
    pads = [g.pick(0, 0, 1, 2) for _ in g.shape(x) * 2]
    mode = g.pick("constant", "constant", "edge", "reflect")
    return g.add_since(11, "Pad", x, pads=pads, mode=mode)


def gather(g, x):
    axis = g.axis(x)
    extent = min(value.shape[axis] for value in g.values[x])
    indices = g.between(-extent * (g.opset >= 11), extent - 1, g.pick((), 3, 7, (2, 3)))
    return g.add("Gather", x, g.constant(indices), axis=axis)


def tile(g, x):
    require(g.shape(x))
    return g.add("Tile", x, g.constant([g.pick(1, 1, 2) for _ in g.shape(x)]))


def resize(g, x, modes=("nearest", "linear")):
    require(len(g.shape(x)) == 4)
    factors = (1, 2, 2, 3, 1.5) + (0.5,) * (g.opset >= 10)
    scales = g.constant([1, 1, g.pick(*factors), g.pick(*factors)], "float32")
    mode = g.pick(*modes)
    if g.opset < 11:
        return g.add("Upsample" if g.opset < 10 else "Resize", x, scales, mode=mode)
    return g.add(
        "Resize",
        x,
        g.constant([], "float32"),
        scales,
        mode=mode,
        nearest_mode=g.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        coordinate_transformation_mode=g.pick("half_pixel", "asymmetric", "align_corners"),
    )


def cubic_resize(g, x):
    """ONNX Runtime has it only for floats."""
    require(g.opset >= 11)
    return resize(g, x, ["cubic"])


PRODUCTS = (convolution, convolution, convolution, transposed_convolution, matmul, matmul, gemm)
# What stands between the products of a typical quantized network.
LAYERS = (pool, activation, clip, arithmetic, concatenation, transpose, reshape, pad, resize)
STEPS = (*PRODUCTS, *LAYERS, pool, attention, of_positive, arithmetic, diamond, choice, reduction)
STEPS += (unusual_matmul, softmax, normalization, normalization)
STEPS += (computed_shape, squeeze, sliced, split, gather, tile, cubic_resize)
