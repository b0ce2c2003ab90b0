"""TFLite's cpu_backend_gemm."""

from __future__ import annotations  # so that help() shows ArrayLike by its name

import operator
from typing import Any, NamedTuple, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from emll_tvm.api import checks
from emll_tvm.api.arrays import Output, dense, order_of
from emll_tvm.api.requantize import HIGHEST_SHIFT, quantize_multiplier, result_types
from emll_tvm.api.session import Session
from emll_tvm.api.views.tflite_matrix import CACHE_POLICIES, CacheKeys, Matrix
from emll_tvm.api.views.view import View
from emll_tvm.spec.headers import Struct, struct
from emll_tvm.spec.limits import MAX_EXTENT
from emll_tvm.spec.structs import ROUNDINGS, TYPES
from emll_tvm.spec.types import F32, S8, S16, S32, U8, Array, Clamp, DType

Operand = ArrayLike | Matrix
RHS_TYPES = {F32: [F32], S8: [S8, U8, S16], U8: [S8, U8]}  # for each type of lhs
MatrixParams = struct("emll_tflite_matrix_params")


class CacheInfo(NamedTuple):
    entries: int
    bytes: int
    limit: int


class Tflite(View):
    Matrix = Matrix

    def __init__(self, session: Session, owner: object) -> None:
        super().__init__(session, owner)
        self._keys = CacheKeys()

    def gemm(
        self,
        lhs: Operand,
        rhs: Operand,
        *,
        bias: ArrayLike | None = None,
        multiplier_fixedpoint: ArrayLike | None = None,
        multiplier_exponent: ArrayLike | None = None,
        scale: ArrayLike | None = None,
        rounding: str = "single",
        dst_zero_point: int = 0,
        clamp: Clamp | None = None,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
    ) -> Array:
        """clamp(scaled(lhs @ rhs + bias[:, None]) + dst_zero_point)

        `lhs` is the weights, [rows, depth], and `rhs` is [depth, cols] or [depth]. Wrap either in a
        `Matrix` to give it a zero point or a cache policy. A new result is column-major.
        `rounding` is "single" or "double", which take the multiplier and the exponent, or "float",
        which takes `scale`. These are numbers, or have a value for each row.
        Left out, `dtype` is that of `out`; else that of `rhs`, or int32 if integers are given no
        factor and `rounding` is not "float". An int32 result is not clamped, as in TFLite.
        """
        rounding = checks.one_of("rounding", rounding, ("single", "double", "float"))
        gemm = struct("emll_tflite_gemm_desc")(rounding=ROUNDINGS[rounding])
        gemm.clamp_min, gemm.clamp_max = checks.bounds(clamp)
        left, gemm.lhs_params = _operand("lhs", lhs, list(RHS_TYPES), (2,))
        right, gemm.rhs_params = _operand("rhs", rhs, RHS_TYPES[left.dtype], (2, 1))
        if left.shape[1] != len(right):
            raise ValueError(f"rhs has {len(right)} rows, but lhs has {left.shape[1]} columns")

        rows, sum_type = len(left), F32 if left.dtype == F32 else S32
        factors = _factors(rounding, multiplier_fixedpoint, multiplier_exponent, scale)
        reads: dict[str, Array] = {}
        for name, values in factors.items():
            if values.ndim:
                values = checks.vector(name, values, values.dtype, rows, "rows")
                reads[f"{name}_perchannel"] = values
            else:
                setattr(gemm, name, values.item())
        if bias is not None:
            reads["bias"] = checks.vector("bias", bias, sum_type, rows, "rows")

        scaled = bool(factors) or rounding == "float"
        integers = [*result_types(None, right.dtype if scaled else S32), S32]
        dtypes = [F32] if sum_type == F32 else integers
        dtypes = dtypes if dtype is None else [checks.as_dtype("dtype", dtype, dtypes)]
        shape = (rows, *right.shape[1:])
        out = np.empty(shape, dtypes[0], "F") if out is None else out
        inputs = {**reads, "lhs": _data_of(lhs), "rhs": _data_of(rhs)}
        reads |= {"lhs_data": left, "rhs_data": right}
        dst = Output("out", out, shape, dtypes, inputs, any_order=True)
        if factors and dst.array.dtype == sum_type:
            name = "f32" if sum_type == F32 else "s32"
            raise ValueError(f"dst is {name}, which takes no multiplier and no scale")
        gemm.dst_params = _params(dst.dense, checks.whole_number("dst_zero_point", dst_zero_point))
        if isinstance(lhs, Matrix) and lhs.cache_policy != "never":
            gemm.cache_key = self._keys.key_of(lhs)
            gemm.lhs_params.cache_policy = CACHE_POLICIES[lhs.cache_policy]
        self._drop_orphans()
        return self._call("emll_tflite_gemm", gemm, reads, dst_data=dst)

    @staticmethod
    def quantize_multiplier(factor: ArrayLike) -> tuple[Any, Any]:
        """(multiplier_fixedpoint, multiplier_exponent): two ints, or two arrays for an array."""
        factors = checks.real_numbers("factor", factor, np.float64)
        if not np.all((factors >= 0) & (factors <= 2.0**HIGHEST_SHIFT)):
            raise ValueError("factor must be from 0 to 2**30")
        multiplier, exponent = quantize_multiplier(factors)
        return (multiplier, exponent) if factors.ndim else (int(multiplier), int(exponent))

    def clear_cache(self) -> None:
        """Frees the packed form of every `Matrix`. No result depends on calling this."""
        self._session.call("emll_tflite_clear_cache", 0)

    def set_cache_limit(self, limit: int | None) -> None:
        """In bytes; None for the initial 256 MiB. The least recently used weights make room."""
        if limit is None:
            self._session.call("emll_tflite_set_cache_limit", 0)
            return
        checks.require("limit", limit, SupportsIndex, "an integer")
        if not 0 <= operator.index(limit) < 2**64:
            raise ValueError(f"limit is {limit}; it can be 0 to 2**64 - 1")
        self._session.call("emll_tflite_set_cache_limit", np.array([limit], np.uint64))

    def cache_info(self) -> CacheInfo:
        self._drop_orphans()
        info = struct("emll_tflite_cache_info")()
        self._session.call("emll_tflite_get_cache_info", info)
        return CacheInfo(info.entries, info.bytes, info.limit)

    def _drop_orphans(self) -> None:
        for key in self._keys.orphans():
            self._session.call("emll_tflite_clear_cache", key)


