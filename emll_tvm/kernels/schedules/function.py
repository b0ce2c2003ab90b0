"""Builds a plain C function out of scheduled te definitions."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import tvm
import tvm_ffi
from tvm import s_tir, te, tirx
from tvm.ir import Expr

from emll_tvm.kernels.compute.arithmetic import Arithmetic, Extent, wide
from emll_tvm.kernels.intrinsics.armv7.arithmetic import Armv7Arithmetic, Armv7NeonArithmetic
from emll_tvm.kernels.intrinsics.neon.arithmetic import NeonArithmetic
from emll_tvm.kernels.intrinsics.sme.arithmetic import StreamingArithmetic

_ANY_LENGTH = 1 << 48


@dataclass(frozen=True)
class Pointer:
    variable: tirx.Var
    dtype: str
    offset: Extent = 0

    def __add__(self, elements: Extent) -> "Pointer":
        return Pointer(self.variable, self.dtype, self.offset + elements)


class Strided(NamedTuple):
    """Where a tensor's elements lie, counted in elements from a pointer."""

    pointer: Pointer
    strides: Sequence[Extent]
    offset: Extent = 0


class Addressed(NamedTuple):
    """Where a result's elements lie, if they have no strides."""

    pointer: Pointer
    offset_of: Callable[..., Extent]  # takes an index


