"""`pack.acl`."""

from typing import Any

import numpy as np

from emll_tvm import Pack
from emll_tvm.api.requantize import quantize_multiplier
from emll_tvm.api.views.acl import ACTIVATIONS, BOUNDS
from emll_tvm.api.views.acl_stage import OutputStage
from emll_tvm.reference import acl as reference
from stress_cases.draw import BYTES, Draw, Results, reach_of
from stress_cases.gemm import floor_factors

KINDS = ("quantize_down", "quantize_down_fixedpoint", "quantize_down_float")


def gemmlowp(draw: Draw, pack: Pack) -> Results:
    a_type, b_type = draw.choice([("uint8", "uint8"), ("int8", "int8"), ("uint8", "int8")])
    m, n, k = draw.product_shape(b_type)
    a_batch = (2,) if draw.chance(0.15) else ()
    b_batch = draw.choice([(), a_batch])
    a, b = draw.matrix(a_type, *a_batch, m, k), draw.matrix(b_type, *b_batch, k, n)
    options: dict[str, Any] = {
        "a_added_offset": draw.added_offset(),
        "b_added_offset": draw.added_offset() if a_type == b_type else 0,
        "bias": draw.values("int32", n) >> 12 if draw.chance() else None,
        "stage": _stage(draw, a_type, reach_of(a, k), n) if draw.chance(0.7) else None,
    }
    product, prepared = pack.acl.gemmlowp(**options), not b_batch and draw.chance()
    if prepared:
        product.prepare(b)
    operands = (a,) if prepared else (a, b)
    lends = draw.chance(0.3 if draw.large else 0.01)
    scratch = np.full(product.scratch_size(*operands), 0xFF, np.uint8) if lends else None
    return product.run(*operands, scratch=scratch), reference.gemmlowp(a, b, **options)


def quantize_down(draw: Draw, pack: Pack) -> Results:
    sums = draw.matrix("int32", *draw.matrix_shape())
    stage = _stage(draw, draw.choice(BYTES), float(sums.max(initial=1)), sums.shape[1])
    bias = draw.values("int32", sums.shape[1]) if draw.chance() else None
    expected = reference.quantize_down(sums, stage, bias=bias)
    return pack.acl.quantize_down(sums, stage, bias=bias), expected


def add_mul_add(draw: Draw, pack: Pack) -> Results:
    dtype, (rows, channels) = draw.choice(["float32", "float16", *BYTES]), draw.matrix_shape()
    inputs = [*draw.values(dtype, 2, rows, channels), *draw.values(dtype, 2, channels)]
    activation = draw.choice(list(ACTIVATIONS))
    bounds = {"lower_bound": -abs(draw.eighths(1)), "upper_bound": abs(draw.eighths(2))}
    options: dict[str, Any] = {name: bounds[name] for name in BOUNDS.get(activation, [])}
    options["activation"] = activation
    if dtype in BYTES:
        options["quantization"] = {
            name: (draw.factor(-8, -5), draw.within(dtype))
            for name in ("x1", "x2", "mul", "add", "sum", "out")
        }
    total, expected = reference.add_mul_add(*inputs, **options)
    options["out"], return_sum = draw.choice([None, *inputs[:2]]), draw.chance()
    found = pack.acl.add_mul_add(*inputs, return_sum=return_sum, **options)
    return found, (total, expected) if return_sum else expected


def _stage(draw: Draw, dtype: str, reach: float, columns: int) -> OutputStage:
    kind = draw.choice(KINDS)
    dtype = "int16" if kind == "quantize_down_fixedpoint" and draw.chance(0.3) else dtype
    scale = draw.scales(dtype, reach, columns)
    options: dict[str, Any] = {"result_offset": 0 if dtype == "int16" else draw.within(dtype)}
    if draw.chance():
        options["min_bound"], options["max_bound"] = draw.bounds(dtype)
    if kind == "quantize_down_float":
        options["real_multiplier"] = scale
    elif kind == "quantize_down":
        options["multiplier"], options["right_shift"] = floor_factors(scale)
    else:
        multiplier, shift = quantize_multiplier(np.asarray(scale))
        options["multiplier"], options["right_shift"] = multiplier, -shift
    return OutputStage(kind, dtype=dtype, **options)
