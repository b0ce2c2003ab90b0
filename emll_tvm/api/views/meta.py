"""TensorFlow's meta kernels: emll_meta.h."""

from __future__ import annotations  # so that help() shows ArrayLike by its name

import threading

import numpy as np
from numpy.typing import ArrayLike

from emll_tvm.api import checks
from emll_tvm.api.arrays import Output, dense, readable
from emll_tvm.api.views.view import View
from emll_tvm.errors import UnsupportedError
from emll_tvm.spec.headers import Struct, struct
from emll_tvm.spec.structs import COLUMN_MAJOR
from emll_tvm.spec.types import F32, S32, U8, Array, DType

Range = tuple[float, float]
# C sets all the settings at once, so changing one is a read and a write. The lock is global because
# two threads that first use `pack.meta` at the same time may each get a Meta of their own.
_CHANGING_SETTINGS = threading.Lock()


class Meta(View):
    """A range is (min, max): what the lowest and the highest integer of a tensor stand for."""

    @property
    def enabled(self) -> bool:
        """While it is False, the kernels raise UnsupportedError."""
        return bool(self._settings().enabled)

    @enabled.setter
    def enabled(self, enabled: bool) -> None:
        checks.require("enabled", enabled, bool | np.bool_, "True or False")
        self._change("enabled", int(enabled))

    @property
    def threads(self) -> int:
        """The most of the pack's threads that one of these kernels uses; 0 for all."""
        return int(self._settings().threads)

    @threads.setter
    def threads(self, threads: int) -> None:
        self._change("threads", checks.whole_number("threads", threads))

    def is_supported_and_enabled(self) -> bool:
        """False if the kernels are switched off, or if `build --ops` left out any of the six."""
        try:
            self._session.call("emll_meta_check_support")
        except UnsupportedError:
            return False
        return True

    def gemm(
        self,
        a: ArrayLike,
        b: ArrayLike,
        *,
        a_added_offset: int = 0,
        b_added_offset: int = 0,
        out: Array | None = None,
    ) -> Array:
        """(a + a_added_offset) @ (b + b_added_offset), from uint8 to int32, which wraps around.

        An offset is minus a zero point. To transpose a matrix, pass its `.T`: nothing is copied.
        """
        a, b = checks.as_array("a", a, [U8]), checks.as_array("b", b, [U8])
        if a.ndim != 2 or b.ndim != 2 or a.shape[1] != len(b):
            raise ValueError(f"a and b must be [M, K] and [K, N], not {a.shape} and {b.shape}")
        c = Output("out", out, (len(a), b.shape[1]), [S32], {"a": a, "b": b})
        (a, a_layout), (b, b_layout) = readable(a), readable(b)
        gemm = struct("emll_meta_gemm_desc")(m=len(a), n=b.shape[1], k=len(b))
        gemm.lda, gemm.transpose_a = a_layout.stride, a_layout.order == COLUMN_MAJOR
        gemm.ldb, gemm.transpose_b = b_layout.stride, b_layout.order == COLUMN_MAJOR
        gemm.a_added_offset = checks.whole_number("a_added_offset", a_added_offset)
        gemm.b_added_offset = checks.whole_number("b_added_offset", b_added_offset)
        return self._call("emll_meta_gemm", gemm, {"a": a, "b": b}, c=c)

    def quantize(self, x: ArrayLike, output_range: Range, *, out: Array | None = None) -> Array:
        """float32 to uint8, to nearest with ties up. NaN gives 0."""
        transform = _with_ranges(output_range=output_range)
        return self._run("quantize", transform, checks.as_array("x", x, [F32]), U8, out)

    def dequantize(self, x: ArrayLike, input_range: Range, *, out: Array | None = None) -> Array:
        """uint8 to float32."""
        transform = _with_ranges(input_range=input_range)
        return self._run("dequantize", transform, checks.as_array("x", x, [U8]), F32, out)

    def requantize(
        self, x: ArrayLike, input_range: Range, output_range: Range, *, out: Array | None = None
    ) -> Array:
        """int32 to uint8, to nearest with ties up."""
        transform = _with_ranges(input_range=input_range, output_range=output_range)
        return self._run("requantize", transform, checks.as_array("x", x, [S32]), U8, out)

    def bias_add(
        self,
        x: ArrayLike,
        bias: ArrayLike,
        input_range: Range,
        bias_range: Range,
        output_range: Range,
        *,
        out: Array | None = None,
    ) -> Array:
        """uint8 plus uint8 to int32. `bias` has a value for each index of x's last axis."""
        x, bias = checks.as_array("x", x, [U8]), checks.as_array("bias", bias, [U8])
        if not x.ndim or bias.shape != x.shape[-1:]:
            raise ValueError(f"bias has the shape {bias.shape}, not the last axis of x, {x.shape}")
        ranges = {"input_range": input_range, "bias_range": bias_range}
        transform = _with_ranges(**ranges, output_range=output_range)
        transform.bias_count = bias.size
        return self._run("bias_add", transform, x, S32, out, bias=bias)

    def clamp(self, x: ArrayLike, low: int, high: int, *, out: Array | None = None) -> Array:
        """min(max(x, low), high), of uint8. `out` may be x."""
        transform = _with_ranges()
        transform.clamp_min, transform.clamp_max = _byte("low", low), _byte("high", high)
        return self._run("clamp", transform, checks.as_array("x", x, [U8]), U8, out)

    def _run(
        self, name: str, transform: Struct, x: Array, dtype: DType, out: Array | None, **more: Array
    ) -> Array:
        transform.count = x.size
        reads = {field: dense(array) for field, array in {"input": x, **more}.items()}
        y = Output("out", out, x.shape, [dtype], more, in_place={"x": x})
        return self._call(f"emll_meta_{name}", transform, reads, output=y)

    def _settings(self) -> Struct:
        settings: Struct = struct("emll_meta_settings")()
        self._session.call("emll_meta_get_settings", settings)
        return settings

    def _change(self, field: str, value: int) -> None:
        with _CHANGING_SETTINGS:
            settings = self._settings()
            setattr(settings, field, value)
            self._session.call("emll_meta_set_settings", settings)


def _with_ranges(**ranges: Range) -> Struct:
    transform: Struct = struct("emll_meta_transform_desc")()
    for name, limits in ranges.items():
        low, high = checks.pair(name, limits, "(min, max)")
        setattr(
            transform,
            name,
            struct("emll_meta_range")(checks.number(name, low), checks.number(name, high)),
        )
    return transform


def _byte(name: str, value: object) -> int:
    byte = checks.whole_number(name, value)
    if not 0 <= byte <= 255:
        raise ValueError(f"{name} is {byte}; it can be 0 to 255")
    return byte
