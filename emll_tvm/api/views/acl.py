"""Arm Compute Library's GEMMLowp and AddMulAdd."""

from __future__ import annotations  # so that help() shows ArrayLike by its name

from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike

from emll_tvm.api import checks
from emll_tvm.api.arrays import Output, dense, rows_and_columns
from emll_tvm.api.requantize import result_types
from emll_tvm.api.views import acl_stage
from emll_tvm.api.views.acl_gemmlowp import GemmLowp
from emll_tvm.api.views.view import View
from emll_tvm.spec.headers import Struct, enum, struct
from emll_tvm.spec.types import F16, F32, S8, S32, U8, Array

Quantizations = Mapping[str, tuple[float, int]]
ACTIVATIONS = enum("emll_acl_activation", "EMLL_ACL_")
BOUNDS = {"bounded_relu": ["upper_bound"], "lu_bounded_relu": ["upper_bound", "lower_bound"]}


class Acl(View):
    OutputStage = acl_stage.OutputStage

    def gemmlowp(
        self,
        *,
        a_added_offset: int = 0,
        b_added_offset: int = 0,
        bias: ArrayLike | None = None,
        stage: acl_stage.OutputStage | None = None,
    ) -> GemmLowp:
        """Configures stage((a + a_added_offset) @ (b + b_added_offset) + bias), for you to `run`.

        The offsets are MINUS the zero points. Sums wrap in int32, and with no stage are the result.
        """
        offsets = {"a_added_offset": a_added_offset, "b_added_offset": b_added_offset}
        return GemmLowp(self, bias, stage, **offsets)

    def quantize_down(
        self,
        sums: ArrayLike,
        stage: acl_stage.OutputStage,
        *,
        bias: ArrayLike | None = None,
        out: Array | None = None,
    ) -> Array:
        """What `gemmlowp` does to its int32 sums, on its own. Columns are the last axis."""
        checks.require("stage", stage, acl_stage.OutputStage, "a pack.acl.OutputStage")
        if stage.dtype is None and out is None:
            raise TypeError("a stage on its own needs a dtype, or out")
        sums = checks.as_array("sums", sums, [S32])
        desc = struct("emll_acl_quantize_down_desc")()
        desc.rows, desc.columns = rows_and_columns(sums)
        reads = stage._describe(desc, desc.columns) | {"sums": dense(sums)}
        biases = {} if bias is None else {"bias": checks.vector("bias", bias, S32, desc.columns)}
        c = Output("out", out, sums.shape, result_types(stage.dtype), {"sums": sums, **biases})
        desc.c_type = acl_stage.ACL_TYPES[c.dense.dtype]
        return self._call("emll_acl_quantize_down", desc, {**reads, **biases}, c=c)

    def add_mul_add(
        self,
        x1: ArrayLike,
        x2: ArrayLike,
        mul: ArrayLike,
        add: ArrayLike,
        *,
        activation: str = "identity",
        upper_bound: float | None = None,
        lower_bound: float | None = None,
        quantization: Quantizations | None = None,
        return_sum: bool = False,
        out: Array | None = None,
        sum_out: Array | None = None,
    ) -> Any:
        """activation((x1 + x2) * mul + add), where mul and add run along the last axis.

        All are float32, float16, uint8 or int8. For the last two, `quantization` maps "x1", "x2",
        "mul", "add", "out" and, if that is wanted, "sum" to (scale, zero point).
        `activation` is "identity", "relu", "bounded_relu" (with upper_bound) or "lu_bounded_relu"
        (with both bounds). `out` may be x1 or x2.
        With `return_sum` or `sum_out`, it returns (x1 + x2, the result), in ACL's order.
        """
        x1 = checks.as_array("x1", x1, (F32, F16, U8, S8))
        x2 = checks.as_array("x2", x2, [x1.dtype])
        if not x1.ndim or x1.shape != x2.shape:
            raise ValueError(f"x1 is {x1.shape} and x2 {x2.shape}; both must be [..., channels]")
        desc = struct("emll_acl_add_mul_add_desc")(type=acl_stage.ACL_TYPES[x1.dtype])
        desc.rows, desc.channels = rows_and_columns(x1)
        matrices, given = {"x1": x1, "x2": x2}, {"mul": mul, "add": add}
        vectors = {key: checks.vector(key, x, x1.dtype, desc.channels) for key, x in given.items()}
        _set_activation(desc, activation, upper_bound=upper_bound, lower_bound=lower_bound)
        outputs = {"out": Output("out", out, x1.shape, [x1.dtype], vectors, in_place=matrices)}
        if return_sum or sum_out is not None:
            others = matrices | vectors | {"out": outputs["out"].array}
            outputs["sum"] = Output("sum_out", sum_out, x1.shape, [x1.dtype], others)
        if x1.dtype.kind != "f":
            _set_quantization(desc, quantization, [*matrices, *vectors, *outputs])
        elif quantization is not None:
            raise TypeError(f"quantization is given, but x1 is {x1.dtype}")
        reads = {"x1": dense(x1), "x2": dense(x2), **vectors}
        result = self._call("emll_acl_add_mul_add", desc, reads, **outputs)
        return (outputs["sum"].array, result) if "sum" in outputs else result


def _set_activation(desc: Struct, activation: str, **bounds: float | None) -> None:
    activation = checks.one_of("activation", activation, ACTIVATIONS)
    desc.activation, wanted = ACTIVATIONS[activation], BOUNDS.get(activation, [])
    for name, bound in bounds.items():
        if (bound is not None) != (name in wanted):
            raise TypeError(f"{activation} {'needs' if name in wanted else 'takes no'} {name}")
    for name in wanted:
        setattr(desc, name, checks.number(name, bounds[name]))


def _set_quantization(desc: Struct, given: Quantizations | None, names: list[str]) -> None:
    if not isinstance(given, Mapping) or {*given, "sum"} != {*names, "sum"}:
        raise TypeError(f"quantization must have the keys {', '.join(names)}")
    for name in names:
        label, target = f"quantization[{name!r}]", getattr(desc, f"{name}_quantization")
        scale, zero_point = checks.pair(label, given.get(name), "(scale, zero point)")
        target.scale, target.zero_point = (
            checks.number(label, scale),
            checks.whole_number(label, zero_point),
        )
