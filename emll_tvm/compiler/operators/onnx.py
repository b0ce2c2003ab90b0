"""The kernels behind our view of ONNX."""

from collections.abc import Iterator
from functools import partial

from emll_tvm.spec.maps import Map

QUANTIZED_TYPES = ("int8", "uint8", "int16", "uint16")


def _family(operator: str, dtype: str) -> Iterator[Map]:
    """Scales belong to rows or to columns. Rows without a zero point share a single 0."""
    quantizes = operator == "quantize"
    source, result = ("float32", dtype) if quantizes else (dtype, "float32")
    scale = {"scale": "float32"}
    both = scale if dtype == "int32" else scale | {"zero_point": dtype}
    forms = {"rows": ({}, both), "symmetric_columns": (scale, {})}
    if dtype != "int32":
        forms["columns"] = (both, {})
    kernel = partial(Map, options={"dtype": dtype} if quantizes else {})
    for form, (per_column, per_row) in forms.items():
        name, inputs = f"onnx_{operator}_{form}", {"x": source} | per_column
        yield kernel(name, dtype, operator, f"onnx.{operator}", (result,), inputs, per_row)


MAPS = [
    *(kernel for dtype in QUANTIZED_TYPES for kernel in _family("quantize", dtype)),
    *(kernel for dtype in (*QUANTIZED_TYPES, "int32") for kernel in _family("dequantize", dtype)),
]
