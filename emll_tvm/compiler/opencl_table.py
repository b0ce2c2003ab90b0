"""Writes the C source of a pack's OpenCL kernels, whose types are in runtime/gpu/gpu_table.h."""

from collections.abc import Sequence
from functools import cache, partial

from emll_tvm.compiler.catalogue import GpuKernels
from emll_tvm.compiler.opencl_source import opencl_source
from emll_tvm.compiler.table import c_string
from emll_tvm.kernels.schedules import opencl as schedules
from emll_tvm.spec.gpu_plans import RESULT_TYPES, GpuPlan, kernel_name
from emll_tvm.spec.records import Choice
from emll_tvm.spec.types import c_type, size_of
from emll_tvm.spec.workloads import LAYER_TYPES

DEFAULT_PLANS = (GpuPlan(), GpuPlan(dot=True))
HELPERS = {"emll_cl_reshape": schedules.reshape, "emll_cl_sum_lines": schedules.sum_lines}

_Entry = tuple[GpuPlan, str]  # with the type of its results


def gpu_kernels(tuned: Sequence[Choice] = ()) -> GpuKernels:
    """The table keeps the order of `tuned`, each of which has a GpuPlan."""
    defaults = [(plan, dtype) for plan in DEFAULT_PLANS for dtype in RESULT_TYPES]
    sources = {name: opencl_source(name, schedule) for name, schedule in HELPERS.items()}
    for plan, dtype in (*defaults, *map(_entry_of, tuned)):
        tile = GpuPlan(plan.rows, plan.columns, dot=plan.dot)
        sources[kernel_name(plan, dtype)] = _gemm_source(tile, dtype)
    return GpuKernels(sources, _table_source(sources, defaults, tuned), tuned)


@cache
def _gemm_source(tile: GpuPlan, dtype: str) -> str:
    return opencl_source(kernel_name(tile, dtype), partial(schedules.gemm, plan=tile, dtype=dtype))


def _entry_of(choice: Choice) -> _Entry:
    assert isinstance(choice.record.plan, GpuPlan)
    return choice.record.plan, LAYER_TYPES[choice.record.workload.type].result.removeprefix("u")


def _table_source(sources: dict[str, str], defaults: list[_Entry], tuned: Sequence[Choice]) -> str:
    numbers = {name: number for number, name in enumerate(sources)}

    def plan_struct(plan: GpuPlan, dtype: str) -> str:
        return (
            f"{{{numbers[kernel_name(plan, dtype)]}, {size_of(dtype)}, {plan.dot:d}, {plan.rows},"
            f" {plan.columns}, {plan.group_rows}, {plan.group_columns}}}"
        )

    def tuned_struct(choice: Choice) -> str:
        name, m, n, k, _ = choice.record.workload
        kind = LAYER_TYPES[name]
        types = ", ".join(map(c_type, (kind.inputs, kind.weights, kind.result)))
        texts = f"{c_string(choice.record.core.gpu)}, {c_string(choice.origin)}"
        plan = plan_struct(*_entry_of(choice))
        return f"{{{m}, {n}, {k}, {types}, {kind.packed:d}, {texts}, {plan}}},"

    kernels = [f"{{{c_string(name)}, {c_string(text)}}}," for name, text in sources.items()]
    plans = [f"{plan_struct(*entry)}," for entry in defaults]
    tuned_plans = list(map(tuned_struct, tuned)) or ["{0}"]  # C has no empty arrays
    return "\n".join(
        [
            '#include "gpu/gpu_table.h"',
            *("static const emll_gpu_source gpu_sources[] = {", *kernels, "};"),
            *("static const emll_gpu_plan gpu_plans[] = {", *plans, "};"),
            *("static const emll_tuned_gpu_plan gpu_tuned[] = {", *tuned_plans, "};"),
            "static const emll_gpu_table gpu_table = ",
            f"{{{len(kernels)}, {len(plans)}, {len(tuned)}, gpu_sources, gpu_plans, gpu_tuned}};",
            "",
        ]
    )
