"""A route is a model's list of steps for the CPUs that share some features."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from emll_tvm.graph.ir import views
from emll_tvm.graph.ir.nodes import Contract, Graph, Known, ModelInput, Node, in_order
from emll_tvm.graph.planning.arena import Lifetime, lay_out, most_alive
from emll_tvm.graph.planning.formulas import nest_of
from emll_tvm.graph.planning.fusion import Group, fuse, is_leaf
from emll_tvm.graph.planning.tiling import tiled_product, too_few_rows
from emll_tvm.spec.limits import CACHE_LINE
from emll_tvm.spec.nests import Nests, TiledProduct
from emll_tvm.spec.sizes import Size, highest
from emll_tvm.spec.types import size_of

Work = Nests | TiledProduct


@dataclass
class RouteStep:
    groups: Sequence[Group]
    buffers: list[Node]
    work: Sequence[Work]  # for each recipe
    guard: str | None
    on_neon: Sequence[Work] = ()  # takes the place of the matrix unit's work if `too_few_rows`
    too_few_rows: Size = 0

    @property
    def all_work(self) -> list[Work]:
        return [*self.work, *self.on_neon]


@dataclass
class Route:
    features: tuple[str, ...]
    graph: Graph
    steps: list[RouteStep]
    outputs: dict[Node, int]  # the nodes that are written straight into an output
    offsets: dict[Node, int]  # in the arena
    arena_bytes: int
    most_alive: int

    @property
    def scratch_bytes(self) -> int:
        return max((work.scratch_bytes for step in self.steps for work in step.all_work), default=0)

    def place_of(self, node: Node) -> tuple[str, int] | None:
        """Which memory holds a buffer, and its number or offset there. None for the weights."""
        if isinstance(node.op, ModelInput):
            return "INPUT", list(self.graph.inputs).index(node.op.name)
        if node in self.outputs:
            return "OUTPUT", self.outputs[node]
        return ("ARENA", self.offsets[node]) if node in self.offsets else None


def most_bytes(node: Node) -> int:
    count = 1
    for extent in node.shape:
        count *= max(highest(extent), 0)
    return count * size_of(node.dtype)


def plan_route(
    graph: Graph,
    features: tuple[str, ...],
    for_recipes: Callable[[TiledProduct], Sequence[TiledProduct]],
) -> Route:
    """`graph` has its products packed. `for_recipes` suits one to each recipe."""
    outputs = _own_outputs(graph)
    guards: dict[Node, str] = {}
    for flag, problem in graph.guards:  # of those that share a flag, the first has to run first
        guards.setdefault(_own(flag, ()), problem)
    groups = [x for x in fuse([*guards, *outputs]) if x.root.size != 0]
    stored = {group.home for group in groups}
    steps = []
    for batch in _with_borders_together(groups):
        buffers = [batch[0].home]
        steps.append(step := RouteStep(batch, buffers, (), guards.get(buffers[0])))
        if batch[0].product:
            step.work = suited = for_recipes(tiled := tiled_product(batch[0], stored, buffers))
            step.too_few_rows = too_few_rows(suited[0])
            if step.too_few_rows != 0:
                step.on_neon = for_recipes(replace(tiled, path=tiled.path.layout))
        else:
            step.work = [Nests(tuple(nest_of(group, stored, buffers) for group in batch))]
    lifetimes: dict[Node, Lifetime] = {}
    for number, step in enumerate(steps):
        for node in (x for x in step.buffers if not is_leaf(x) and x not in outputs):
            size = -(-most_bytes(node) // CACHE_LINE) * CACHE_LINE
            first = lifetimes[node].first if node in lifetimes else number
            lifetimes[node] = Lifetime(size, first, number)
    numbers = {node: number for number, node in enumerate(outputs)}
    return Route(features, graph, steps, numbers, *lay_out(lifetimes), most_alive(lifetimes))


def _own_outputs(graph: Graph) -> list[Node]:
    """For each output, a node that can be written into the caller's memory."""
    taken = {
        views.under_views(node.inputs[0])  # which the product reads beyond its end
        for node in in_order(graph.roots, lambda x: not x.is_constant)
        if isinstance(node.op, Contract) and node.op.path
        if node.inputs[0].shape[-1] % node.op.path.depth
    }
    outputs: list[Node] = []
    for node in graph.outputs.values():
        outputs.append(_own(node, {*taken, *outputs}))
    return outputs


def _own(node: Node, taken: Collection[Node]) -> Node:
    """A node with the same elements that a step writes, in order."""
    held = views.under_reshapes(node)
    if not (held.is_view or held.is_constant or isinstance(held.op, ModelInput) or held in taken):
        return held
    copy = replace(views.copied(node), origin=node.origin)
    copy.known = Known.WITH_DATA  # so that even a constant gets its step
    return copy


def _with_borders_together(groups: Sequence[Group]) -> Iterator[list[Group]]:
    """One step fills all of a tensor's padding."""

    def key(group: Group) -> object:
        is_border = group.root is not group.home and views.under_views(group.root).size == 1
        return group.home if is_border and not group.members else group

    return (list(batch) for _, batch in groupby(groups, key))
