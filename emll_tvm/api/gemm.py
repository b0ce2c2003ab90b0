"""Turns the arguments of a product into emll_gemm_desc, and walks the batch axes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import count, pairwise

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from emll_tvm.api import checks
from emll_tvm.api.arrays import check_out, dense, is_dense, long_axes, matrix_layout, readable
from emll_tvm.api.requantize import Requantize, result_types
from emll_tvm.api.session import Session
from emll_tvm.places.place import Descriptor, PlainRunner
from emll_tvm.spec.epilogues import ACTIVATIONS, activation_named
from emll_tvm.spec.headers import Struct
from emll_tvm.spec.limits import MAX_EXTENT
from emll_tvm.spec.products import PRODUCTS
from emll_tvm.spec.structs import ACTIVATION_CODES, TYPES, WRAP_AROUND, GemmDesc
from emll_tvm.spec.types import F32, S32, Array, Clamp, DType

_UNPACKED = [product for product in PRODUCTS.values() if not product.dynamic]
WEIGHT_TYPES = tuple(dict.fromkeys(np.dtype(product.weights) for product in _UNPACKED))


@dataclass(frozen=True)
class Weights:
    """What a product needs to know of b."""

    dtype: DType
    sum_type: DType
    k: int
    n: int
    a_types: tuple[DType, ...]
    handle: int = 0  # of emll_weights, if b is packed
    dynamic: bool = False  # they are quantized, and a and c are floats that must be row-major

    @staticmethod
    def of(dtype: DType, sums: DTypeLike | None, k: int, n: int) -> "Weights":
        a_types, choices = _partners_of(dtype)
        sum_type = choices[0] if sums is None else checks.as_dtype("sums", sums)
        if sum_type not in choices:
            raise TypeError(f"sums is {sum_type}; {dtype} sums in {checks.either(choices)}")
        return Weights(dtype, sum_type, k, n, a_types)


@cache
def _partners_of(weights: DType) -> tuple[tuple[DType, ...], tuple[DType, ...]]:
    """The types that a may have, and those that the sums may have."""
    products = [product for product in _UNPACKED if product.weights == weights]
    inputs = dict.fromkeys(np.dtype(name) for product in products for name in product.inputs)
    return tuple(inputs), tuple(dict.fromkeys(np.dtype(product.sums) for product in products))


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
        activation: str | None = None,
        clamp: Clamp | None = None,
        dtype: DTypeLike | None = None,
        wrap_around: bool = False,
        names: tuple[str, str] = ("a", "b"),  # as the caller knows the operands
        a_dtype: DTypeLike | None = None,  # that a list of Python's numbers gets
        copied: bool = False,  # whether the arrays here are copies, which no `out` can overlap
    ) -> None:
        self._session, self._b, self._names = session, b, names
        self._integer = b.sum_type == S32
        usual = b.dtype if b.dtype in b.a_types else b.a_types[0]
        self._list_dtype = usual if a_dtype is None else np.dtype(a_dtype)
        self._template = gemm = GemmDesc(n=b.n, k=b.k, batch=1, packed_b=b.handle)
        gemm.sum_type = TYPES[b.sum_type]
        self._parameters: dict[str, Array] = {}  # by the pointers that lead to them
        self._lent: dict[str, Array] = {}  # the caller's own arrays, by the arguments' names
        gemm.flags = WRAP_AROUND if wrap_around else 0
        gemm.alpha, gemm.beta = checks.number("alpha", alpha), checks.number("beta", beta)
        gemm.clamp_min, gemm.clamp_max = checks.bounds(clamp)
        self._a_zero_point_name = f"{names[0]}_zero_point"
        self._a_zero_point = self._zero_point(self._a_zero_point_name, a_zero_point)
        gemm.a_layout.zero_point = self._a_zero_point
        self._set_b_zero_point(f"{names[1]}_zero_point", b_zero_point)

        self._result_types = [S32] if self._integer else list(dict.fromkeys([b.dtype, b.sum_type]))
        if requantize is not None:
            self._set_requantization(requantize)
        if dtype is not None:
            if checks.as_dtype("dtype", dtype) not in self._result_types:
                raise TypeError(f"dtype is {np.dtype(dtype)}; {self._can_give()}")
            self._result_types = [np.dtype(dtype)]
        if bias is not None:
            self._set_bias(bias)
        self._c_zero_point: int = gemm.c_layout.zero_point
        if activation is not None:
            self._set_activation(activation)
        if copied:
            self._lent.clear()

    def plain_runner(self) -> PlainRunner:
        return self._session.plain_runner(Descriptor(self._template, self._parameters))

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
        a_types = (dtypes[gemm.a_layout.type],) if gemm.a_layout.type else _partners_of(dtype)[0]
        dynamic = not gemm.b_layout.type
        weights = Weights(dtype, sum_type, gemm.k, gemm.n, a_types, gemm.packed_b, dynamic)
        product = cls(session, weights, names=("x", "weight"), copied=True)
        product._template = gemm
        product._a_zero_point = gemm.a_layout.zero_point
        product._c_zero_point = gemm.c_layout.zero_point
        if gemm.c_layout.type:
            product._result_types = [dtypes[gemm.c_layout.type]]
        elif any(bytes(gemm.requantization)):
            product._result_types = result_types(None)
        return product

    def _zero_points(self, name: str, value: object) -> Array:
        array = checks.whole_numbers(name, value)
        if not self._integer and array.any():
            raise ValueError(f"{name} is given, but a product of floats takes no zero points")
        return array

    def _zero_point(self, name: str, value: object) -> int:
        return checks.whole_number(name, value if self._integer else self._zero_points(name, value))

    def _check_range(self, name: str, zero_points: ArrayLike, dtype: DType) -> None:
        if self._integer and not self._template.flags & WRAP_AROUND:
            checks.check_within(name, zero_points, dtype)

    def _set_b_zero_point(self, name: str, value: ArrayLike) -> None:
        if type(value) is int and not value:  # the default, which the template has
            return
        zero_points = self._zero_points(name, value)
        self._check_range(name, zero_points, self._b.dtype)
        if zero_points.ndim == 2 and len(zero_points) == 1:  # as one that broadcasts over b
            zero_points = zero_points[0]
        if zero_points.size == 1:
            self._template.b_layout.zero_point = zero_points.item()
        else:
            zero_points = checks.vector(name, zero_points, S32, self._b.n)
            if zero_points.any():  # zeros, as symmetric weights have, would cost a pass over a
                self._parameters["b_zero_points"] = self._lent[name] = zero_points

    def _set_requantization(self, requantize: Requantize) -> None:
        checks.require("requantize", requantize, Requantize, "an emll_tvm.Requantize")
        if not self._integer:
            raise TypeError(f"requantize needs 8-bit operands, but {self._b_is()}")
        self._result_types = result_types(requantize.dtype)
        self._parameters |= requantize._describe(self._template, self._b.n)

    def _set_activation(self, activation: str) -> None:
        checks.require("activation", activation, str, "a string")
        name = checks.one_of("activation", activation_named(activation) or activation, ACTIVATIONS)
        if self._integer:
            raise TypeError(f"activation needs a float result, but {self._b_is()}")
        self._template.activation = ACTIVATION_CODES[name]

    def _set_bias(self, bias: ArrayLike) -> None:
        """A float bias has the result's type, so it settles a choice of two."""
        dtype = S32 if self._integer else self._result_types[0]
        if not self._integer and getattr(bias, "dtype", None) in self._result_types:
            dtype = np.asarray(bias).dtype
        self._lent["bias"] = checks.vector("bias", bias, dtype, self._b.n)
        self._parameters["bias"] = self._lent["bias"]
        if not self._integer:
            self._result_types = [dtype]

    def _b_is(self) -> str:
        return f"{self._names[1]} is {self._b.dtype}"

    def _can_give(self) -> str:
        hint = ", or pass requantize" if self._result_types == [S32] else ""
        return f"this product gives {checks.either(self._result_types)}{hint}"

    def run(
        self,
        a: ArrayLike,
        b: Array | None,
        out: Array | None,
        a_zero_point: ArrayLike | None = None,
        run_dense: PlainRunner | None = None,
    ) -> Array:
        """`b` is [..., k, n], or None if it is packed. `out` has the shape of numpy's a @ b.

        With packed weights, `run_dense` makes the call if a and the result are dense.
        """
        if isinstance(a, list | tuple):
            array = checks.any_array(self._names[0], a)  # which keeps the type of numpy's rows
            is_typed = array.dtype in self._b.a_types
            a = array if is_typed else checks.parameter(self._names[0], a, self._list_dtype)
        a = checks.as_array(self._names[0], a, self._b.a_types)
        out = self._output(out, self._result_shape(a, b), a, b)
        if a_zero_point is not None and type(a_zero_point) is not int and np.size(a_zero_point) > 1:
            return self._run_by_rows(a, b, out, a_zero_point)
        gemm = GemmDesc.from_buffer_copy(self._template)
        zero_point = self._a_zero_point
        if a_zero_point is not None:
            zero_point = self._zero_point(self._a_zero_point_name, a_zero_point)
            gemm.a_layout.zero_point = zero_point
        if zero_point:
            self._check_range(self._a_zero_point_name, zero_point, a.dtype)
        if self._c_zero_point:
            checks.check_within("requantize.zero_point", self._c_zero_point, out.dtype)
        rows = math.prod(a.shape[:-1])
        if run_dense and rows <= MAX_EXTENT and is_dense(a) and is_dense(out):
            gemm.m = rows  # and the template's strides of 0 mean dense
            gemm.a_layout.type, gemm.c_layout.type = TYPES[a.dtype], TYPES[out.dtype]
            self._session.run(run_dense, gemm, a, out)
        elif self._b.dynamic and rows <= MAX_EXTENT:
            out[...] = self.run(dense(a), None, None, None, run_dense)
        else:
            self._run_strided(gemm, a, b, out)
        return out

    def _run_by_rows(self, a: Array, b: Array | None, out: Array, given: ArrayLike) -> Array:
        """With a zero point for each row. The rows that share one are multiplied together."""
        name = self._a_zero_point_name
        zero_points = self._zero_points(name, given)
        self._check_range(name, zero_points, a.dtype)
        if zero_points.ndim > 1 and zero_points.shape[-1] == 1:
            zero_points = zero_points[..., 0]
        pairs = zip(zero_points.shape[::-1], a.shape[-2::-1], strict=False)
        if zero_points.ndim >= a.ndim or any(own not in (1, n) for own, n in pairs):
            raise ValueError(
                f"{name} has the shape {np.shape(given)}; it must be one number, or one for each "
                f"row of {self._names[0]}, which has the shape {a.shape}"
            )
        result = out.copy()  # so that a failure changes nothing
        c = result[..., None] if b is not None and b.ndim == 1 else result
        b, batch = b if b is None or b.ndim > 1 else b[:, None], c.shape[:-2]
        a = np.broadcast_to(a, batch + a.shape[-2:])
        zero_points = np.broadcast_to(zero_points, a.shape[:-1])
        for at in np.ndindex(batch):
            weights = None if b is None else np.broadcast_to(b, batch + b.shape[-2:])[at]
            for zero_point in np.unique(zero_points[at]):
                rows = zero_points[at] == zero_point
                c[at][rows] = self.run(a[at][rows], weights, c[at][rows], int(zero_point))
        out[...] = result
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
            shapes = f"a {a.shape} and b {b.shape}"
            raise ValueError(f"the batch axes of {shapes} do not broadcast") from None

    def _output(
        self, out: Array | None, shape: tuple[int, ...], a: Array, b: Array | None
    ) -> Array:
        if out is None:
            if self._template.beta:
                raise ValueError("beta scales what is in out, so out must be given")
            types = self._result_types
            return np.empty(shape, a.dtype if a.dtype in types else types[0])
        checks.require("out", out, np.ndarray, "a numpy array")
        if out.dtype not in self._result_types:
            raise TypeError(f"out is {out.dtype}; {self._can_give()}")
        inputs = {**self._lent, self._names[0]: a}
        check_out(out, shape, inputs if b is None else inputs | {"b": b})
        return out


