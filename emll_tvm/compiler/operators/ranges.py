"""Scans for the range of a tensor."""

from emll_tvm.spec.maps import Map

MAPS = [
    Map(
        name,
        dtype,
        (user,),
        f"ranges.{values}",
        (dtype, dtype),
        {"x": dtype},
        prefetch=256,
        combine="ranges.widen",
    )
    for name, values, dtype, user in (
        ("range", "every_value", "float32", "quantize"),
        ("finite_range", "finite_values", "float32", "quantize"),
        ("range", "every_value", "int32", "requantize"),
        ("range", "every_value", "int16", "requantize"),
    )
]
