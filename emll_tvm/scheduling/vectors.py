"""Schedules that element-wise stages share."""

from tvm import s_tir, te

from emll_tvm.compute.arithmetic import Arithmetic
from emll_tvm.intrinsics.neon_arithmetic import NeonArithmetic
from emll_tvm.intrinsics.paths import size_of


def arithmetic_for(architecture: str) -> Arithmetic:
    return NeonArithmetic() if architecture == "arm64" else Arithmetic()


def stages_of(result: te.Tensor) -> list[te.Tensor]:
    """`result` and the element-wise stages that lead to it, first to last."""
    earlier = [
        stage
        for source in result.op.input_tensors
        if isinstance(source.op, te.ComputeOp) and not source.op.reduce_axis
        for stage in stages_of(source)
    ]
    return [*earlier, result]


def register_lanes(stage: te.Tensor, vector_bytes: int) -> int:
    """How many elements a stage takes at a time: a register of its narrowest integers, so that
    narrowing fills whole registers, or else of its widest values."""
    if "float" not in str(stage.dtype):
        return vector_bytes // size_of(str(stage.dtype))
    return vector_bytes // size_of(str(stage.op.input_tensors[0].dtype))


def vectorize_last_axis(schedule: s_tir.Schedule, block: object, lanes: int) -> None:
    """Straight-line vector code, so that LLVM keeps what the stages pass on in registers."""
    columns = schedule.get_loops(block)[-1]
    vectors, lane = schedule.split(columns, [None, min(lanes, int(schedule.get(columns).extent))])
    schedule.unroll(vectors)
    schedule.vectorize(lane)
