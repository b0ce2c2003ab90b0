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
from emll_tvm.spec.workloads import LAYER_TYPES, Workload
from emll_tvm.tools.check.case import random_array
from emll_tvm.tools.layers import describe_layer

# Those of requantized kinds. int8 weights are symmetric, and int16 takes no zero point.
_INPUT_ZERO_POINTS = {"int8": 3, "uint8": 131, "int16": 0}
_MIDDLES = {"int8": 0, "uint8": 128, "int16": 0}


class Job:
    """As in scripts/peers/job.h: packed kinds add a bias, and q kinds requantize."""

    def __init__(self, workload: Workload) -> None:
        self.workload, self.kind = workload, LAYER_TYPES[workload.type]
        kind, (_, m, n, k, _) = self.kind, workload
        rng = np.random.default_rng(0)
        self.a = random_array(rng, kind.inputs, m, k)
        self.w = random_array(rng, kind.inputs if kind.dynamic else kind.weights, n, k)
        bias_type = "int32" if kind.sums == "int32" else kind.result
        self.bias = random_array(rng, bias_type, n) if kind.packed else None
        self._a_zero_point = self._w_zero_point = 0
        self._requantize = None
        if kind.requantizes:
            self._a_zero_point = _INPUT_ZERO_POINTS[kind.inputs]
            self._w_zero_point = _MIDDLES[kind.weights]
            # Spreads the results over their type, and saturates a few.
            widening = 256.0 ** (np.dtype(kind.result).itemsize - self.a.itemsize)
            scale = min(0.01 / math.sqrt(k) * widening, 0.25)
            self._requantize = Requantize(
                scale, zero_point=_MIDDLES[kind.result], dtype=kind.result
            )

    def descriptor(self, packed_weights: int, output: Array | None) -> Descriptor:
        """For emll_gemm; without `output` it names no operand, which is enough for a plan."""
        _, m, n, k, threads = self.workload
        layer = describe_layer(self.kind, m, n, k)
        layer.packed_b = packed_weights
        layer.a_layout.zero_point = self._a_zero_point
        layer.b_layout.zero_point = self._w_zero_point
        if self._requantize:
            self._requantize._describe(layer, n)
        reads: dict[str, Array | Descriptor] = {"execution": Descriptor(Execution(threads=threads))}
        if self.bias is not None and not self.kind.dynamic:
            reads["bias"] = self.bias
        if output is None:
            return Descriptor(layer, reads)
        reads |= {"a": self.a} if packed_weights else {"a": self.a, "b": self.w}
        return Descriptor(layer, reads, {"c": output})

    def is_right(self, output: Array) -> bool:
        """Exactly for integers, and within the stated bound for floats."""
        if output.shape != self._expected.values.shape or output.dtype.name != self.kind.result:
            return False
        return not self._expected.mismatches(output).any()

    @cached_property
    def _expected(self) -> Expected:
        if self.kind.dynamic:
            return dynamic.linear(self.a, self.w, self.bias, weights=self.kind.weights)
        return gemm(
            self.a,
            self.w.T,
            bias=self.bias,
            a_zero_point=self._a_zero_point,
            b_zero_point=self._w_zero_point,
            requantize=self._requantize,
            dtype=self.kind.result,
            sums=self.kind.sums,
        )
