"""The kernels behind our view of ONNX."""

from emll_tvm.compiler.maps import Map

MAPS: list[Map] = []
