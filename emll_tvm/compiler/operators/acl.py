"""The kernels behind our view of Arm Compute Library."""

from emll_tvm.spec.maps import Map

INPUTS = ("x1", "x2", "mul", "add")
# After the bounds, in the order in which views/acl_add_mul_add.c sets them.
QUANTIZATION = {
    f"{tensor}_{name}": dtype
    for tensor in ("out", "sum", *INPUTS)
    for name, dtype in (("factor", "float32"), ("zero_point", "int16"))
}

MAPS = [
    Map(
        "add_mul_add_and_sum" if keep_sum else "add_mul_add",
        dtype,
        "add_mul_add",
        f"acl.{definition}",
        (dtype, dtype) if keep_sum else (dtype,),
        dict.fromkeys(INPUTS, dtype),
        constants={"low": dtype, "high": dtype} | (QUANTIZATION if "int" in dtype else {}),
        options={"keep_sum": keep_sum},
        lanes=lanes,
        features=features,
        fuses=True,
    )
    for dtype, definition, lanes, features in (
        ("float32", "add_mul_add", 16, ()),
        ("float16", "add_mul_add", 32, ("fp16",)),  # the first that the CPU can run is used
        ("float16", "add_mul_add_through_float32", 16, ()),
        ("uint8", "quantized_add_mul_add", 16, ()),
        ("int8", "quantized_add_mul_add", 16, ()),
    )
    for keep_sum in (False, True)
]
