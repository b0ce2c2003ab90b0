"""Builds a plain C function out of scheduled te definitions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import tvm
import tvm_ffi
from tvm import s_tir, te, tirx
from tvm.ir import Expr

from emll_tvm.kernels.compute.arithmetic import Arithmetic, Extent, wide
from emll_tvm.kernels.intrinsics.armv7.arithmetic import Armv7Arithmetic, Armv7NeonArithmetic
from emll_tvm.kernels.intrinsics.neon.arithmetic import NeonArithmetic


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


class CFunction:
    """Parameters are declared in order. The body is a sequence of parts, such as an interior
    and its edges; each is one definition with its own schedule and its own views of the memory.
    """

    def __init__(self, name: str, architecture: str, features: Sequence[str]) -> None:
        self.name = name
        self.architecture = architecture
        self.arithmetic, self.scalar_arithmetic = _arithmetic(architecture, features)
        self._parameters: list[tirx.Var] = []
        self._integers: list[tirx.Var] = []
        self._named: dict[str, tirx.Var] = {}  # what an intrinsic may refer to
        self._prologue: list[tirx.Stmt] = []
        self._inputs: list[tuple[te.Tensor, Strided]] = []
        self._parts: list[tuple[s_tir.Schedule, list[Strided]]] = []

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

    def address(self, pointer: Pointer) -> Expr:
        return tirx.reinterpret("uint64", pointer.variable)

    def local_array(self, name: str, values: Sequence[Expr]) -> tirx.Var:
        """A pointer to some int64 on the stack, which only an intrinsic uses."""
        shape = (wide(len(values)),)
        buffer = tirx.decl_buffer(shape, "int64", f"{name}_words", layout=None, data_alignment=8)
        self._prologue.append(tirx.AllocBuffer(buffer))
        self._prologue += [tirx.BufferStore(buffer, x, [wide(n)]) for n, x in enumerate(values)]
        return self._define(_pointer_variable(name, "int64"), tirx.address_of(buffer[wide(0)]))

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

    def part(self, *results: tuple[te.Tensor, Strided]) -> s_tir.Schedule:
        """Stores each result in its view. The caller schedules them through the returned object."""
        tensors, views = zip(*self._inputs, *results, strict=True)
        schedule = s_tir.Schedule(te.create_prim_func([*tensors, *self._integers]))
        self._parts.append((schedule, list(views)))
        self._inputs = []
        return schedule

    def prim_func(self) -> tirx.PrimFunc:
        parts = [self._bind(schedule.mod["main"], views) for schedule, views in self._parts]
        # calling_conv 1 is a plain C call, without TVM's packed arguments or its runtime.
        attributes = {"global_symbol": self.name, "calling_conv": 1, "s_tir": True}
        function = tirx.PrimFunc(self._parameters, _sequence([*self._prologue, *parts]))
        return function.with_attr(attributes | {"tirx.noalias": True})

    def _bind(self, part: tirx.PrimFunc, views: list[Strided]) -> tirx.Stmt:
        buffers, declarations = {}, []
        for parameter, view in zip(part.params, views, strict=False):
            buffers[parameter] = buffer = _buffer(parameter.name, parameter.ty.shape, view)
            declarations.append(tirx.DeclBuffer(buffer, data=view.pointer.variable))

        def bound(variable: tirx.Var) -> tirx.Var:
            """Tensorizing copies an intrinsic's variables, so ours are found again by name."""
            return buffers.get(variable, self._named.get(variable.name, variable))

        body = tvm_ffi.structural_map(part.body, (tvm.ir.Var, bound))
        return _sequence([*declarations, body])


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