class CFunction:
    """Parameters are declared in order. The body is a sequence of parts, such as an interior
    and its edges; each is one definition with its own schedule and its own views of the memory.
    """

    def __init__(self, name: str, architecture: str, features: Sequence[str]) -> None:
        self.name = name
        self.architecture, self.is_streaming = architecture, False
        self.arithmetic, self.scalar_arithmetic = _arithmetic(architecture, features)
        self._parameters: list[tirx.Var] = []
        self._integers: list[tirx.Var] = []
        self._named: dict[str, tirx.Var] = {}  # what an intrinsic may refer to
        self._prologue: list[tirx.Stmt] = []
        self._inputs: list[tuple[te.Tensor, Strided]] = []
        # Statements are made last, since the caller schedules each part after it is added.
        self._body: list[Callable[[], tirx.Stmt]] = []
        self._serial = 0

    def stream(self) -> None:
        """The whole function will run in streaming mode, where the matrix unit is."""
        self.is_streaming, self.arithmetic = True, StreamingArithmetic()

    def pointer(self, name: str, dtype: str) -> Pointer:
        self._parameters.append(_pointer_variable(name, dtype))
        return Pointer(self._parameters[-1], dtype)

    def integer(self, name: str) -> tirx.Var:
        variable = te.var(name, "int64")
        self._parameters.append(variable)
        self._integers.append(variable)
        self._named[name] = variable
        return variable

    def load(self, name: str, at: Pointer) -> tirx.Var:
        """An integer that the function reads once, at its start."""
        if name not in self._named:
            buffer = _buffer(name, (1,), Strided(at, (1,)))
            self._prologue.append(tirx.DeclBuffer(buffer, data=at.variable))
            self._integers.append(self._define(te.var(name, at.dtype), buffer[wide(0)]))
        return self._named[name]

    def pointer_to(self, name: str, address: Expr, dtype: str) -> Pointer:
        if name not in self._named:
            variable = _pointer_variable(name, dtype)
            self._define(variable, tirx.reinterpret(variable.ty, address.astype("uint64")))
        return Pointer(self._named[name], dtype)

    def typed(self, pointer: Pointer, dtype: str) -> Pointer:
        name = f"{pointer.variable.name}_as_{dtype}"
        if name not in self._named:
            variable = _pointer_variable(name, dtype)
            self._define(variable, tirx.reinterpret(variable.ty, pointer.variable))
        return Pointer(self._named[name], dtype)

    def words(self, pointer: Pointer) -> Pointer:
        """A pointer to bytes as one to int32."""
        return self.typed(pointer, "int32") + pointer.offset // 4

    def address(self, pointer: Pointer) -> Expr:
        return tirx.reinterpret("uint64", pointer.variable)

    def local(self, name: str, dtype: str, length: int) -> Pointer:
        """An array on the stack, which LLVM keeps in registers if it can."""
        name, shape = self._unique(name), (wide(length),)
        buffer = tirx.decl_buffer(shape, dtype, f"{name}_array", layout=None, data_alignment=16)
        # TVM shrinks an array to the elements that it sees used. LLVM drops this store.
        used = tirx.BufferStore(buffer, tirx.const(0, dtype), [wide(length - 1)])
        self._prologue += [tirx.AllocBuffer(buffer), used]
        variable = self._define(_pointer_variable(name, dtype), tirx.address_of(buffer[wide(0)]))
        return Pointer(variable, dtype)

    def store(self, target: Pointer, values: Sequence[Expr]) -> None:
        """For words that only an intrinsic reads."""
        buffer = _buffer("words", (len(values),), Strided(target, (1,)))
        stores = [tirx.BufferStore(buffer, x, [wide(n)]) for n, x in enumerate(values)]
        self._body.append(
            lambda: _sequence([tirx.DeclBuffer(buffer, data=target.variable), *stores])
        )

    @contextmanager
    def loop(self, name: str, first: Extent, end: Extent) -> Iterator[Expr]:
        """Repeats the parts that are added within it."""
        counter = te.var(self._unique(name), "int64")
        self._named[counter.name] = counter
        outside, self._body = self._body, []
        self._integers.append(counter)
        yield counter + wide(first)
        self._integers.pop(next(n for n, x in enumerate(self._integers) if x is counter))
        inside, self._body, count = self._body, outside, wide(end) - wide(first)

        def statement() -> tirx.Stmt:
            body = _sequence([make() for make in inside])
            return tirx.For(counter, wide(0), count, tirx.ForKind.SERIAL, body)

        self._body += [statement] if inside else []

    def _unique(self, name: str) -> str:
        self._serial += 1
        return f"{name}_{self._serial}"

    def _define(self, variable: tirx.Var, value: Expr) -> tirx.Var:
        self._prologue.append(tirx.Bind(variable, value))
        self._named[variable.name] = variable
        return variable

    def tensor(self, shape: Sequence[Extent], view: Strided) -> te.Tensor:
        """An input of the next part."""
        pointer = view.pointer
        tensor = te.placeholder([wide(n) for n in shape], pointer.dtype, pointer.variable.name)
        self._inputs.append((tensor, view))
        return tensor

    def flat(self, pointer: Pointer) -> te.Tensor:
        """An input of the next part that may be read at any offset, even one that was loaded."""
        return self.tensor((_ANY_LENGTH,), Strided(pointer, (1,)))

    def part(
        self, *results: tuple[te.Tensor, Strided | Addressed], continues: bool = False
    ) -> s_tir.Schedule:
        """Stores each result in its view. The caller schedules them through the returned object.

        A sum that `continues` adds to what its view holds. The caller has to split off its zeroing.
        """
        tensors, views = zip(*self._inputs, *results, strict=True)
        function = te.create_prim_func([*tensors, *self._integers])
        body = tvm_ffi.structural_map(function.body, (tvm.ir.TensorRegion, _all_if_flat))
        schedule = s_tir.Schedule(function.with_body(body))
        settled = [_settled(view, len(x.shape)) for x, view in zip(tensors, views, strict=True)]
        self._body.append(lambda: self._bind(schedule.mod["main"], settled, continues))
        self._inputs = []
        return schedule

    def prim_func(self) -> tirx.PrimFunc:
        parts = [make() for make in self._body]
        # calling_conv 1 is a plain C call, without TVM's packed arguments or its runtime.
        attributes = {"global_symbol": self.name, "calling_conv": 1, "s_tir": True}
        function = tirx.PrimFunc(self._parameters, _sequence([*self._prologue, *parts]))
        return function.with_attr(attributes | {"tirx.noalias": True})

    def _bind(
        self, part: tirx.PrimFunc, views: Sequence[Strided | Addressed], continues: bool
    ) -> tirx.Stmt:
        buffers, declarations, body = {}, [], part.body
        if continues:
            body = tvm_ffi.structural_map(body, (s_tir.SBlockRealize, _unless_zeroing))
        for parameter, view in zip(part.params, views, strict=False):
            if isinstance(view, Addressed):
                body = _readdressed(body, parameter, view)
                view = Strided(view.pointer, [0] * (len(parameter.ty.shape) - 1) + [1])
            buffers[parameter] = buffer = _buffer(parameter.name, parameter.ty.shape, view)
            declarations.append(tirx.DeclBuffer(buffer, data=view.pointer.variable))

        def bound(variable: tirx.Var) -> tirx.Var:
            """Tensorizing copies an intrinsic's variables, so ours are found again by name."""
            return buffers.get(variable, self._named.get(variable.name, variable))

        body = tvm_ffi.structural_map(body, (tvm.ir.Var, bound))
        return _sequence([*declarations, body])


