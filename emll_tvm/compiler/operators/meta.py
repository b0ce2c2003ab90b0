"""The kernels behind our view of TensorFlow's meta kernels."""

from emll_tvm.spec.maps import Map


def _transform(name: str, operator: str, output: str, constants: str, **inputs: str) -> Map:
    types = dict.fromkeys(constants.split(), "uint8" if name == "clamp" else "float32")
    return Map(f"meta_{name}", "uint8", operator, f"meta.{name}", (output,), inputs, {}, types)


_BIAS_CONSTANTS = "low step bias_low bias_step output_low inverse_step"
MAPS = [
    _transform("quantize", "quantize", "uint8", "low inverse_step", x="float32"),
    _transform("dequantize", "dequantize", "float32", "low step", x="uint8"),
    _transform("requantize", "requantize", "uint8", "low_gap step inverse_step", x="int32"),
    _transform("bias_add", "bias", "int32", _BIAS_CONSTANTS, x="uint8", bias="uint8"),
    _transform("clamp", "clamp", "uint8", "low high", x="uint8"),
]
