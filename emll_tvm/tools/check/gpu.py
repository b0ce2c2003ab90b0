"""Runs the cases on a pack's OpenCL kernels."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from emll_tvm.api.pack import Pack, load
from emll_tvm.api.session import Session
from emll_tvm.compiler.gpu_stand_in import build_stand_in
from emll_tvm.drafts import DraftFolder
from emll_tvm.places.names import is_emulated, open_agent
from emll_tvm.spec.gpu_plans import RESULT_TYPES, GpuPlan, kernel_name
from emll_tvm.spec.manifest import Manifest
from emll_tvm.spec.records import listed_choices
from emll_tvm.spec.structs import GPUS
from emll_tvm.tools.check.check import Outcome
from emll_tvm.tools.check.gpu_cases import gpu_cases
from emll_tvm.tools.check.tuned_cases import tuned_cases

DOT_EXTENSION = "cl_arm_integer_dot_product_int8"
WEIGHT_TYPES = {"gemm_s8": "int8", "gemm_u8": "uint8"}


@contextmanager
def gpu_loader(manifest: Manifest, place: str) -> Iterator[Callable[..., Pack]]:
    """Gives a function that loads the pack on the GPU, and takes `disable` as `load` does.

    An emulator has no GPU, so this computer's OpenCL device stands in for one.
    """
    if not is_emulated(place):
        yield partial(load, manifest.folder, on=place, gpu="opencl")
        return
    with DraftFolder() as folder:
        stand_in = build_stand_in(manifest, folder)

        def load_stand_in(disable: Sequence[str] = ()) -> Pack:
            agent = open_agent(stand_in, "local", gpu=True)
            return Pack(Session(agent, disable=disable, threads=1, gpu=GPUS["opencl"]))

        yield load_stand_in


def check_gpu(manifest: Manifest, load_gpu: Callable[..., Pack]) -> Iterator[Outcome]:
    """Every product also runs the kernels that reshape and sum its operands."""
    weight_types = [dtype for name, dtype in WEIGHT_TYPES.items() if name in manifest.operators]
    for dot in (False, True):
        with load_gpu(disable=() if dot else ["dotprod"]) as pack:
            for result in RESULT_TYPES:
                subject = kernel_name(GpuPlan(dot=dot), result)
                if dot and "dotprod" not in pack.features:
                    yield Outcome(subject, missing_features=(DOT_EXTENSION,))
                    continue
                cases = gpu_cases(weight_types, result)
                yield Outcome.of(subject, (case.mismatch(pack) for case in cases))
    with load_gpu() as pack:
        yield from _check_tuned_plans(manifest, pack)


def _check_tuned_plans(manifest: Manifest, pack: Pack) -> Iterator[Outcome]:
    """A tuned plan runs only on the device that it was tuned on."""
    for record in (record for record, _ in listed_choices(manifest) if record.core.gpu):
        assert isinstance(record.plan, GpuPlan)
        subject = f"{record.workload}, tuned for {record.core.gpu}"
        if record.core.gpu != pack.gpu:
            yield Outcome(subject, missing_features=("that device",))
        elif record.plan.dot and "dotprod" not in pack.features:
            yield Outcome(subject, missing_features=(DOT_EXTENSION,))
        else:
            cases = tuned_cases(record.workload)
            yield Outcome.of(subject, (case.mismatch(pack) for case in cases))
