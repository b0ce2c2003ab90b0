"""Builds a plain C function out of scheduled te definitions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import tvm
import tvm_ffi
from tvm import s_tir, te, tirx
from tvm.ir import Expr

from emll_tvm.kernels.compute.arithmetic import Arithmetic, wide
from emll_tvm.kernels.intrinsics.armv7.arithmetic import Armv7Arithmetic, Armv7NeonArithmetic
from emll_tvm.kernels.intrinsics.neon.arithmetic import NeonArithmetic

Extent: TypeAlias = int | Expr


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
        self.c_types: list[str] = []
        self._parameters: list[tirx.Var] = []
        self._integers: list[tirx.Var] = []
        self._named: dict[str, tirx.Var] = {}  # what an intrinsic may refer to
        self._inputs: list[tuple[te.Tensor, Strided]] = []
        self._parts: list[tuple[s_tir.Schedule, list[Strided]]] = []

    def pointer(self, name: str, dtype: str, *, written: bool = False) -> Pointer:
        variable = tirx.Var(name, tvm.ir.PointerType(tvm.ir.PrimType(dtype), "global"))
        self._parameters.append(variable)
        self.c_types.append("void *" if written else "const void *")
        return Pointer(variable, dtype)

    def state(self, name: str) -> tirx.Var:
        """A pointer to something that is no tensor, which only an intrinsic uses."""
        self._named[name] = self.pointer(name, "uint8", written=True).variable
        return self._named[name]

    def integer(self, name: str) -> tirx.Var:
        variable = te.var(name, "int64")
        self._parameters.append(variable)
        self._integers.append(variable)
        self._named[name] = variable
        self.c_types.append("int64_t")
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
        body = [self._bind(schedule.mod["main"], views) for schedule, views in self._parts]
        # calling_conv 1 is a plain C call, without TVM's packed arguments or its runtime.
        attributes = {"global_symbol": self.name, "calling_conv": 1, "s_tir": True}
        function = tirx.PrimFunc(self._parameters, _sequence(body))
        return function.with_attr(attributes | {"tirx.noalias": True})

    def _bind(self, part: tirx.PrimFunc, views: list[Strided]) -> tirx.Stmt:
        buffers, declarations = {}, []
        for parameter, view in zip(part.params, views, strict=False):
            buffers[parameter] = buffer = tirx.decl_buffer(
                parameter.ty.shape,
                parameter.ty.dtype,
                parameter.name,
                strides=[wide(stride) for stride in view.strides],
                elem_offset=wide(view.pointer.offset + view.offset),
                scope="global",
                data_alignment=1,
                offset_factor=1,
                layout=None,
            )
            declarations.append(tirx.DeclBuffer(buffer, data=view.pointer.variable))
        # Tensorizing copies an intrinsic's variables, so ours are found again by name.

        def bound(variable: tirx.Var) -> tirx.Var:
            return (
                buffers[variable]
                if variable in buffers
                else self._named.get(variable.name, variable)
            )

        body = tvm_ffi.structural_map(part.body, (tvm.ir.Var, bound))
        return _sequence([*declarations, body])


def _arithmetic(architecture: str, features: Sequence[str]) -> tuple[Arithmetic, Arithmetic]:
    """For vectors, and for single elements."""
    if architecture == "armv7":
        return Armv7NeonArithmetic("vfpv4" in features), Armv7Arithmetic("vfpv4" in features)
    return NeonArithmetic() if architecture == "arm64" else Arithmetic(), Arithmetic()


def _sequence(statements: list[tirx.Stmt]) -> tirx.Stmt:
    return tirx.SeqStmt(statements) if len(statements) > 1 else statements[0]