def _unless_zeroing(realized: s_tir.SBlockRealize) -> tirx.Stmt:
    return tirx.Evaluate(0) if realized.block.name_hint.endswith("_init") else realized


def _all_if_flat(region: tvm.ir.TensorRegion) -> tvm.ir.TensorRegion:
    """A block lists what it reads, and there it could not use a value that is named within it."""
    (first, *_) = region.source.ty.shape
    if not (isinstance(first, tirx.IntImm) and first.value == _ANY_LENGTH):
        return region
    return tirx.BufferRegion(region.source, [tvm.ir.Range(wide(0), first)])


def _settled(view: Strided | Addressed, rank: int) -> Strided | Addressed:
    """Works the offset out now, while the loops that it may name are still open."""
    if isinstance(view, Strided):
        return view
    axes = [te.var(f"axis{n}", "int64") for n in range(rank)]
    offset = wide(view.offset_of(*axes))

    def offset_of(*index: Expr) -> Expr:
        values = dict(zip(axes, index, strict=True))
        return tvm_ffi.structural_map(offset, (tvm.ir.Var, lambda x: values.get(x, x)))

    return Addressed(view.pointer, offset_of)


def _readdressed(body: tirx.Stmt, result: tirx.Var, view: Addressed) -> tirx.Stmt:
    """Each store into the result gets its whole offset as its last index."""

    def moved(store: tirx.BufferStore) -> tirx.BufferStore:
        if not store.buffer.same_as(result):
            return store
        index = [*[wide(0)] * (len(store.indices) - 1), wide(view.offset_of(*store.indices))]
        return tirx.BufferStore(store.buffer, store.value, index)

    return tvm_ffi.structural_map(body, (tirx.BufferStore, moved))


def _pointer_variable(name: str, dtype: str) -> tirx.Var:
    return tirx.Var(name, tvm.ir.PointerType(tvm.ir.PrimType(dtype), "global"))


def _buffer(name: str, shape: Sequence[Extent], view: Strided) -> tirx.Buffer:
    return tirx.decl_buffer(
        [wide(extent) for extent in shape],
        view.pointer.dtype,
        name,
        strides=[wide(stride) for stride in view.strides],
        elem_offset=wide(view.pointer.offset + view.offset),
        scope="global",
        data_alignment=1,
        offset_factor=1,
        layout=None,
    )


def _arithmetic(architecture: str, features: Sequence[str]) -> tuple[Arithmetic, Arithmetic]:
    """For vectors, and for single elements."""
    if architecture == "armv7":
        return Armv7NeonArithmetic("vfpv4" in features), Armv7Arithmetic("vfpv4" in features)
    return NeonArithmetic() if architecture == "arm64" else Arithmetic(), Arithmetic()


def _sequence(statements: list[tirx.Stmt]) -> tirx.Stmt:
    return tirx.SeqStmt(statements) if len(statements) > 1 else statements[0]
