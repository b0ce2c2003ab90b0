"""Folds constants into products, and finds cheaper spellings of what exporters write."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from emll_tvm.graph.ir import ops, views
from emll_tvm.graph.ir.evaluation import value_of
from emll_tvm.graph.ir.nodes import Contract, Graph, Known, Node, Reduce, in_order
from emll_tvm.graph.ir.quantized import compact
from emll_tvm.graph.passes.rewriting import number_in, rewrite

# A last bit that changes before one of these can change its result altogether.
_ABRUPT = ("cast", "floor", "ceil", "nearest", "less", "at_most", "equal", "remainder", "quantize")


def simplify(graph: Graph) -> Graph:
    graph = rewrite(
        graph, lambda node, *_: _gelu(node) or _one_rescale(node) or _with_short_address(node)
    )
    exact = _before_abrupt(graph)
    graph = rewrite(graph, lambda node, old, _: None if old in exact else _without_division(node))
    return rewrite(graph, lambda node, _, uses: _neutral(node) or _into_product(node, uses))


def _with_short_address(node: Node) -> Node | None:
    """A copy ends a long chain of views, whose addresses would grow with each reshape."""
    if not node.is_view:
        return None
    count, source = 0, node.inputs[0]
    while source.is_view:
        count, source = count + views.regroups(source), source.inputs[0]
    if count + views.regroups(node) <= views.MOST_REGROUPINGS:
        return None
    return replace(node, inputs=(views.copied(node.inputs[0]),))


def _before_abrupt(graph: Graph) -> set[Node]:
    """The nodes that lead to such an operation. A sum on the way would blur them anyway."""
    found = set[Node]()
    for node in reversed(in_order(graph.roots, lambda x: not x.is_constant)):
        abrupt = node.applies(*_ABRUPT) and not (node.applies("cast") and node.is_float)
        if abrupt or (node in found and not isinstance(node.op, Contract | Reduce)):
            found.update(node.inputs)
    return found


def _without_division(node: Node) -> Node | None:
    """Dividing takes ten times as long as multiplying."""
    if not (node.applies("divide") and node.is_float and node.known == Known.WITH_DATA):
        return None
    x, y = node.inputs
    if y.is_constant:
        usual = np.abs(np.log2(np.abs(value_of(y)) + 1e-40)).max(initial=0) < 100
    else:  # such as a standard deviation
        usual = y.applies("sqrt") and y.shape != node.shape
    return ops.multiply(x, ops.divide(1, y)) if usual and number_in(x) != 1 else None


def _one_rescale(node: Node) -> Node | None:
    """Integer sums reach the next scale by one product, as in ONNX Runtime, even past a clamp."""
    if not (node.applies("divide") and node.dtype == "float32"):
        return None
    if not 0 < (number_in(node.inputs[1]) or 0) < math.inf:
        return None

    def rescaled(x: Node, depth: int = 6) -> Node | None:
        passable = depth and x.applies("add", "maximum", "minimum", "multiply")
        if not (passable and x.inputs[1].is_constant):
            return None
        inner = x.inputs[0]
        if not x.applies("multiply"):
            found = rescaled(inner, depth - 1)
        else:
            is_sums = inner.applies("cast") and inner.inputs[0].dtype == "int32"
            found = inner if is_sums and ops.follows_product(inner) else None
        return found and replace(x, inputs=(found, ops.divide(x.inputs[1], node.inputs[1])))

    return rescaled(node.inputs[0])


def _factors(x: Node, depth: int = 3) -> tuple[float, list[Node]]:
    """x as a number times some nodes."""
    if (number := number_in(x)) is not None:
        return number, []
    if depth and x.applies("multiply"):
        (a, first), (b, second) = (_factors(y, depth - 1) for y in x.inputs)
        return a * b, first + second
    if depth and x.applies("divide") and (divisor := number_in(x.inputs[1])):
        number, nodes = _factors(x.inputs[0], depth - 1)
        return number / divisor, nodes
    return 1, [x]


def _gelu(node: Node) -> Node | None:
    """x * (1 + erf(x / sqrt(2))) / 2, with its factors in any order."""
    if not (node.applies("multiply", "divide") and node.dtype == "float32"):
        return None
    number, factors = _factors(node)
    for x, total in (factors, factors[::-1]) if number == 0.5 and len(factors) == 2 else ():
        terms = total.inputs if total.applies("add") else ()
        for erf, one in (terms, terms[::-1]) if terms else ():
            if erf.applies("erf") and number_in(one) == 1:
                scale, argument = _factors(erf.inputs[0])
                if argument == [x] and math.isclose(scale, math.sqrt(0.5), rel_tol=1e-6):
                    return ops.function("gelu", x)
    return None


def _with_constant(node: Node) -> tuple[Node, Node] | None:
    """The other operand, and then the constant one, of a sum or a product."""
    if not node.applies("add", "multiply"):
        return None
    x, y = sorted(node.inputs, key=lambda each: each.is_constant)
    return (x, y) if y.is_constant and x.shape == node.shape else None


def _neutral(node: Node) -> Node | None:
    pair = _with_constant(node)
    return pair[0] if pair and number_in(pair[1]) == node.applies("multiply") else None


def _into_product(node: Node, uses: Counter[Node]) -> Node | None:
    """A bias joins a product's start, and a factor its weights. A batch normalization is both."""
    for x, y in (node.inputs, node.inputs[::-1]) if node.applies("add", "multiply") else ():
        if not isinstance(x.op, Contract) or x.op.blocks or uses[x] > 1 or x.shape != node.shape:
            continue
        a, b, start = x.inputs
        if not (columns := _along_columns(y, b)):
            continue
        y = columns
        if node.applies("add") and (y.is_constant or not x.is_float):
            return replace(x, inputs=(a, b, ops.add(start, y)))
        if x.is_float and y.is_constant and b.is_constant and not _is_narrow(b):
            spread = views.reshape(y, y.shape[:-1] + (1,) * x.op.summed + y.shape[-1:])
            if np.isfinite(value_of(y)).all():
                return replace(x, inputs=(a, ops.multiply(b, spread), ops.multiply(start, y)))
    return None


def _along_columns(y: Node, b: Node) -> Node | None:
    """y, if it varies only where the weights b do."""
    rows = [axis for axis in range(y.rank - 1) if b.shape[axis] == 1 and y.shape[axis] != 1]
    if rows and y.is_constant and views.under_views(y).size != y.size:
        y = compact(y)
    return None if any(y.shape[axis] != 1 for axis in rows) else y


def _is_narrow(weights: Node) -> bool:
    """Such weights stay float16 in the pack, unless they are scaled."""
    return weights.dtype == "float16" or views.under_views(weights).applies("cast")
