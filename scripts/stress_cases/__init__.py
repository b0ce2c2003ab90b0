"""The case that a seed stands for. Each module draws the calls of one interface."""

import numpy as np

from emll_tvm import Pack
from emll_tvm.reference.gemm import Expected
from emll_tvm.tools.check.case import Case
from stress_cases import acl, emll, gemm, meta, onnx, tflite
from stress_cases.draw import Draw

# An operator comes up as often as it is listed.
OPERATORS = [
    *[gemm.gemm] * 14,
    *[gemm.linear, tflite.gemm, acl.gemmlowp, acl.add_mul_add] * 2,
    *(gemm.requantize, acl.quantize_down),
    *(emll.gemm, emll.fc, emll.bias, emll.sums, emll.quantize, emll.requantize, emll.dequantize),
    *(meta.gemm, meta.quantize, meta.dequantize, meta.requantize, meta.bias_add, meta.clamp),
    *(onnx.quantize_linear, onnx.dequantize_linear, onnx.dynamic_quantize_linear),
]
LARGE_SHARE = 0.005  # of the cases that have threads: large enough to use them


def mismatch(seed: int, pack: Pack, large_share: float = LARGE_SHARE) -> str | None:
    draw = Draw(seed, pack, large_share)
    operator = draw.choice(OPERATORS)
    label = f"{operator.__module__.rpartition('.')[2]}.{operator.__name__}"
    try:
        found, expected = operator(draw, pack)
        if isinstance(expected, Expected):
            if np.shape(found) == np.shape(expected.values):
                found = np.where(expected.mismatches(found), found, expected.values)
            expected = expected.values
        return Case("", label, lambda _: found, expected).mismatch(pack)
    except Exception as error:
        error.add_note(f"in {label}")
        raise
