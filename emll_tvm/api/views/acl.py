"""Arm Compute Library's GEMMLowp and AddMulAdd."""

from typing import Any

from numpy.typing import ArrayLike

from emll_tvm.api.views import acl_add_mul_add, acl_stage
from emll_tvm.api.views.acl_gemmlowp import GemmLowp
from emll_tvm.api.views.view import View
from emll_tvm.spec.types import Array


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
        return GemmLowp(self, a_added_offset, b_added_offset, bias, stage)

    def quantize_down(
        self,
        sums: ArrayLike,
        stage: acl_stage.OutputStage,
        *,
        bias: ArrayLike | None = None,
        out: Array | None = None,
    ) -> Array:
        """What `gemmlowp` does to its int32 sums, on its own. Columns are the last axis."""
        return acl_stage.quantize_down(self._session, sums, stage, bias, out)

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
        quantization: acl_add_mul_add.Quantizations | None = None,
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
        inputs = acl_add_mul_add.read_inputs(x1, x2, mul, add)
        desc = acl_add_mul_add.with_activation(
            activation, upper_bound=upper_bound, lower_bound=lower_bound
        )
        outputs = {"out": out} | ({"sum": sum_out} if return_sum or sum_out is not None else {})
        result, *total = acl_add_mul_add.run(self._session, desc, inputs, outputs, quantization)
        return (*total, result) if total else result
