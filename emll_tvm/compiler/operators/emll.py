"""The kernels behind our view of EMLL."""

from emll_tvm.compiler.maps import Map

MAPS: list[Map] = []
