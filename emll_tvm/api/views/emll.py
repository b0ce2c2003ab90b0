"""The functions of EMLL, the Edge ML Library: emll_layers.h."""

from __future__ import annotations  # so that help() shows ArrayLike by its name

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from emll_tvm.api import checks
from emll_tvm.api.arrays import Output, dense, order_of
from emll_tvm.api.views.view import View
from emll_tvm.places.place import Descriptor
from emll_tvm.spec.headers import Struct, struct
from emll_tvm.spec.structs import TYPES
from emll_tvm.spec.types import F16, F32, S8, S16, S32, U8, U16, U32, Array, DType

PRODUCTS = {F32: F32, F16: F16, S8: S32, U8: U32}
NARROWER = {F32: (U8, U16, S8, S16), S32: (U8, U16, S8, S16), S16: (U8, S8)}
Range = tuple[float, float]
ProductDesc = struct("emll_layers_product_desc")


class Quantized(NamedTuple):
    """Stands for scale * (values - zero_point)."""

    values: Array
    scale: float
    zero_point: int


class Emll(View):
    """This is `pack.emll`. The dtypes of the arguments decide which EMLL function runs."""

    def gemm(
        self, a: ArrayLike, b: ArrayLike, *, beta: float = 0, out: Array | None = None
    ) -> Array:
        """sgemm, hgemm, s8s32gemm and u8u32gemm: a @ b + beta * out. A new result is column-major.

        float16 sums in float16, 256 terms at a time. int8 gives int32 and uint8 gives uint32,
        modulo 2^32.
        """
        product, operands = _product({"a": a, "b": b}, list(PRODUCTS))
        product.beta = checks.number("beta", beta)
        if out is None and product.beta:
            raise ValueError("beta scales out, which is not given")
        shape, dtype = (product.m, product.n), PRODUCTS[operands["a"].dtype]
        out = np.empty(shape, dtype, order="F") if out is None else out
        if isinstance(out, np.ndarray) and out.shape != shape:
            raise ValueError(f"out has the shape {out.shape}, but the result has {shape}")
        c = Output("out", getattr(out, "T", out), shape[::-1], [dtype], operands)
        self._call("emll_layers_gemm", product, operands, c=c)
        return out

    def fc(
        self,
        src: ArrayLike,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        out: Array | None = None,
    ) -> Array:
        """src @ weight + bias, in float32. `weight` is [K, N]."""
        product, operands = _product({"src": src, "weight": weight}, [F32])
        vectors = {} if bias is None else {"bias": checks.vector("bias", bias, F32, product.n)}
        reads = {"a": operands["src"], "b": operands["weight"], **vectors}
        c = Output("out", out, (product.m, product.n), [F32], operands | vectors)
        return self._call("emll_layers_fc", product, reads, c=c)

    def bias(
        self,
        x: ArrayLike,
        constant: float = 0,
        *,
        per_column: ArrayLike | None = None,
        column_scale: float = 1,
        per_row: ArrayLike | None = None,
        row_scale: float = 1,
        out: Array | None = None,
    ) -> Array:
        """x[i, j] + (constant + per_row[i] * row_scale) + per_column[j] * column_scale

        x is int32, which wraps around, float32 or float16. `out` may be x.
        """
        x = checks.as_matrix("x", x, [S32, F32, F16])
        rows, columns = x.shape
        vectors = {}
        if per_column is not None:
            vectors["per_column"] = checks.vector("per_column", per_column, x.dtype, columns)
        if per_row is not None:
            vectors["per_row"] = checks.vector("per_row", per_row, x.dtype, rows, "rows")
        bias = struct("emll_layers_bias_desc")(type=TYPES[x.dtype], rows=rows, columns=columns)
        bias.constant = checks.number("constant", constant)
        bias.column_scale = checks.number("column_scale", column_scale)
        bias.row_scale = checks.number("row_scale", row_scale)
        y = Output("out", out, x.shape, [x.dtype], vectors, in_place={"x": x})
        return self._call("emll_layers_bias", bias, {"input": dense(x), **vectors}, output=y)

    def sum(self, x: ArrayLike, axis: int, *, out: Array | None = None) -> Array:
        """u8u32_sum of a uint8 matrix. EMLL's direction is `axis`, 0 or 1."""
        x, axis = checks.as_matrix("x", x, [U8]), checks.whole_number("axis", axis)
        if axis not in (0, 1):
            raise ValueError(f"axis is {axis}; it can be 0 or 1")
        sums = struct("emll_layers_sum_desc")(axis=axis, rows=x.shape[0], columns=x.shape[1])
        y = Output("out", out, (x.shape[1 - axis],), [U32], {"x": x})
        return self._call("emll_layers_sum", sums, {"input": dense(x)}, sums=y)

    def sum_squares(self, x: ArrayLike) -> tuple[int, int]:
        """s16_sumsquare: the sum of an int16 array, wrapped to int32, and that of its squares."""
        x = dense(checks.as_array("x", x, [S16]))
        total, squares = np.zeros(1, S32), np.zeros(1, np.int64)
        writes = {"sum": total, "sum_of_squares": squares}
        sums = struct("emll_layers_sum_squares_desc")(count=x.size)
        self._session.call("emll_layers_sum_squares", Descriptor(sums, {"input": x}, writes))
        return int(total[0]), int(squares[0])

    def quantize(
        self,
        x: ArrayLike,
        dtype: DTypeLike,
        *,
        range: Range | None = None,
        out: Array | None = None,
    ) -> Quantized:
        """float32 to uint8 or uint16 (asymmetric), or to int8 or int16 (symmetric).

        Without `range`, x is scanned for it. NaN gives 0. An empty x gives the scale 1.
        """
        return self._narrow(checks.as_array("x", x, [F32]), 1, dtype, range, out)

    def requantize(
        self,
        x: ArrayLike,
        scale: float,
        dtype: DTypeLike,
        *,
        range: Range | None = None,
        out: Array | None = None,
    ) -> Quantized:
        """Like `quantize`, from an int32 or int16 x that stands for scale * x."""
        return self._narrow(
            checks.as_array("x", x, [S32, S16]), checks.number("scale", scale), dtype, range, out
        )

    def dequantize(self, x: ArrayLike, scale: float, *, out: Array | None = None) -> Array:
        """int32 to float32: x * scale."""
        x = checks.as_array("x", x, [S32])
        convert = _conversion(x, F32, checks.number("scale", scale))
        y = Output("out", out, x.shape, [F32], {}, in_place={"x": x})
        return self._call("emll_layers_dequantize", convert, {"input": dense(x)}, output=y)

    def _narrow(
        self, x: Array, scale: float, dtype: DTypeLike, limits: Range | None, out: Array | None
    ) -> Quantized:
        function = "quantize" if x.dtype == F32 else "requantize"
        dtype = checks.as_dtype("dtype", dtype, NARROWER[x.dtype])
        convert, scaling = _conversion(x, dtype, scale), struct("emll_layers_scaling")(scale, 0)
        convert.low, convert.high = _range(limits)
        y = Output("out", out, x.shape, [dtype], {"x": x})
        self._call(f"emll_layers_{function}", convert, {"input": dense(x)}, scaling, output=y)
        return Quantized(y.array, scaling.scale, scaling.zero_point)


