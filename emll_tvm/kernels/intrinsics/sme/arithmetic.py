"""The SME2 instruction for methods of `compute.arithmetic.Arithmetic`. Each takes 32 lanes."""

from typing import NamedTuple

import tvm
import tvm_ffi
from tvm import tirx
from tvm.ir import Expr, register_op_attr

from emll_tvm.kernels.compute.arithmetic import Arithmetic, between, type_of
from emll_tvm.kernels.intrinsics.sme.streaming import imported, inlined
from emll_tvm.kernels.intrinsics.sme.vectors import ELEMENTS, Lines, count_for


class _Instruction(NamedTuple):
    intrinsic: str
    result: str


_PREFIX = "emll.sme."
_INSTRUCTIONS = {
    "frintn": _Instruction("frintn.x2", "float32"),
    "frinta": _Instruction("frinta.x2", "float32"),
    "fcvtzs": _Instruction("fcvtzs.x2", "int32"),
    "sqdmulh": _Instruction("sqdmulh.vgx2", "int32"),
    "srshl": _Instruction("srshl.x2", "int32"),
    "sqcvt": _Instruction("sqcvt.x2", "int16"),
    "sqadd": _Instruction("sqadd.x", "int16"),
}
for _name in _INSTRUCTIONS:
    register_op_attr(_PREFIX + _name, "TCallEffectKind", 1)  # pure
    register_op_attr(_PREFIX + _name, "TScriptPrinterName", _name)
    register_op_attr(_PREFIX + _name, "TVectorizable", True)


class StreamingArithmetic(Arithmetic):
    """For vectorized loops of 32-bit values, with up to 32 lanes."""

    def round_to_even(self, x: Expr) -> Expr:
        return _instruction("fcvtzs", _instruction("frintn", x))

    round_small = round_to_even

    def round_away(self, x: Expr) -> Expr:
        return _instruction("fcvtzs", _instruction("frinta", x))

    def doubling_high_multiply(self, x: Expr, multiplier: Expr) -> Expr:
        return _instruction("sqdmulh", x, multiplier)

    def rounding_shift(self, x: Expr, exponent: Expr) -> Expr:
        return _instruction("srshl", x, exponent)

    def to_bytes(self, x: Expr, low: Expr, high: Expr, addend: Expr) -> Expr:
        """The sum never saturates. But LLVM leaves it in 16 bits, for the store to narrow."""
        clamped = between(_instruction("sqcvt", x), low, high)
        return _instruction("sqadd", clamped, addend.astype("int16")).astype("int8")


def _instruction(name: str, *operands: Expr) -> Expr:
    return tirx.call_intrin(_INSTRUCTIONS[name].result, _PREFIX + name, *operands)


def spell_instructions(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """Once loops are vectorized, each instruction becomes a function of vectors of that length."""
    sources = {}

    def spell(call: tvm.ir.Call) -> Expr:
        if call.op.name.startswith(_PREFIX):
            operands, (name, source) = call.args, _spelled(call)
        elif (sign := _sign_of_conversion(call)) and tvm.DataType(type_of(call)).lanes > 1:
            operands, (name, source) = call.args[1:], _saturating_conversion(call, sign)
        else:
            return call
        sources[name] = source
        return tirx.call_pure_extern(type_of(call), name, *operands)

    body = tvm_ffi.structural_map(function.body, (tvm.ir.Call, spell))
    for source in sources.values():
        body = imported(source, body)
    return function.with_body(body)


def _spelled(call: tvm.ir.Call) -> tuple[str, str]:
    intrinsic, result = _INSTRUCTIONS[call.op.name.removeprefix(_PREFIX)]
    lanes, lines = tvm.DataType(type_of(call)).lanes, Lines()
    element = ELEMENTS[str(tvm.DataType(type_of(call.args[0])).with_lanes(1))]
    parameters = [f"<{lanes} x {element}> %x{n}" for n in range(len(call.args))]
    operands = [half for x in parameters for half in lines.registers(x, lanes, element)]
    found = lines.call(f"sve.{intrinsic}", operands, ELEMENTS[result], count_for(ELEMENTS[result]))
    lines.append(f"ret {lines.vector(found, lanes, ELEMENTS[result])}")
    return inlined(f"<{lanes} x {ELEMENTS[result]}>", parameters, lines)


def _sign_of_conversion(call: tvm.ir.Call) -> str:
    """s or u, if the call converts floats to integers and saturates."""
    if call.op.name != "tirx.call_llvm_pure_intrin":
        return ""
    name = tvm.target.codegen.llvm_get_intrinsic_name(call.args[0].value)
    return {"llvm.fptosi.sat": "s", "llvm.fptoui.sat": "u"}.get(name, "")


def _saturating_conversion(call: tvm.ir.Call, sign: str) -> tuple[str, str]:
    """LLVM 22 crashes on its own, for vectors in streaming mode."""
    result, source = (tvm.DataType(type_of(x)) for x in (call, call.args[1]))
    real = {32: "float", 64: "double"}[source.bits]
    floats, whole, flags = (f"<{result.lanes} x {x}>" for x in (real, f"i{result.bits}", "i1"))
    end = 1 << result.bits - (sign == "s")
    lowest, lines = -end if sign == "s" else 0, Lines()
    value = lines.value(whole, f"fpto{sign}i {floats} %x to {whole}")
    for test, bound, found in (("oge", end, end - 1), ("ole", lowest, lowest), ("uno", 0, 0)):
        holds = lines.value(flags, f"fcmp {test} {floats} %x, splat ({real} {bound}.0)")
        value = lines.value(
            whole, f"select {holds}, {whole} splat (i{result.bits} {found}), {value}"
        )
    return inlined(whole, [f"{floats} %x"], [*lines, f"ret {value}"])
