"""Turns the arguments of a product into emll_gemm_desc, and walks the batch axes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from emll_tvm.api.arrays import (
    F16,
    F32,
    S8,
    S16,
    S32,
    U8,
    Clamp,
    as_array,
    as_dtype,
    bounds,
    check_out,
    check_within,
    is_dense,
    matrix_layout,
    number,
    per_column,
    readable,
    whole_number,
    whole_numbers,
)
from emll_tvm.api.requantize import RESULT_TYPES, Requantize
from emll_tvm.api.session import Session
from emll_tvm.places.place import Descriptor
from emll_tvm.spec.headers import Struct
from emll_tvm.spec.limits import MAX_EXTENT
from emll_tvm.spec.structs import TYPES, WRAP_AROUND, GemmDesc
from emll_tvm.spec.types import Array

WEIGHT_TYPES = (F32, F16, S8, U8)


@dataclass(frozen=True)
class Weights:
    """What a product needs to know of b."""

    dtype: np.dtype[Any]
    sum_type: np.dtype[Any]
    k: int
    n: int
    a_types: tuple[np.dtype[Any], ...]
    handle: int = 0  # of emll_weights, if b is packed
    dynamic: bool = False  # they are quantized, and a and c are floats that must be row-major


def a_types_of(weights: np.dtype[Any]) -> tuple[np.dtype[Any], ...]:
    return {S8: (S8, U8, S16), U8: (S8, U8)}.get(weights, (weights,))


def sum_type_of(weights: np.dtype[Any], sums: DTypeLike | None) -> np.dtype[Any]:
    choices = [S32] if weights.kind != "f" else [F32, F16] if weights == F16 else [F32]
    if sums is not None and as_dtype("sums", sums) not in choices:
        raise TypeError(
            f"sums is {np.dtype(sums)}; {weights} sums in {' or '.join(map(str, choices))}"
        )
    return choices[0] if sums is None else np.dtype(sums)


class GemmCall:
    """Everything about a product but the data of a, b and c, checked once."""

    def __init__(
        self,
        session: Session,
        b: Weights,
        *,
        bias: ArrayLike | None = None,
        alpha: float = 1,
        beta: float = 0,
        a_zero_point: int = 0,
        b_zero_point: ArrayLike = 0,
        requantize: Requantize | None = None,
        clamp: Clamp | None = None,
        dtype: DTypeLike | None = None,
        wrap_around: bool = False,
        names: tuple[str, str] = ("a", "b"),  # as the caller knows the operands
        copied: bool = False,  # whether the arrays here are copies, which no `out` can overlap
    ) -> None:
        self._session, self._b, self._names = session, b, names
        self._integer = b.sum_type == S32
        self._template = gemm = GemmDesc(
            n=b.n, k=b.k, batch=1, packed_b=b.handle, sum_type=TYPES[b.sum_type]
        )
        self._parameters: dict[str, Array] = {}  # by the pointers that lead to them
        self._lent: dict[str, Array] = {}  # the caller's own arrays, by the arguments' names
        gemm.flags = WRAP_AROUND if wrap_around else 0
        gemm.alpha, gemm.beta = number("alpha", alpha), number("beta", beta)
        gemm.clamp_min, gemm.clamp_max = bounds(clamp)
        self._a_zero_point_name = f"{names[0]}_zero_point"
        self._a_zero_point = self._zero_point(self._a_zero_point_name, a_zero_point)
        gemm.a_layout.zero_point = self._a_zero_point
        self._set_b_zero_point(f"{names[1]}_zero_point", b_zero_point)

        self._result_types = [S32] if self._integer else list(dict.fromkeys([b.dtype, b.sum_type]))
        if requantize is not None:
            self._set_requantization(requantize)
        if dtype is not None:
            if as_dtype("dtype", dtype) not in self._result_types:
                raise TypeError(f"dtype is {np.dtype(dtype)}; {self._can_give()}")
            self._result_types = [np.dtype(dtype)]
        if bias is not None:
            self._set_bias(bias)
        self._c_zero_point: int = gemm.c_layout.zero_point
        self._prepared = session.prepare("emll_gemm", Descriptor(gemm, self._parameters), "a", "c")
        if copied:
            self._lent.clear()

    def stored(self) -> Descriptor:
        """What a weights file keeps of it. A type that each call chooses stays unset."""
        gemm = GemmDesc.from_buffer_copy(self._template)
        for layout, types in (gemm.a_layout, self._b.a_types), (gemm.c_layout, self._result_types):
            layout.type = TYPES[types[0]] if len(types) == 1 else 0
        return Descriptor(gemm, self._parameters)

    @classmethod
    def from_stored(cls, session: Session, gemm: Struct) -> "GemmCall":
        """`gemm` comes from emll_find_layer, so its pointers are addresses at the place."""
        dtypes = {code: dtype for dtype, code in TYPES.items()}
        # Dynamic weights leave these two unset, and act as float32.
        dtype, sum_type = (dtypes.get(code, F32) for code in (gemm.b_layout.type, gemm.sum_type))
        a_types = (dtypes[gemm.a_layout.type],) if gemm.a_layout.type else a_types_of(dtype)
        dynamic = not gemm.b_layout.type
        weights = Weights(dtype, sum_type, gemm.k, gemm.n, a_types, gemm.packed_b, dynamic)
        product = cls(session, weights, names=("x", "weight"), copied=True)
        product._template = gemm
        product._a_zero_point = gemm.a_layout.zero_point
        product._c_zero_point = gemm.c_layout.zero_point
        if gemm.c_layout.type:
            product._result_types = [dtypes[gemm.c_layout.type]]
        elif any(bytes(gemm.requantization)):
            product._result_types = list(RESULT_TYPES)
        return product

    def _zero_points(self, name: str, value: object) -> Array:
        array = whole_numbers(name, value)
        if not self._integer and array.any():
            raise ValueError(f"{name} is given, but a product of floats takes no zero points")
        return array

    def _zero_point(self, name: str, value: object) -> int:
        return whole_number(name, value if self._integer else self._zero_points(name, value))

    def _check_range(self, name: str, zero_points: ArrayLike, dtype: np.dtype[Any]) -> None:
        if self._integer and not self._template.flags & WRAP_AROUND:
            check_within(name, zero_points, dtype)

    def _set_b_zero_point(self, name: str, value: ArrayLike) -> None:
        if type(value) is int and not value:  # the default, which the template has
            return
        zero_points = self._zero_points(name, value)
        self._check_range(name, zero_points, self._b.dtype)
        if zero_points.ndim == 0:
            self._template.b_layout.zero_point = int(zero_points)
        else:
            zero_points = per_column(name, zero_points, S32, self._b.n)
            if zero_points.any():  # zeros, as symmetric weights have, would cost a pass over a
                self._parameters["b_zero_points"] = self._lent[name] = zero_points

    def _set_requantization(self, requantize: Requantize) -> None:
        if not isinstance(requantize, Requantize):
            raise TypeError("requantize must be an emll_tvm.Requantize")
        if not self._integer:
            raise TypeError(
                f"requantize needs 8-bit operands, but {self._names[1]} is {self._b.dtype}"
            )
        dtype = requantize.dtype
        self._result_types = list(RESULT_TYPES) if dtype is None else [np.dtype(dtype)]
        self._parameters |= requantize._describe(self._template, self._b.n)

    def _set_bias(self, bias: ArrayLike) -> None:
        """A float bias has the result's type, so it settles a choice of two."""
        dtype = S32 if self._integer else self._result_types[0]
        if not self._integer and getattr(bias, "dtype", None) in self._result_types:
            dtype = np.asarray(bias).dtype
        self._parameters["bias"] = self._lent["bias"] = per_column("bias", bias, dtype, self._b.n)
        if not self._integer:
            self._result_types = [dtype]

    def _can_give(self) -> str:
        hint = ", or pass requantize" if self._result_types == [S32] else ""
        return f"this product gives {' or '.join(map(str, self._result_types))}{hint}"

    def run(
        self, a: ArrayLike, b: Array | None, out: Array | None, a_zero_point: int | None = None
    ) -> Array:
        """`b` is [..., k, n], or None if it is packed. `out` has the shape of numpy's a @ b.

        A small layer's time is mostly spent here: see scripts/host_speed.py.
        """
        a = as_array(self._names[0], a, self._b.a_types)
        out = self._output(out, self._result_shape(a, b), a, b)
        gemm = GemmDesc.from_buffer_copy(self._template)
        zero_point = self._a_zero_point
        if a_zero_point is not None:
            zero_point = self._zero_point(self._a_zero_point_name, a_zero_point)
            gemm.a_layout.zero_point = zero_point
        if zero_point:
            self._check_range(self._a_zero_point_name, zero_point, a.dtype)
        if self._c_zero_point:
            check_within("requantize.zero_point", self._c_zero_point, out.dtype)

        rows = math.prod(a.shape[:-1])
        if b is None and rows <= MAX_EXTENT and is_dense(a) and is_dense(out):
            gemm.m = rows  # and the template's strides of 0 mean dense
            gemm.a_layout.type, gemm.c_layout.type = TYPES[a.dtype], TYPES[out.dtype]
            self._session.run(self._prepared, gemm, a, out)
        elif self._b.dynamic and rows <= MAX_EXTENT:
            out[...] = self.run(np.require(a, requirements=("C", "A")), None, None)
        else:
            self._run_strided(gemm, a, b, out)
        return out

    def _run_strided(self, gemm: Struct, a: Array, b: Array | None, out: Array) -> None:
        c = out
        if b is not None and b.ndim == 1:
            b, c = b[:, None], c[..., None]
        if a.ndim == 1:
            a, c = a[None], c[..., None, :]
        target = c if matrix_layout(c) else c.copy()
        operands = {"a": a, "c": target} if b is None else {"a": a, "b": b, "c": target}
        for field, array in operands.items():
            operands[field], layout = readable(array)
            layout.zero_point = getattr(gemm, f"{field}_layout").zero_point
            setattr(gemm, f"{field}_layout", layout)
        gemm.m = a.shape[-2]
        for batch in _batches(operands, c.shape[:-2]):
            for field, array in batch.items():
                getattr(gemm, f"{field}_layout").batch_stride = _batch_stride(array)
            written = batch.pop("c")
            gemm.batch = len(written)
            descriptor = Descriptor(gemm, {**self._parameters, **batch}, {"c": written})
            self._session.call("emll_gemm", descriptor)
        if target is not c:
            c[...] = target

    def _result_shape(self, a: Array, b: Array | None) -> tuple[int, ...]:
        if a.ndim == 0 or a.shape[-1] != self._b.k:
            a_name, b_name = self._names
            raise ValueError(
                f"{a_name} has the shape {a.shape}, "
                f"but its last axis must be {self._b.k} to match {b_name}"
            )
        if b is None or b.ndim == 2:
            return (*a.shape[:-1], self._b.n)
        if b.ndim == 1:
            return a.shape[:-1]
        try:
            return (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], self._b.n)
        except ValueError:
            raise ValueError(
                f"the batch axes of a {a.shape} and b {b.shape} do not broadcast"
            ) from None

    def _output(
        self, out: Array | None, shape: tuple[int, ...], a: Array, b: Array | None
    ) -> Array:
        if out is None:
            if self._template.beta:
                raise ValueError("beta scales what is in out, so out must be given")
            return np.empty(
                shape, a.dtype if a.dtype in self._result_types else self._result_types[0]
            )
        if not isinstance(out, np.ndarray):
            raise TypeError(f"out must be a numpy array, not {type(out).__name__}")
        if out.dtype not in self._result_types:
            raise TypeError(f"out is {out.dtype}; {self._can_give()}")
        inputs = {**self._lent, self._names[0]: a}
        check_out(out, shape, inputs if b is None else inputs | {"b": b})
        return out


