"""From an entry of the catalogue to machine code."""

from importlib import import_module

import tvm
from tvm import s_tir, tirx
from tvm.target import Target

from emll_tvm.compiler.catalogue import Kernel
from emll_tvm.compiler.targets import target_for
from emll_tvm.intrinsics.neon_arithmetic import split_wide_instructions
from emll_tvm.scheduling.function import CFunction
from emll_tvm.scheduling.prefetch import insert_prefetches


def define(kernel: Kernel, architecture: str) -> CFunction:
    module, schedule = kernel.schedule.split(".")
    function = CFunction(kernel.name, architecture, kernel.features)
    getattr(import_module(f"emll_tvm.scheduling.{module}"), schedule)(function, **kernel.arguments)
    return function


def _passes() -> tvm.transform.Pass:
    """TVM's pipeline for a CPU, less what ties a kernel to its runtime or to 32-bit offsets."""
    return tvm.transform.Sequential(
        [
            s_tir.transform.LowerInitBlock(),
            s_tir.transform.PlanAndUpdateBufferAllocationLocation(),
            s_tir.transform.ConvertBlocksToOpaque(),
            s_tir.transform.CompactBufferAllocation(),
            s_tir.transform.LowerMatchBuffer(),
            s_tir.transform.StmtSimplify(),
            s_tir.transform.LowerOpaqueBlock(),
            tirx.transform.FlattenBuffer(),
            tirx.transform.VectorizeLoop(),
            tirx.transform.UnrollLoop(),
            tirx.transform.StmtSimplify(),
            tirx.transform.RemoveNoOp(),
            tirx.transform.prim_func_pass(lambda f, *_: split_wide_instructions(f), 0, "SplitWide"),
            tirx.transform.prim_func_pass(lambda f, *_: insert_prefetches(f), 0, "Prefetch"),
            tirx.transform.LowerIntrin(),
        ]
    )


def machine_code(function: CFunction, kernel: Kernel, os: str = "linux") -> tvm.runtime.Module:
    """A loop that only copies or zeroes becomes a call of libc, which then fails to link."""
    system = target_for(function.architecture, os)
    options = {"mattr": system.llvm_features(kernel.features), "mfloat-abi": system.float_abi}
    target = Target({"kind": "llvm", "mtriple": system.llvm_triple, **options})
    target = target.with_host(target)
    module = tirx.transform.BindTarget(target)(tvm.IRModule.from_expr(function.prim_func()))
    with target:
        return tvm.target.codegen.build_module(_passes()(module), target)
