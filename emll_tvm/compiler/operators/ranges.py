"""Scans for the range of a tensor."""

from functools import partial

from emll_tvm.spec.maps import Map

_scan = partial(Map, prefetch=256, combine="ranges.widen")
MAPS = [
    _scan(name, dtype, user, f"ranges.{values}", (dtype, dtype), {"x": dtype})
    for name, values, dtype, user in (
        ("range", "every_value", "float32", "quantize"),
        ("finite_range", "finite_values", "float32", "quantize"),
        ("range", "every_value", "int32", "requantize"),
        ("range", "every_value", "int16", "requantize"),
    )
]