def _batches(operands: dict[str, Array], batch: tuple[int, ...]) -> Iterator[dict[str, Array]]:
    """Views with one batch axis, as the C interface has. Axes that do not merge are looped over."""
    if 0 in batch:
        yield {name: np.empty((0, *x.shape[-2:]), x.dtype) for name, x in operands.items()}
        return
    if not batch:
        yield {name: array[None] for name, array in operands.items()}
        return
    full = {
        name: array if name == "c" else np.broadcast_to(array, (*batch, *array.shape[-2:]))
        for name, array in operands.items()
    }
    split = next(n for n in count() if all(_merges(full[x], n, x == "c") for x in full))
    merged = math.prod(batch[split:])
    for index in np.ndindex(batch[:split]):
        yield {name: x[index].reshape(merged, *x.shape[-2:]) for name, x in full.items()}


def _merges(array: Array, first: int, written: bool) -> bool:
    """Whether the batch axes from `first` on are one axis that the C interface can step along."""
    axes = long_axes(array, slice(first, -2))
    if not axes or not array.size:
        return True
    evenly = all(outer == n * stride for (_, outer), (n, stride) in pairwise(axes))
    finest = min((stride for _, stride in long_axes(array, slice(-2, None))), default=0)
    return evenly and axes[-1][1] >= (finest if written else 0)


def _batch_stride(array: Array) -> int:
    return array.strides[0] // array.itemsize if len(array) > 1 and array.size else 0