def _batches(operands: dict[str, Array], batch: tuple[int, ...]) -> Iterator[dict[str, Array]]:
    """Views with one batch axis, as the C interface has. Axes that do not merge are looped over."""
    if not batch or 0 in batch:
        count = 0 if batch else 1
        yield {
            name: array[None] if count else np.empty((0, *array.shape[-2:]), array.dtype)
            for name, array in operands.items()
        }
        return
    full = {
        name: array if name == "c" else np.broadcast_to(array, (*batch, *array.shape[-2:]))
        for name, array in operands.items()
    }
    split = next(
        n for n in range(len(batch) + 1) if all(_merges(full[x], n, x == "c") for x in full)
    )
    for index in np.ndindex(batch[:split]):
        count = math.prod(batch[split:])
        yield {name: array[index].reshape(count, *array.shape[-2:]) for name, array in full.items()}


def _merges(array: Array, first: int, written: bool) -> bool:
    """Whether the batch axes from `first` on are one axis that the C interface can step along."""
    axes = [
        (n, stride)
        for n, stride in zip(array.shape[first:-2], array.strides[first:-2], strict=True)
        if n > 1
    ]
    if not axes or not array.size:
        return True
    evenly = all(outer == n * stride for (_, outer), (n, stride) in pairwise(axes))
    step = axes[-1][1]
    finest = min(
        (s for n, s in zip(array.shape[-2:], array.strides[-2:], strict=True) if n > 1), default=0
    )
    return evenly and step >= (finest if written else 0)


def _batch_stride(array: Array) -> int:
    return array.strides[0] // array.itemsize if len(array) > 1 and array.size else 0
