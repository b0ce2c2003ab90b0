"""Random calls of TFLite's GEMM."""

import numpy as np

from emll_tvm.api.views.tflite import Tflite
from emll_tvm.api.views.tflite_matrix import Matrix
from emll_tvm.reference import tflite as reference
from support.products import assert_matches, random_values

BYTES = ("int8", "uint8")


def random_call(rng, types, shape, *, orders="CF", rounding="single", per_row=True, policy="never"):
    """The two operands and the options, for the types of lhs, rhs and dst."""
    (lhs_type, rhs_type, dst_type), (rows, depth, cols) = types, shape

    def zero_point(dtype):
        return int(random_values(rng, dtype)) if rhs_type in BYTES else 0

    def matrix(dtype, order, *extents):
        data = np.asarray(random_values(rng, dtype, *extents), order=order)
        return Matrix(data, zero_point(dtype), policy)

    lhs, rhs = matrix(lhs_type, orders[0], rows, depth), matrix(rhs_type, orders[1], depth, cols)
    sum_type = "float32" if lhs_type == "float32" else "int32"
    options = {"dtype": dst_type, "bias": random_values(rng, sum_type, rows)}
    if dst_type == sum_type:
        return lhs, rhs, options
    options["bias"] >>= 6
    typical = np.iinfo(dst_type).max / (128 * np.iinfo(rhs_type).max * np.sqrt(depth + 1))
    factor = typical * 2 ** rng.uniform(-4, 1, rows if per_row else None)
    options |= {"rounding": rounding, "dst_zero_point": zero_point(dst_type)}
    return lhs, rhs, options | factor_options(factor, rounding)


def factor_options(factor, rounding):
    if rounding == "float":
        return {"scale": np.asarray(factor, np.float32)}
    multiplier, exponent = Tflite.quantize_multiplier(factor)
    return {"multiplier_fixedpoint": multiplier, "multiplier_exponent": exponent}


def verify(pack, lhs, rhs, options, out=None):
    found = pack.tflite.gemm(lhs, rhs, out=out, **options)
    assert found.dtype == options["dtype"]
    assert_matches(found, reference.gemm(lhs, rhs, **options), (lhs, rhs, options))
    return found
