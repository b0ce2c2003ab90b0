"""Checks that a node's shape makes sense, and that a view stays within what it views.

Kernels check nothing, so this holds whatever a file's attributes made of a converter.
"""

from emll_tvm.graph.importer.registry import Site
from emll_tvm.graph.ir import views
from emll_tvm.graph.ir.nodes import Node, Restride
from emll_tvm.spec.sizes import lowest, smaller

MOST_ELEMENTS = 1 << 48  # so that no offset overflows


def require_sound(at: Site, node: Node) -> None:
    for extent in node.shape:
        if lowest(extent) < 0:
            at.require_positive(extent + 1, "a tensor would have a negative extent")
    if lowest(node.size) > MOST_ELEMENTS:
        raise ValueError(f"a tensor of the shape {views.shown(node.shape)} is too large")
    if isinstance(node.op, Restride) and node.size != 0:
        source = node.inputs[0].shape
        for margin in views.margins(source, node.shape, node.op.walks, node.op.starts):
            if lowest(margin) < 0:
                # A view without elements reads nothing, wherever it starts.
                shortfall = smaller(margin, 0) * smaller(node.size, 1)
                at.require_positive(shortfall + 1, "it would read outside a tensor")
