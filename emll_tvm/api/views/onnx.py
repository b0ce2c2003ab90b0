"""ONNX's quantization operators: emll_onnx.h."""

from __future__ import annotations  # so that help() shows ArrayLike by its name

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from emll_tvm.api import checks
from emll_tvm.api.arrays import Output, dense
from emll_tvm.api.views.view import View
from emll_tvm.spec.headers import struct
from emll_tvm.spec.structs import TYPES
from emll_tvm.spec.types import F32, S8, S16, S32, U8, U16, Array, DType

QUANTIZED_TYPES = (S8, U8, S16, U16)


class Onnx(View):
    """The shape of `scale` gives the granularity, and `zero_point` has the same shape.

    per tensor: one value
    per axis:   [x.shape[axis]]
    blocked:    x's shape, with ceil(x.shape[axis] / block_size) at `axis`

    Python's numbers and lists are converted to the required type. numpy's arrays must have it.
    """

    def quantize_linear(
        self,
        x: ArrayLike,
        scale: ArrayLike,
        zero_point: ArrayLike | None = None,
        *,
        axis: int = 1,
        block_size: int = 0,
        output_dtype: DTypeLike | None = None,
        out: Array | None = None,
    ) -> Array:
        """saturate(round(x / scale) + zero_point), with ties to even. NaN gives the zero point.

        x is float32. The result is int8, uint8, int16 or uint16: the type of `output_dtype`,
        `zero_point` and `out`, which must agree, or uint8 if none of them has one.
        """
        x, dtype = checks.as_array("x", x, [F32]), _quantized_type(output_dtype, zero_point, out)
        return self._run("quantize", x, dtype, scale, zero_point, axis, block_size, out)

    def dequantize_linear(
        self,
        x: ArrayLike,
        scale: ArrayLike,
        zero_point: ArrayLike | None = None,
        *,
        axis: int = 1,
        block_size: int = 0,
        out: Array | None = None,
    ) -> Array:
        """(x - zero_point) * scale, in float32.

        x is int8, uint8, int16 or uint16, or int32 with a zero point of 0.
        """
        x = checks.as_array("x", x, [*QUANTIZED_TYPES, S32])
        return self._run("dequantize", x, x.dtype, scale, zero_point, axis, block_size, out)

    def dynamic_quantize_linear(
        self, x: ArrayLike, *, out: Array | None = None
    ) -> tuple[Array, np.float32, np.uint8]:
        """float32 to (uint8 values, scale, zero point), over the range of 0 and the finite x."""
        x = checks.as_array("x", x, [F32])
        y = Output("out", out, x.shape, [U8], {"x": x})
        scale, zero_point = (Output("", None, (1,), [dtype], {}) for dtype in (F32, U8))
        desc = struct("emll_onnx_dynamic_desc")(count=x.size)
        outputs = {"y": y, "y_scale": scale, "y_zero_point": zero_point}
        self._call("emll_onnx_dynamic_quantize_linear", desc, {"x": dense(x)}, **outputs)
        return y.array, scale.array[0], zero_point.array[0]

    def _run(
        self,
        name: str,
        x: Array,
        dtype: DType,
        scale: ArrayLike,
        zero_point: ArrayLike | None,
        axis: int,
        block_size: int,
        out: Array | None,
    ) -> Array:
        parameters = {"scale": checks.parameter("scale", scale, F32)}
        if zero_point is not None:
            parameters["zero_point"] = checks.parameter("zero_point", zero_point, dtype)
        axis, block_size = (
            checks.whole_number("axis", axis),
            checks.whole_number("block_size", block_size),
        )
        _check_shapes(x.shape, axis, block_size, **parameters)
        linear = struct("emll_onnx_linear_desc")(type=TYPES[dtype], rank=x.ndim, axis=axis)
        linear.block_size, linear.scale_count = block_size, parameters["scale"].size
        reads = {"x": x, "shape": np.array(x.shape, np.int64), **parameters}
        reads = {field: dense(array) for field, array in reads.items()}
        result_type = dtype if name == "quantize" else F32
        y = Output("out", out, x.shape, [result_type], parameters, in_place={"x": x})
        return self._call(f"emll_onnx_{name}_linear", linear, reads, y=y)


def _quantized_type(output_dtype: DTypeLike | None, zero_point: object, out: object) -> DType:
    """The first dtype that these three give. The other two are compared with it later."""
    named = {
        "output_dtype": output_dtype,
        "zero_point": getattr(zero_point, "dtype", None),
        "out": getattr(out, "dtype", None),
    }
    given = (checks.as_dtype(key, t, QUANTIZED_TYPES) for key, t in named.items() if t is not None)
    return next(given, U8)


def _check_shapes(
    shape: Sequence[int], axis: int, block_size: int, scale: Array, zero_point: Array | None = None
) -> None:
    if block_size < 0:
        raise ValueError("block_size is negative")
    if zero_point is not None and not _alike(zero_point, scale):
        raise ValueError(f"zero_point has the shape {zero_point.shape}, but scale {scale.shape}")
    if not scale.ndim or (scale.size == 1 and not block_size):
        return
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"axis is {axis}, but x has {len(shape)} axes")
    expected = [shape[axis]]
    if block_size:
        expected = list(shape)
        expected[axis] = -(-shape[axis] // block_size)
    if scale.shape != tuple(expected):
        raise ValueError(
            f"scale has the shape {scale.shape}, but x, axis and block_size take a scalar "
            f"or the shape {tuple(expected)}"
        )


def _alike(first: Array, second: Array) -> bool:
    """Models write a single value with the shape [] or [1], and mix the two."""
    return first.shape == second.shape or first.size == second.size == 1
