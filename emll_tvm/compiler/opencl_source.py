"""From a scheduled definition to OpenCL C."""

from collections.abc import Callable

import tvm
import tvm_ffi
from tvm import tirx
from tvm.ir import Expr
from tvm.target import Target

from emll_tvm.compiler.lowering import passes
from emll_tvm.kernels.compute.arithmetic import type_of
from emll_tvm.kernels.schedules.function import CFunction
from emll_tvm.kernels.schedules.opencl import WORK_DIMENSION

# A fused multiply-add would round some results otherwise than the CPU does.
_PREAMBLE = "#pragma OPENCL FP_CONTRACT OFF\n"
# Of Khronos's extension, only the packed form is mandatory.
_DOT_PREAMBLE = """\
#ifndef EMLL_KHR_DOT
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#elif defined(__opencl_c_integer_dot_product_input_4x8bit)
#define arm_dot dot
#else
#define arm_dot(a, b) dot_4x8packed_ss_int(as_uint(a), as_uint(b))
#endif
"""
_NAMES = {"int8": "char", "int32": "int", "uint32": "uint", "float32": "float"}


def opencl_source(name: str, schedule: Callable[[CFunction], None]) -> str:
    function = CFunction(name, "opencl", ())
    schedule(function)
    target = Target("opencl")
    # calling_conv 2 is a kernel, whose parameters stay as they were declared.
    kernel = function.prim_func().with_attr({"calling_conv": 2, "target": target})
    with target:
        lowered = passes(_in_opencl_terms)(tvm.IRModule.from_expr(kernel))
        source: str = tvm.target.codegen.build_module(lowered, target).inspect_source()
    return _PREAMBLE + (_DOT_PREAMBLE if "arm_dot" in source else "") + source


def _in_opencl_terms(function: tirx.PrimFunc) -> tirx.PrimFunc:
    def translate(call: tvm.ir.Call) -> Expr:
        if call.op.name == "tirx.call_llvm_pure_intrin":  # `rounded`, whose work the preamble does
            return call.args[1]
        if call.op.name != "tirx.reinterpret":
            return call
        dtype, _, lanes = type_of(call).partition("x")  # TVM would cast a pointer
        return tirx.call_pure_extern(type_of(call), f"as_{_NAMES[dtype]}{lanes}", call.args[0])

    def launch(loop: tirx.For) -> tirx.Stmt:
        if WORK_DIMENSION not in loop.annotations:
            return loop
        dimension = int(loop.annotations[WORK_DIMENSION])
        item = tirx.call_pure_extern("int64", "get_global_id", dimension)
        work = tirx.IfThenElse(loop.loop_var < loop.extent, loop.body, None)
        return tirx.SeqStmt([tirx.Bind(loop.loop_var, item), work])

    body = tvm_ffi.structural_map(function.body, (tvm.ir.Call, translate))
    return function.with_body(tvm_ffi.structural_map(body, (tirx.For, launch)))
