"""`pack.emll`."""

from typing import Any

import numpy as np

from emll_tvm import Pack
from emll_tvm.api.views.emll import NARROWER, PRODUCTS
from emll_tvm.reference import emll as reference
from emll_tvm.reference.gemm import gemm as reference_gemm
from emll_tvm.spec.types import F32, S16, S32
from stress_cases.draw import BYTES, Draw, Results


def gemm(draw: Draw, pack: Pack) -> Results:
    dtype = np.dtype(draw.choice(["float32", *BYTES, *["float16"] * draw.has_half_sums]))
    m, n, k = draw.product_shape(dtype)
    a, b, out = (
        draw.matrix(dtype, m, k),
        draw.matrix(dtype, k, n),
        draw.matrix(PRODUCTS[dtype], m, n),
    )
    floats = dtype.kind == "f"
    beta = draw.choice([0, 1, draw.eighths() if floats else draw.integer(0, 9)])
    signed = out if floats else out.view(S32)  # the reference wraps to int32
    expected = reference_gemm(a, b, out=signed, beta=beta, sums=dtype if floats else None)
    pack.emll.gemm(a, b, beta=beta, out=out)
    return signed, expected


def fc(draw: Draw, pack: Pack) -> Results:
    m, n, k = draw.product_shape(F32)
    src, weight = draw.matrix(F32, m, k), draw.matrix(F32, k, n)
    bias = draw.values(F32, n) if draw.chance() else None
    return pack.emll.fc(src, weight, bias), reference_gemm(src, weight, bias=bias)


def bias(draw: Draw, pack: Pack) -> Results:
    dtype, shape = draw.choice(["int32", "float32", "float16"]), draw.matrix_shape()
    x = draw.matrix(dtype, *shape)

    def scalar() -> float:
        """With so few bits, the reference's float64 does not round twice."""
        return draw.integer(-999, 999) if dtype == "int32" else draw.eighths()

    terms: dict[str, Any] = {"constant": scalar()}
    for name, length in zip(("row", "column"), shape, strict=True):
        if draw.chance(0.7):
            terms |= {f"per_{name}": draw.values(dtype, length), f"{name}_scale": scalar()}
    expected = reference.bias(x, **terms)
    return pack.emll.bias(x, out=draw.choice([None, x]), **terms), expected


def sums(draw: Draw, pack: Pack) -> Results:
    if draw.chance(0.3):
        x = draw.values(S16, *draw.matrix_shape())
        return pack.emll.sum_squares(x), reference.sum_squares(x)
    rows, columns = draw.matrix_shape()
    x, axis = draw.matrix("uint8", rows, columns), draw.integer(0, 1)
    x = x.T if draw.chance() else x
    return pack.emll.sum(x, axis), x.sum(axis)


def quantize(draw: Draw, pack: Pack) -> Results:
    x, dtype = draw.reals(*draw.matrix_shape()), draw.choice(NARROWER[F32])
    limits = draw.bounds(F32) if x.size and draw.chance() else None
    return pack.emll.quantize(x, dtype, range=limits), reference.quantize(x, dtype, limits)


def requantize(draw: Draw, pack: Pack) -> Results:
    x = draw.values(draw.choice([S32, S16]), *draw.matrix_shape())
    scale, dtype = draw.factor(-12, 2), draw.choice(NARROWER[x.dtype])
    shift = draw.integer(0, 8 * x.itemsize - 4)
    low, high = (bound >> shift for bound in draw.bounds(x.dtype))
    limits = (low, high) if x.size and draw.chance() else None  # no values, no new scale
    expected = reference.requantize(x, scale, dtype, limits)
    return pack.emll.requantize(x, scale, dtype, range=limits), expected


def dequantize(draw: Draw, pack: Pack) -> Results:
    x, scale = draw.values(S32, *draw.matrix_shape()), draw.factor(-20, 4)
    return pack.emll.dequantize(x, scale), reference.dequantize(x, scale)
