"""`pack.tflite`."""

from typing import Any

from emll_tvm import Pack
from emll_tvm.api.views.tflite_matrix import CACHE_POLICIES, Matrix
from emll_tvm.reference import tflite as reference
from stress_cases.draw import BYTES, Draw, Results, reach_of

OPERANDS = [("float32", "float32"), ("int8", "int16"), *((a, b) for a in BYTES for b in BYTES)]


def gemm(draw: Draw, pack: Pack) -> Results:
    lhs_type, rhs_type = draw.choice(OPERANDS)
    columns, rows, depth = draw.product_shape(lhs_type)
    floats, narrow = lhs_type == "float32", rhs_type in BYTES
    lhs = Matrix(
        draw.matrix(lhs_type, rows, depth),
        draw.within(lhs_type) if narrow and draw.chance() else 0,
        draw.choice(list(CACHE_POLICIES)),
    )
    rhs = Matrix(draw.matrix(rhs_type, depth, columns), draw.within(rhs_type) if narrow else 0)
    dtype = "float32" if floats else draw.choice([*BYTES, "int16", "int32"])
    options: dict[str, Any] = {"dtype": dtype, "clamp": draw.clamp(dtype)}
    if draw.chance():
        options["bias"] = draw.values(dtype, rows) if floats else draw.values("int32", rows) >> 12
    if dtype not in ("float32", "int32") and rows:
        scale = draw.scales(dtype, reach_of(rhs.data, depth), rows)
        options["dst_zero_point"] = draw.within(dtype) if narrow else 0
        options["rounding"] = draw.choice(["single", "double", "float"])
        if options["rounding"] == "float":
            options["scale"] = scale if isinstance(scale, float) else scale.astype("float32")
        else:
            multiplier, exponent = pack.tflite.quantize_multiplier(scale)
            options |= {"multiplier_fixedpoint": multiplier, "multiplier_exponent": exponent}
    elif not floats:
        options["dtype"] = dtype = "int32"
    expected = reference.gemm(lhs, rhs, **options)
    if lhs.cache_policy != "never" and not draw.large and draw.chance():
        pack.tflite.gemm(lhs, rhs, **options)  # so that the next call finds it cached
    out = draw.matrix(dtype, rows, columns) if draw.chance() else None
    return pack.tflite.gemm(lhs, rhs, out=out, **options), expected
