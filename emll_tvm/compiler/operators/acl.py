"""The kernels behind our view of Arm Compute Library."""

from emll_tvm.compiler.maps import Map

MAPS: list[Map] = []
