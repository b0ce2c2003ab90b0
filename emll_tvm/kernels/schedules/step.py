"""The parameters of an emll_step_kernel, which runtime/model/program.h declares."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache

from tvm.ir import Expr

from emll_tvm.kernels.compute import formulas
from emll_tvm.kernels.compute.arithmetic import Arithmetic, Extent, wide
from emll_tvm.kernels.schedules.function import CFunction, Pointer
from emll_tvm.spec.nests import Formula, Line
from emll_tvm.spec.sizes import Size, Symbol


class StepCall:
    """`values` has the symbols and the counters of the loops that are open, by name."""

    def __init__(self, f: CFunction, symbols: Iterable[str]) -> None:
        self.f = f
        given = f.pointer("symbols", "int64")
        self._buffers = f.pointer("buffers", "uint32" if f.architecture == "armv7" else "uint64")
        self.first, self.end = f.integer("first"), f.integer("end")
        self.scratch = f.pointer("scratch", "uint8")
        self.values = {name: f.load(name, given + n) for n, name in enumerate(symbols)}

    def buffer(self, number: int, dtype: str) -> Pointer:
        dtype = formulas.storage_type(dtype)
        address = self.f.load(f"address{number}", self._buffers + number)
        return self.f.pointer_to(f"buffer{number}_{dtype}", address, dtype)

    def size(self, size: Size, more: Mapping[str, Expr] = {}) -> Extent:
        if isinstance(size, int):
            return size
        return formulas.size_expression(size, {**self.values, **more})

    @contextmanager
    def loops(self, counters: Iterable[Symbol]) -> Iterator[None]:
        with ExitStack() as stack:
            for each in counters:
                loop = self.f.loop(each.name, 0, self.size(each.extent))
                self.values[each.name] = stack.enter_context(loop)
            yield

    def element(
        self,
        formula: Formula,
        line: int,
        lanes: Extent,
        index: Mapping[str, Expr],
        given: Mapping[int, Callable[[], Expr]],
    ) -> Expr:
        """A line of the formula as memory holds it, for the next part."""
        tensor = cache(lambda number, dtype: self.f.flat(self.buffer(number, dtype)))

        def load(line: Line, at: Expr) -> Expr:
            return formulas.from_storage(tensor(line.value, line.dtype)(wide(at)), line.dtype)

        values = {**self.values, **index}
        value = formulas.element_of(formula, line, self._arithmetic(lanes), values, load, given)
        return value.astype(formulas.storage_type(formula.lines[line].dtype))

    def _arithmetic(self, lanes: Extent) -> Arithmetic:
        """NEON's own instructions take only whole registers."""
        fills_registers = isinstance(lanes, int) and lanes in (4, 8, 16, 32, 64)
        return self.f.arithmetic if fills_registers else self.f.scalar_arithmetic
