"""Spells LLVM's intrinsics for the unit's vectors, and converts those to and from TVM's."""

from collections.abc import Sequence

from emll_tvm.kernels.intrinsics.sme.k_loop import LANES

ELEMENTS = {"float32": "float", "int32": "i32", "int16": "i16"}
_SUFFIXES = {"float": "nxv4f32", "i32": "nxv4i32", "i16": "nxv8i16", "i8": "nxv16i8"}
COUNTER = 'target("aarch64.svcount")'  # a predicate for several vectors


def register(element: str) -> str:
    lanes = _SUFFIXES[element][3:].replace("f", "i").split("i")[0]
    return f"<vscale x {lanes} x {element}>"


def count_for(element: str) -> int:
    """The registers that 32 lanes take."""
    return 1 if element == "i16" else 2


class Lines(list[str]):
    """A function's body. Each value is a type and a name, as an operand is written."""

    def value(self, kind: str, text: str) -> str:
        self.append(f"%v{len(self)} = {text}")
        return f"{kind} %v{len(self) - 1}"

    def call(self, name: str, operands: Sequence[str], element: str, count: int) -> list[str]:
        """One of AArch64's intrinsics, which gives `count` registers. LLVM completes the name."""
        one = register(element)
        kind = {0: "void", 1: one}.get(count, "{" + ", ".join([one] * count) + "}")
        text = f"call {kind} @llvm.aarch64.{name}({', '.join(operands)})"
        if not count:
            self.append(text)
            return []
        result = self.value(kind, text)
        parts = range(count if count > 1 else 0)
        return [self.value(one, f"extractvalue {result}, {n}") for n in parts] or [result]

    def as_type(self, value: str, element: str) -> str:
        return self.value(register(element), f"bitcast {value} to {register(element)}")

    def registers(self, value: str, lanes: int, element: str) -> list[str]:
        """From a vector of up to 32 lanes: two of words, or one of halfwords."""
        width = 2 * LANES // count_for(element)
        found, one, fixed = [], register(element), f"<{width} x {element}>"
        for first in range(0, 2 * LANES, width):
            order = _order([min(first + n, lanes - 1) for n in range(width)])
            half = self.value(fixed, f"shufflevector {value}, {value}, {order}")
            text = f"call {one} @llvm.vector.insert({one} poison, {half}, i64 0)"
            found.append(self.value(one, text))
        return found

    def vector(self, registers: Sequence[str], lanes: int, element: str) -> str:
        """The first lanes of one or two registers."""
        fixed = f"<{2 * LANES // len(registers)} x {element}>"
        texts = (f"call {fixed} @llvm.vector.extract({each}, i64 0)" for each in registers)
        parts = [self.value(fixed, text) for text in texts]
        text = f"shufflevector {parts[0]}, {parts[-1]}, {_order(range(lanes))}"
        return self.value(f"<{lanes} x {element}>", text)


def _order(lanes: Sequence[int]) -> str:
    return f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
