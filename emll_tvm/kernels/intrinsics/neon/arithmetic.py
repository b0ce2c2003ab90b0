"""The NEON instruction for each method of `compute.arithmetic.Arithmetic`."""

import tvm
import tvm_ffi
from tvm import tirx
from tvm.ir import Expr

from emll_tvm.kernels.compute.arithmetic import Arithmetic, type_of

_PREFIX = "llvm.aarch64.neon."
_REGISTER_BITS = 128


class NeonArithmetic(Arithmetic):
    """For vectorized loops only: LLVM has no scalar form of these."""

    def round_to_even(self, x: Expr) -> Expr:
        return tirx.call_llvm_pure_intrin("int32", _PREFIX + "fcvtns", x)

    round_small = round_to_even

    def round_away(self, x: Expr) -> Expr:
        return tirx.call_llvm_pure_intrin("int32", _PREFIX + "fcvtas", x)

    def doubling_high_multiply(self, x: Expr, multiplier: Expr) -> Expr:
        return _instruction("sqdmulh", x, multiplier)

    def rounding_high_multiply(self, x: Expr, multiplier: Expr) -> Expr:
        return _instruction("sqrdmulh", x, multiplier)

    def rounding_shift(self, x: Expr, exponent: Expr) -> Expr:
        return _instruction("srshl", x, exponent)

    def saturating_shift(self, x: Expr, exponent: Expr) -> Expr:
        return _instruction("sqshl", x, exponent)


def _instruction(name: str, *operands: Expr) -> Expr:
    return tirx.call_llvm_pure_intrin(type_of(operands[0]), _PREFIX + name, *operands)


def split_wide_instructions(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """LLVM cuts its own operations down to registers, but aborts on a NEON intrinsic too wide."""

    def split(call: tvm.ir.Call) -> Expr:
        if call.op.name != "tirx.call_llvm_pure_intrin":
            return call
        name = tvm.target.codegen.llvm_get_intrinsic_name(call.args[0].value)
        if ".neon." not in name:
            return call
        result, operands = tvm.DataType(type_of(call)), list(call.args[1:])
        if result.bits * result.lanes <= _REGISTER_BITS:
            return call
        # A name within the value of another name would fail, so a variable gets no second one.
        names = [
            x if isinstance(x, tirx.Var) else tirx.Var("operand", type_of(x)) for x in operands
        ]
        whole = _in_registers(name, result, names)
        for variable, value in zip(names, operands, strict=True):
            whole = whole if variable is value else tirx.Let(variable, value, whole)
        return whole

    return function.with_body(tvm_ffi.structural_map(function.body, (tvm.ir.Call, split)))


def _in_registers(name: str, result: tvm.DataType, operands: list[Expr]) -> Expr:
    if result.bits * result.lanes <= _REGISTER_BITS:
        return tirx.call_llvm_pure_intrin(str(result), name, *operands)
    lanes = result.lanes // 2
    half = str(tvm.DataType(type_of(operands[0])).with_lanes(lanes))
    low, high = (
        _in_registers(name, result.with_lanes(lanes), [take(half, x) for x in operands])
        for take in (tirx.vectorlow, tirx.vectorhigh)
    )
    return tirx.vectorcombine(str(result), low, high)
