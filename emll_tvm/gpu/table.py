"""Writes the C source of a pack's OpenCL kernels, whose types are in runtime/gpu/gpu_table.h."""

from collections.abc import Iterator
from functools import partial

from emll_tvm.compiler.catalogue import GpuKernels
from emll_tvm.compiler.table import c_string
from emll_tvm.gpu import schedules
from emll_tvm.gpu.plans import RESULT_TYPES, GpuPlan, kernel_name
from emll_tvm.gpu.source import opencl_source
from emll_tvm.intrinsics.paths import size_of

DEFAULT_PLANS = (GpuPlan(), GpuPlan(dot=True))
HELPERS = {"emll_cl_reshape": schedules.reshape, "emll_cl_sum_lines": schedules.sum_lines}


def gpu_kernels() -> GpuKernels:
    gemms = {
        kernel_name(plan, dtype): partial(schedules.gemm, plan=plan, dtype=dtype)
        for plan, dtype in _entries()
    }
    sources = {name: opencl_source(name, schedule) for name, schedule in (HELPERS | gemms).items()}
    return GpuKernels(sources, _table_source(sources))


def _table_source(sources: dict[str, str]) -> str:
    numbers = {name: number for number, name in enumerate(sources)}
    kernels = [f"{{{c_string(name)}, {c_string(text)}}}," for name, text in sources.items()]
    plans = [
        f"{{{numbers[kernel_name(plan, dtype)]}, {size_of(dtype)}, {plan.dot:d}, {plan.rows},"
        f" {plan.columns}, {plan.group_rows}, {plan.group_columns}}},"
        for plan, dtype in _entries()
    ]
    return "\n".join(
        [
            '#include "gpu/gpu_table.h"',
            *("static const emll_gpu_source gpu_sources[] = {", *kernels, "};"),
            *("static const emll_gpu_plan gpu_plans[] = {", *plans, "};"),
            "static const emll_gpu_table gpu_table = ",
            f"{{{len(kernels)}, {len(plans)}, gpu_sources, gpu_plans}};",
            "",
        ]
    )


def _entries() -> Iterator[tuple[GpuPlan, str]]:
    return ((plan, dtype) for plan in DEFAULT_PLANS for dtype in RESULT_TYPES)
