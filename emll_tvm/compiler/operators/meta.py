"""The kernels behind our view of TensorFlow's meta kernels."""

from emll_tvm.compiler.maps import Map

MAPS: list[Map] = []
