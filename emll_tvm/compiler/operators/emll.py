"""The kernels behind our view of EMLL."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from emll_tvm.spec.maps import Map
from emll_tvm.spec.types import size_of


def _map(name: str, key: str, operator: str, definition: str, x: str, **more: Any) -> Map:
    """From x to a result of the key's type."""
    return Map(f"layers_{name}", key, operator, f"emll.{definition}", (key,), {"x": x}, **more)


def _narrowing(dtype: str) -> Iterator[Map]:
    kind = "asymmetric" if dtype.startswith("u") else "symmetric"
    common = {"options": {"dtype": dtype}, "prefetch": 256, "lanes": 64}
    names = ("factor", "offset") if kind == "asymmetric" else ("factor",)
    more = common | {"constants": dict.fromkeys(names, "float32")}
    yield _map("quantize", dtype, "quantize", f"quantize_{kind}", "float32", **more)
    for bits in (32, 16) if dtype.endswith("8") else (32,):
        constants = dict.fromkeys(("shift", "multiplier", "zero_point"), f"int{bits}")
        more = common | {"constants": constants, "lanes": 64 // size_of(dtype)}
        yield _map(f"requantize_{bits}", dtype, "requantize", "requantize", f"int{bits}", **more)


def _bias(dtype: str, scalar: str) -> Iterator[Map]:
    constants = dict.fromkeys(("constant", "row_scale", "column_scale"), scalar)
    common = {"per_row": {"per_row": dtype}, "constants": constants, "lanes": 16}
    rows = _map("row_bias", dtype, "bias", "bias", dtype, **common)
    both = replace(rows, name="layers_bias", inputs={"x": dtype, "per_column": dtype})
    yield replace(both, row_invariant=("per_column",), fuses=dtype != "int32")
    yield rows


_DEQUANTIZE = _map("dequantize", "float32", "dequantize", "dequantize", "int32", lanes=64)
_SQUARES = _map("sum_squares", "int16", "sum", "value_and_square", "int16", lanes=16)
MAPS = [
    *(kernel for dtype in ("uint8", "uint16", "int8", "int16") for kernel in _narrowing(dtype)),
    *(*_bias("int32", "int32"), *_bias("float32", "float32"), *_bias("float16", "float32")),
    replace(_DEQUANTIZE, constants={"scale": "float32"}, prefetch=1024),
    replace(_SQUARES, outputs=("uint32", "int64"), combine="emll.add_pairs"),
]
