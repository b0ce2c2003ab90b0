"""A workload with operands, and the result that it must give."""

import math
from functools import cached_property

import numpy as np

from emll_tvm.api.requantize import Requantize
from emll_tvm.places.place import Descriptor
from emll_tvm.reference import dynamic
from emll_tvm.reference.gemm import Expected, gemm
from emll_tvm.spec.structs import Execution
from emll_tvm.spec.types import Array
from emll_tvm.spec.workloads import Workload
from emll_tvm.tools.check.case import random_array
from emll_tvm.tools.layers import describe_layer

# The zero points of types that requantize. int8 weights and int16 inputs have none.
_INPUT_ZERO_POINTS = {"int8": 3, "uint8": 131, "int16": 0}
_MIDDLES = {"int8": 0, "uint8": 128, "int16": 0}


class Job:
    """A packed type adds a bias, and a q type requantizes, as in scripts/peers/job.h."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        layer_type, (_, m, n, k, _) = workload.layer_type, workload
        rng = np.random.default_rng(0)
        self.a = random_array(rng, layer_type.inputs, m, k)
        self.w = random_array(rng, layer_type.given_weights, n, k)
        bias_type = "int32" if layer_type.sums == "int32" else layer_type.result
        self.bias = random_array(rng, bias_type, n) if layer_type.packed else None
        self._a_zero_point = self._w_zero_point = 0
        self._requantize = None
        if layer_type.requantizes:
            self._a_zero_point = _INPUT_ZERO_POINTS[layer_type.inputs]
            self._w_zero_point = _MIDDLES[layer_type.weights]
            # Spreads the results over their type, and saturates a few.
            widening = 256.0 ** (np.dtype(layer_type.result).itemsize - self.a.itemsize)
            scale = min(0.01 / math.sqrt(k) * widening, 0.25)
            self._requantize = Requantize(
                scale, zero_point=_MIDDLES[layer_type.result], dtype=layer_type.result
            )

    def descriptor(self, packed_weights: int, output: Array | None) -> Descriptor:
        """For emll_gemm. Without `output` it has no operands, which is enough for planning."""
        _, m, n, k, threads = self.workload
        layer = describe_layer(self.workload.layer_type, m, n, k)
        layer.packed_b = packed_weights
        layer.a_layout.zero_point = self._a_zero_point
        layer.b_layout.zero_point = self._w_zero_point
        if self._requantize:
            self._requantize._describe(layer, n)
        reads: dict[str, Array | Descriptor] = {"execution": Descriptor(Execution(threads=threads))}
        if self.bias is not None and not self.workload.layer_type.dynamic:
            reads["bias"] = self.bias
        if output is None:
            return Descriptor(layer, reads)
        reads |= {"a": self.a} if packed_weights else {"a": self.a, "b": self.w}
        return Descriptor(layer, reads, {"c": output})

    def is_right(self, output: Array) -> bool:
        """Integers must be exact, and floats within the reference's error bound."""
        expected, dtype = self._expected, self.workload.layer_type.result
        if output.shape != expected.values.shape or output.dtype.name != dtype:
            return False
        return not expected.mismatches(output).any()

    @cached_property
    def _expected(self) -> Expected:
        layer_type = self.workload.layer_type
        if layer_type.dynamic:
            return dynamic.linear(self.a, self.w, self.bias, weights=layer_type.weights)
        return gemm(
            self.a,
            self.w.T,
            bias=self.bias,
            a_zero_point=self._a_zero_point,
            b_zero_point=self._w_zero_point,
            requantize=self._requantize,
            dtype=layer_type.result,
            sums=layer_type.sums,
        )
