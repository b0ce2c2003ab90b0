"""Describes a planned model for the manifest, from which `inspect`, `bench` and `check` work."""

from itertools import islice

from emll_tvm.graph.ir import views
from emll_tvm.graph.ir.nodes import (
    Apply,
    Assemble,
    Contract,
    Gather,
    Graph,
    Node,
    in_order,
    is_fixed,
)
from emll_tvm.graph.planning.route import Route, RouteStep, most_bytes
from emll_tvm.graph.planning.source import ProgramWriter, kind_of
from emll_tvm.spec.models import ListedLayer, ListedPort, ListedRoute, ListedTensor
from emll_tvm.spec.sizes import Symbol, highest, lowest, product, substitute

_MOST_TRIED = 256  # extents near one that is wanted, for some that the model takes


def listed_inputs(graph: Graph) -> list[ListedPort]:
    rows: dict[Node, int] = {}  # the fewest of any table that a node's values index
    for node in reversed(in_order(graph.roots, lambda x: not x.is_constant)):
        found = []
        if isinstance(node.op, Gather):
            pairs = zip(node.op.follows, node.inputs[0].shape, strict=True)
            extents = [max(lowest(extent), 1) for axis, extent in pairs if axis is None]
            found = [*zip(node.inputs[1:], extents, strict=True)]
        elif node in rows and (node.is_view or isinstance(node.op, Apply | Assemble)):
            found = [(x, rows[node]) for x in node.inputs]
        rows |= {x: min(rows.get(x, count), count) for x, count in found}
    return [
        ListedPort(name, x.dtype, [r[0] for r in ranges], [r[-1] for r in ranges], rows.get(x, 0))
        for name, (x, ranges) in graph.inputs.items()
    ]


def listed_outputs(graph: Graph) -> list[ListedPort]:
    return [
        ListedPort(name, x.dtype, [max(lowest(n), 0) for n in x.shape], [*map(highest, x.shape)])
        for name, x in graph.outputs.items()
    ]


def sample_symbols(graph: Graph) -> list[dict[Symbol, int]]:
    """Values with which the model runs: near the lowest, a little higher, and near the highest."""

    def runs(values: dict[Symbol, int]) -> bool:
        within = all(
            substitute(extent, values) in allowed
            for x, ranges in graph.inputs.values()
            for extent, allowed in zip(x.shape, ranges, strict=True)
        )
        return within and not any(substitute(gap, values) for gap in graph.conditions)

    def near(share: float, direction: int) -> dict[Symbol, int] | None:
        wanted = {s: s.low + round((s.high - s.low) * share) for s in graph.symbols}
        # Long strides are for ranges whose sum has a range of its own.
        moves = [*range(_MOST_TRIED), *(2**n for n in range(8, 31))]
        tried = (
            {s: min(max(n + direction * move, s.low), s.high) for s, n in wanted.items()}
            for move in moves
        )
        return next(filter(runs, tried), None)

    found = [x for x in (near(0, 1), near(0.23, 1), near(1, -1)) if x is not None]
    return [x for n, x in enumerate(found) if x not in islice(found, n)]


def input_shapes(graph: Graph, values: dict[Symbol, int]) -> dict[str, list[int]]:
    return {
        name: [highest(substitute(extent, values)) for extent in port.node.shape]
        for name, port in graph.inputs.items()
    }


def listed_route(route: Route, writer: ProgramWriter) -> ListedRoute:
    layers = [_layer(step, route, writer) for step in route.steps]
    return ListedRoute(list(route.features), route.arena_bytes, route.most_alive, layers)


def _layer(step: RouteStep, route: Route, writer: ProgramWriter) -> ListedLayer:
    group, work = step.groups[0], step.work[0]
    origins = sorted({x.origin for x in group.members or [group.home] if x.origin})
    main = (group.product and group.product.origin) or next(iter(origins), None)
    multiplies = 0
    if group.product and isinstance(op := group.product.op, Contract):
        k = group.product.inputs[0].shape[group.product.rank - 1 :][: op.summed]
        multiplies = highest(group.product.size * product(k))
    kind = "check" if step.guard else kind_of(work) if group.members else "copy"
    return ListedLayer(
        main.name if main else "",
        list(dict.fromkeys(origin.operator for origin in origins)),
        kind,
        [highest(n) for n in (group.root if len(step.groups) == 1 else group.home).shape],
        multiplies,
        writer.kernel_for(work, route).name,
        _tensor(step, route.graph),
    )


def _tensor(step: RouteStep, graph: Graph) -> ListedTensor | None:
    group, margins = step.groups[-1], None
    held = group.root
    while held not in graph.tensors and held.applies("cast", "copy") and not held.is_float:
        held = views.under_reshapes(held.inputs[0])  # widened for the next product
    if held not in graph.tensors or not group.members:
        return None
    name, origin, order = graph.tensors[held]
    if group.root is not group.home:
        axes = zip(group.start, group.root.shape, group.home.shape, strict=True)
        pairs = [[start, whole - start - extent] for start, extent, whole in axes]
        if not all(map(is_fixed, pairs)) or len(order or pairs) != len(pairs):
            return None
        margins = [[highest(n) for n in pair] for pair in pairs]
    axes_order = None if order is None else list(order)
    where = name, origin.name, origin.operator, origin.number
    return ListedTensor(*where, group.root.dtype, axes_order, margins, most_bytes(group.home))
