"""The parameters of an emll_kernel, which runtime/base/kernel_call.h declares."""

from collections.abc import Mapping, Sequence
from ctypes import sizeof
from dataclasses import dataclass
from functools import cached_property

from tvm import te
from tvm.ir import Expr

from emll_tvm.kernels.compute.arithmetic import Arithmetic, Extent, wide
from emll_tvm.kernels.compute.epilogues import Surroundings
from emll_tvm.kernels.schedules.function import CFunction, Pointer, Strided
from emll_tvm.spec.headers import offset_of, struct
from emll_tvm.spec.types import size_of

# The fields that give the step of a per-column array which may hold one value for all columns.
_STEPS = {"multipliers": "channel_step", "shifts": "channel_step", "bias": "bias_step"}


class Call:
    """A kernel loads only those fields of the call's structs that it asks for."""

    def __init__(self, f: CFunction, known: Mapping[str, int] = {}) -> None:
        self._known = known
        self.f, self._word = f, "uint32" if f.architecture == "armv7" else "uint64"
        self._arguments = f.pointer("arguments", "uint8")
        self._operands = {name: f.pointer(name, "uint8") for name in ("a", "b", "c", "d", "next")}

    def operand(self, name: str, dtype: str) -> Pointer:
        return self.f.typed(self._operands[name], dtype)

    def matrix(self, name: str, dtype: str) -> tuple[Pointer, Expr]:
        return self.operand(name, dtype), self.argument(f"{name}_stride")

    def argument(self, name: str) -> Expr:
        if name in self._known:
            return self._known[name]
        return self._load(self._arguments, "emll_arguments", name, "int64")

    @cached_property
    def lookahead(self) -> Expr:
        """Two words that a K loop keeps from tile to tile: the next address, and the pace."""
        words = self.f.address(self._operands["next"]), self.argument("pace")
        ahead = self.f.local("ahead", "int64", len(words))
        self.f.store(ahead, [word.astype("int64") for word in words])
        return ahead.variable

    def constant(self, name: str, dtype: str) -> Expr:
        """Of the epilogue. It is loaded where it is used, so that it takes no register before."""
        field = self.field(self._epilogue, "emll_epilogue_data", name, dtype)
        return self.f.tensor((1,), Strided(field, (1,)))(wide(0))

    def array(self, name: str, dtype: str) -> Pointer:
        """Of the epilogue."""
        address = self._load(self._epilogue, "emll_epilogue_data", name, self._word)
        return self.f.pointer_to(f"{name}_array", address, dtype)

    def per_column(
        self, name: str, dtype: str, shape: Sequence[Extent], first: Extent = 0
    ) -> te.Tensor:
        """One of the epilogue's arrays as [chunk, lane], from the call's column `first` on."""
        step: Extent = 1
        if name in _STEPS:
            step = self._load(self._epilogue, "emll_epilogue_data", _STEPS[name], "int64")
        offset = (self.argument("first_column") + first) * step
        return self.f.tensor(shape, Strided(self.array(name, dtype), (step * shape[1], 1), offset))

    def row_factors(self, name: str, dtype: str, strides: tuple[Extent, ...] = (1,)) -> Strided:
        """A field of the emll_row_factors at d. `strides` count rows."""
        size = sizeof(struct("emll_row_factors")) // size_of(dtype)
        field = self.field(self._operands["d"], "emll_row_factors", name, dtype)
        return Strided(field, [stride * size for stride in strides])

    def field(self, holder: Pointer, kind: str, name: str, dtype: str) -> Pointer:
        offset = offset_of(struct(kind, size_of(self._word)), name)
        return self.f.typed(holder, dtype) + offset // size_of(dtype)

    def _load(self, holder: Pointer, kind: str, name: str, dtype: str) -> Expr:
        return self.f.load(name, self.field(holder, kind, name, dtype))

    @cached_property
    def _epilogue(self) -> Pointer:
        address = self._load(self._arguments, "emll_arguments", "epilogue", self._word)
        return self.f.pointer_to("epilogue_data", address, "uint8")


@dataclass
class CallSurroundings(Surroundings):
    """An epilogue's constants come from the call. A subclass says where its element lies."""

    call: Call
    ops: Arithmetic
    result_type: str

    def constant(self, name: str, dtype: str) -> Expr:
        return self.call.constant(name, dtype)
