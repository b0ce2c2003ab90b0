"""Decides which nodes are stored, and which are computed within the kernel that uses them.

It walks back from the outputs. A node joins the group of its users if they are all in one, and if
that computes none of its elements twice. A group can hold a product, whose epilogue the rest then
is, or reductions over one set of axes, as a softmax and a normalization have.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from emll_tvm.graph.ir import ops, views
from emll_tvm.graph.ir.nodes import (
    Apply,
    Assemble,
    Contract,
    Counting,
    Gather,
    ModelInput,
    Node,
    Reduce,
    Shape,
    SizeList,
    in_order,
)

_MOST_MEMBERS = 48  # larger kernels spill, and take long to compile


class Rows(NamedTuple):
    """What a reduction takes: a shape, and the axes of it that are reduced."""

    shape: Shape
    axes: tuple[int, ...]


@dataclass(eq=False)
class Group:
    """It computes `root` into the buffer of `home`, from the index `start` on."""

    root: Node
    home: Node
    start: Shape
    members: list[Node] = field(default_factory=list)
    product: Node | None = None
    rows: Rows | None = None


class _Use(NamedTuple):
    group: Group
    aligned: bool = True  # no view lies between the node and the group's root
    repeated: bool = False
    in_memory: bool = False
    regroupings: int = 0  # among the views between the node and the group's root

    def through(self, view: Node) -> "_Use":
        return self._replace(
            aligned=False,
            repeated=self.repeated or views.repeats(view),
            regroupings=self.regroupings + views.regroups(view),
        )


def is_leaf(node: Node) -> bool:
    """Whether it is read from the weights or the inputs. A broadcast constant stays small."""
    view = node
    while view.is_view and not views.repeats(view):
        view = view.inputs[0]
    return isinstance(node.op, ModelInput) or (node.is_constant and not view.is_view)


def fuse(roots: Sequence[Node]) -> list[Group]:
    """Each root is stored, or else is a reshape of a node that is. The groups come in order."""
    order = in_order(roots, lambda node: not is_leaf(node))
    rows = _rows_of(order)
    uses = defaultdict[Node, list[_Use]](list)
    wanted = {views.under_reshapes(root) for root in roots}
    groups: list[Group] = []
    for node in reversed(order):
        if is_leaf(node):
            continue
        if node.is_view:
            uses[node.inputs[0]] += [use.through(node) for use in uses[node]]
        elif isinstance(node.op, Assemble):
            for piece, start in reversed([*zip(node.inputs, node.op.starts, strict=True)]):
                groups.append(Group(piece, node, start))
                uses[piece].append(_Use(groups[-1]))
        elif node in wanted or any(use.in_memory for use in uses[node]) or not _is_free(node):
            if node not in wanted and _can_join(node, uses[node], rows.get(node)):
                joined = uses[node][0]._replace(repeated=False)
            else:
                groups.append(Group(node, node, (0,) * node.rank))
                joined = _Use(groups[-1])
            _join(node, joined, rows.get(node), uses)
    return groups[::-1]


def _is_free(node: Node) -> bool:
    """Any kernel can work these out from its counters and the symbols."""
    return isinstance(node.op, Counting | SizeList)


def _rows_of(order: Sequence[Node]) -> dict[Node, Rows]:
    """The statistics: reductions, and what is computed from them for each row."""
    rows: dict[Node, Rows] = {}
    for node in (node for node in order if not is_leaf(node)):
        if isinstance(node.op, Reduce):
            rows[node] = Rows(node.inputs[0].shape, node.op.axes)
        elif isinstance(node.op, Apply):
            found = [rows[x] for x in node.inputs if x in rows and x.shape == node.shape]
            rows |= {node: found[0]} if found else {}
    return rows


def _can_join(node: Node, uses: Sequence[_Use], rows: Rows | None) -> bool:
    group = uses[0].group
    aligned, repeated = all(use.aligned for use in uses), any(use.repeated for use in uses)
    if any(use.in_memory or use.group is not group for use in uses):
        return False
    if len(group.members) >= _MOST_MEMBERS or not (aligned or len(uses) == 1):
        return False
    if uses[0].regroupings >= views.MOST_REGROUPINGS:
        return False
    if isinstance(node.op, Contract):
        return aligned and not (repeated or group.product or group.rows)
    if rows and (repeated or isinstance(node.op, Reduce)):
        fits = group.root.shape in (rows.shape, node.shape) and group.rows in (None, rows)
        return aligned and fits and not group.product
    # What is read through a view, or twice by a normalization, is better the epilogue of a product.
    is_awkward = not aligned or (group.rows and len(uses) > 1)
    return not repeated and not (is_awkward and ops.follows_product(node))


def _join(node: Node, use: _Use, rows: Rows | None, uses: dict[Node, list[_Use]]) -> None:
    group = use.group
    group.members.append(node)
    if isinstance(node.op, Contract):
        group.product = node
    elif rows and (isinstance(node.op, Reduce) or node.shape != group.root.shape) and use.aligned:
        group.rows = group.rows or rows
    for number, x in enumerate(node.inputs):
        if isinstance(node.op, Contract):
            uses[x].append(_Use(group, in_memory=True))
        elif isinstance(node.op, Gather):  # an index costs little beside the elements it finds
            uses[x].append(use._replace(aligned=False, repeated=number == 0))
        elif x not in node.inputs[:number]:
            is_broadcast = isinstance(node.op, Apply) and x.shape != node.shape
            uses[x].append(use._replace(repeated=is_broadcast))
