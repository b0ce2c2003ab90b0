"""`gemm`, `linear` and `requantize`, with every option."""

from typing import Any

import numpy as np

from emll_tvm import Pack, Requantize
from emll_tvm.reference import gemm as reference
from emll_tvm.spec.epilogues import ACTIVATIONS
from emll_tvm.spec.structs import ROUNDINGS
from emll_tvm.spec.types import Array
from stress_cases.draw import BYTES, Draw, Results, reach_of

OPERANDS = [
    *[("float32", "float32"), ("float16", "float16")] * 2,
    *((a, b) for a in BYTES for b in BYTES),
    ("int8", "int8"),
    ("int16", "int8"),
]
# The batch axes of a and of b.
BATCHES = [((3,), ()), ((), (2,)), ((2,), (2,)), ((2, 1), (3,)), ((2, 2), ())]


def gemm(draw: Draw, pack: Pack) -> Results:
    a_type, b_type = draw.choice(OPERANDS)
    m, n, k = draw.product_shape(b_type)
    a_batch, b_batch = draw.choice(BATCHES) if draw.chance(0.15) else ((), ())
    batch = np.broadcast_shapes(a_batch, b_batch)
    if batch:
        m = -(-m // 2)
    a, b = draw.matrix(a_type, *a_batch, m, k), draw.matrix(b_type, *b_batch, k, n)
    options = _options(draw, a, b)
    floats, scalable = a.dtype.kind == "f", "requantize" not in options
    if scalable and draw.chance(0.3):
        options["alpha"] = draw.eighths() if floats else draw.integer(-5, 5)
    if draw.chance(0.6):
        options["out"] = draw.matrix(options["dtype"], *batch, m, n)
        if scalable and draw.chance(0.4):
            options["beta"] = draw.eighths() if floats else draw.integer(-5, 5)
    if a_type in BYTES and draw.chance(0.1):
        options |= {"a_zero_point": draw.added_offset(), "b_zero_point": draw.added_offset()}
        options["wrap_around"] = True
    expected = reference.gemm(a, b, **options)
    if not b_batch and draw.chance(0.4):
        packed = pack.pack_weights(b, sums=options.get("sums"), a_dtype=a_type)
        return pack.gemm(a, packed, **options), expected
    return pack.gemm(a, b, **options), expected


def linear(draw: Draw, pack: Pack) -> Results:
    x_type, weight_type = draw.choice(OPERANDS)
    m, n, k = draw.product_shape(weight_type)
    x, weight = draw.matrix(x_type, m, k), draw.matrix(weight_type, n, k)
    x = x[0] if m == 1 else x
    options = _options(draw, x, weight.T)
    expected = reference.gemm(x, weight.T, **options)
    names = {"a_zero_point": "x_zero_point", "b_zero_point": "weight_zero_point"}
    options = {names.get(name, name): value for name, value in options.items()}
    return pack.linear(weight, x_dtype=x_type, **options)(x), expected


def requantize(draw: Draw, pack: Pack) -> Results:
    sums = draw.matrix("int32", *draw.matrix_shape())
    columns = sums.shape[1]
    how = _requantization(draw, float(sums.max(initial=1)), columns)
    bias = draw.values("int32", columns) if draw.chance() else None
    options: dict[str, Any] = {"bias": bias, "clamp": draw.clamp(how.dtype)}
    return pack.requantize(sums, how, **options), reference.output_stage(sums, how, **options)


def _options(draw: Draw, a: Array, b: Array) -> dict[str, Any]:
    """Those that a product and a layer share."""
    k, n = b.shape[-2:]
    floats = a.dtype.kind == "f"
    options: dict[str, Any] = {"dtype": a.dtype if floats else "int32"}
    if floats and draw.chance(0.2):
        options["activation"] = draw.choice(list(ACTIVATIONS))
    if a.dtype == "float16" and draw.has_half_sums and draw.chance(0.4):
        options["sums"] = "float16"
    elif a.dtype == "float16":
        options["dtype"] = draw.choice(["float16", "float32"])
    if draw.chance():
        bias = draw.values(options["dtype"], n)
        options["bias"] = bias if floats else bias >> draw.choice([0, 14, 14])
    if a.itemsize == 1 and draw.chance():
        options["a_zero_point"] = draw.within(a.dtype)
    if a.itemsize == 1 and draw.chance():
        options["b_zero_point"] = draw.values(b.dtype, n) if draw.chance() else draw.within(b.dtype)
    if not floats and draw.chance(0.6):
        options["requantize"] = _requantization(draw, reach_of(a, k), n)
        options["dtype"] = options["requantize"].dtype
    return options | {"clamp": draw.clamp(options["dtype"])}


def _requantization(draw: Draw, reach: float, columns: int) -> Requantize:
    dtype, rounding = draw.choice([*BYTES, *BYTES, "int16"]), draw.choice(list(ROUNDINGS))
    rounding = "single" if draw.chance(0.3) else rounding  # the one that kernels fuse
    scale = draw.scales(dtype, reach, columns)
    options: dict[str, Any] = {"dtype": dtype, "rounding": rounding}
    if rounding in ("floor", "float_away"):
        options["offset"] = draw.integer(-200, 200)
    else:
        options["zero_point"] = draw.within(dtype)
    if rounding != "floor":
        return Requantize(scale, **options)
    multiplier, shift = floor_factors(scale)
    return Requantize(multiplier=multiplier, shift=-shift, **options)


def floor_factors(scale: Any) -> tuple[Array, Array]:
    """A multiplier of a few bits and a shift to the right, for about that scale."""
    shift = np.clip(6 - np.frexp(scale)[1], 0, 31)
    return np.ceil(np.ldexp(scale, shift)).astype(np.int32), shift
