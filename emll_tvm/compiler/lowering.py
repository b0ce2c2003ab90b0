"""From an entry of the catalogue to machine code."""

from collections.abc import Callable
from importlib import import_module

import tvm
from tvm import s_tir, tirx
from tvm.target import Target

from emll_tvm.compiler.kernels import Kernel
from emll_tvm.compiler.targets import target_for
from emll_tvm.kernels.intrinsics.neon.arithmetic import split_wide_instructions
from emll_tvm.kernels.intrinsics.sme.arithmetic import spell_instructions
from emll_tvm.kernels.intrinsics.sme.streaming import for_streaming_mode, with_entry
from emll_tvm.kernels.schedules.function import CFunction
from emll_tvm.kernels.schedules.prefetch import insert_prefetches


def define(kernel: Kernel, architecture: str) -> CFunction:
    module, schedule = kernel.schedule.split(".")
    function = CFunction(kernel.name, architecture, kernel.features)
    fill = getattr(import_module(f"emll_tvm.kernels.schedules.{module}"), schedule)
    fill(function, **kernel.arguments)
    return function


def passes(*rewrites: Callable[[tirx.PrimFunc], tirx.PrimFunc]) -> tvm.transform.Pass:
    """TVM's pipeline, less what ties a kernel to its runtime or to 32-bit offsets.

    `rewrites` run once buffers are flat and loops are vectorized.
    """

    def as_pass(rewrite: Callable[[tirx.PrimFunc], tirx.PrimFunc]) -> tvm.transform.Pass:
        return tirx.transform.prim_func_pass(lambda f, *_: rewrite(f), 0, rewrite.__name__)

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
            *map(as_pass, rewrites),
            tirx.transform.LowerIntrin(),
        ]
    )


def machine_code(function: CFunction, kernel: Kernel, os: str = "linux") -> tvm.runtime.Module:
    """A loop that only copies or zeroes becomes a call of libc, which then fails to link."""
    system = target_for(function.architecture, os)
    options = {"mattr": system.llvm_features(kernel.features), "mfloat-abi": system.float_abi}
    rewrites = [split_wide_instructions, insert_prefetches]
    if function.is_streaming:
        rewrites = [spell_instructions, for_streaming_mode]
    target = Target(
        {"kind": "llvm", "mtriple": system.llvm_triple, "opt-level": kernel.effort, **options}
    )
    target = target.with_host(target)
    module = tirx.transform.BindTarget(target)(tvm.IRModule.from_expr(function.prim_func()))
    with target:
        lowered = passes(*rewrites)(module)
        built = tvm.target.codegen.build_module(lowered, target)
    return with_entry(built, function.name) if function.is_streaming else built
