"""Checks that a node's shape and types make sense, and that a view stays within what it views.

Kernels check nothing, so this holds whatever a file's attributes made of a converter.
"""

from emll_tvm.graph.importer.registry import Site
from emll_tvm.graph.ir import views
from emll_tvm.graph.ir.nodes import Node, Reduce, Restride
from emll_tvm.spec.sizes import lowest, smaller

MOST_ELEMENTS = 1 << 48  # so that no offset overflows
_OF_BITS = ("and", "or", "xor", "not", "shift_left", "shift_right")
_OF_NUMBERS = ("add", "subtract", "multiply", "divide", "remainder", "negative", "absolute")


def _is_arithmetic(node: Node) -> bool:
    if isinstance(node.op, Reduce):
        return node.op.kind in ("sum", "product")
    return node.applies(*_OF_NUMBERS, "shift_left", "shift_right")


def require_sound(at: Site, node: Node) -> None:
    if node.is_float and node.applies(*_OF_BITS):
        raise ValueError(f"it takes integers or bools, and not {node.dtype}")
    if node.dtype == "bool" and _is_arithmetic(node):
        raise ValueError("it takes numbers, and not bools")
    for extent in node.shape:
        if lowest(extent) < 0:
            at.require_positive(extent + 1, "a tensor would have a negative extent")
    if lowest(node.size) > MOST_ELEMENTS:
        raise ValueError(f"a tensor of the shape {views.shown(node.shape)} is too large")
    # A view that assumes its input's shape already has a condition, with a better message.
    if isinstance(node.op, Restride) and node.size != 0 and not node.assumes:
        source = node.inputs[0].shape
        for margin in views.margins(source, node.shape, node.op.walks, node.op.starts):
            if lowest(margin) < 0:
                # A view without elements reads nothing, wherever it starts.
                shortfall = smaller(margin, 0) * smaller(node.size, 1)
                at.require_positive(shortfall + 1, "it would read outside a tensor")