def _product(
    given: dict[str, ArrayLike], dtypes: Sequence[DType]
) -> tuple[Struct, dict[str, Array]]:
    """The descriptor, and both operands as dense arrays in row-major or column-major order."""
    left, right = given
    a = checks.as_matrix(left, given[left], dtypes)
    b = checks.as_matrix(right, given[right], [a.dtype])
    if a.shape[1] != b.shape[0]:
        raise ValueError(f"{left} has {a.shape[1]} columns, but {right} has {b.shape[0]} rows")
    a, b = dense(a, any_order=True), dense(b, any_order=True)
    product = ProductDesc(type=TYPES[a.dtype], m=a.shape[0], n=b.shape[1], k=a.shape[1])
    product.a_order, product.b_order = order_of(a), order_of(b)
    return product, {left: a, right: b}


def _conversion(x: Array, dtype: DType, scale: float) -> Any:
    return struct("emll_layers_convert_desc")(
        input_type=TYPES[x.dtype], output_type=TYPES[dtype], input_scale=scale, count=x.size
    )


def _range(limits: Range | None) -> Range:
    if limits is None:
        return math.inf, -math.inf
    form = "two numbers, (lowest, highest)"
    low, high = (checks.number("range", limit) for limit in checks.pair("range", limits, form))
    largest = float(np.finfo(F32).max)
    if not -largest <= low <= high <= largest:
        raise ValueError(f"range is {limits}; it must be finite and in order, or None to scan")
    return low, high