def _data_of(operand: Operand) -> Array:
    return operand.data if isinstance(operand, Matrix) else np.asarray(operand)


def _operand(
    name: str, given: Operand, dtypes: list[DType], axes: tuple[int, ...]
) -> tuple[Array, Struct]:
    data, zero_point = (given.data, given.zero_point) if isinstance(given, Matrix) else (given, 0)
    array = checks.as_array(name, data, dtypes)
    if array.ndim not in axes:
        choices = checks.either(axes)
        raise ValueError(f"{name} has the shape {array.shape}; it must have {choices} axes")
    if max(array.shape) > MAX_EXTENT:
        raise ValueError(f"{name} has the shape {array.shape}; extents end at 2**31 - 1")
    array = dense(array, any_order=True)
    return array, _params(array, zero_point)


def _params(array: Array, zero_point: int) -> Any:
    rows, cols = (*array.shape, 1)[:2]
    return MatrixParams(TYPES[array.dtype], order_of(array), rows, cols, zero_point)


def _factors(
    rounding: str, multiplier: ArrayLike | None, exponent: ArrayLike | None, scale: ArrayLike | None
) -> dict[str, Array]:
    """The factors that were given. C reads 0 as "not given", so only we can refuse a stray 0."""
    fixed_point = {"multiplier_fixedpoint": multiplier, "multiplier_exponent": exponent}
    factors = {key: checks.whole_numbers(key, x) for key, x in fixed_point.items() if x is not None}
    if rounding == "float":
        if factors:
            raise ValueError("the float rounding takes a scale, not a multiplier")
        return {} if scale is None else {"scale": checks.parameter("scale", scale, F32)}
    if scale is not None:
        raise ValueError("only the float rounding takes a scale")
    return factors
