"""Rebuilds a graph from its inputs on, giving a rule the chance to replace each node."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from emll_tvm.graph.ir.evaluation import value_of
from emll_tvm.graph.ir.nodes import Graph, Node, attribute, count_uses, in_order

# Takes a node whose inputs have been rebuilt, the node that it was, and how often each is used.
# It gives a node of the same value, or None.
Rule: TypeAlias = Callable[[Node, Node, Counter[Node]], Node | None]


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """Equal nodes also become one."""
    old_uses, uses = count_uses(graph.roots), Counter[Node]()
    new: dict[Node, Node] = {}
    equals: dict[object, Node] = {}
    for old in in_order(graph.roots, lambda node: not node.is_constant):
        node = old
        if old.inputs and not old.is_constant:
            node = replace(old, inputs=tuple(new[x] for x in old.inputs))
            node = rule(node, old, uses) or node
            attribute(node, old.origin)
        new[old] = equals.setdefault(_identity(node), node)
        uses[new[old]] += old_uses[old]
    return replace(
        graph,
        outputs={name: new[node] for name, node in graph.outputs.items()},
        guards=[(new[node], problem) for node, problem in graph.guards],
        tensors={new[x]: tensor for x, tensor in reversed(graph.tensors.items()) if x in new},
    )


def number_in(x: Node) -> float | None:
    """The value of a constant with one element."""
    return float(value_of(x).item()) if x.is_constant and x.size == 1 else None


def _identity(node: Node) -> object:
    if node.is_constant and node.size == 1:
        return value_of(node).tobytes(), node.shape, node.dtype
    return node if node.is_constant else (node.op, node.inputs, node.shape, node.dtype)
