"""Compiles an ONNX model into a pack.

import -> simplify -> precision -> for each set of instructions: pack, fuse, tile, lay out -> write
"""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from emll_tvm.compiler.build import Progress, assemble
from emll_tvm.compiler.catalogue import Catalogue
from emll_tvm.compiler.devices import destination_for
from emll_tvm.compiler.linking import Linker
from emll_tvm.compiler.replacing import staged_pack
from emll_tvm.compiler.tuned_plans import winners
from emll_tvm.graph.importer.conversion import import_model
from emll_tvm.graph.importer.shapes import GivenShape
from emll_tvm.graph.ir.nodes import Contract, Graph, Node, in_order
from emll_tvm.graph.passes.narrowing import narrowed
from emll_tvm.graph.passes.packing import pack_products
from emll_tvm.graph.passes.simplify import simplify
from emll_tvm.graph.planning import listing
from emll_tvm.graph.planning.cores import Cores
from emll_tvm.graph.planning.route import Route, most_bytes, plan_route
from emll_tvm.graph.planning.source import ProgramWriter
from emll_tvm.graph.planning.weights import write_weights
from emll_tvm.reference.samples import sample_inputs
from emll_tvm.spec.limits import MAX_SYMBOLS
from emll_tvm.spec.logs import choices_in, ranked, shipped_logs
from emll_tvm.spec.models import PRECISIONS, WEIGHTS_FILE, ListedModel
from emll_tvm.spec.names import shown
from emll_tvm.spec.recipes import Recipe
from emll_tvm.spec.records import Choice

MAX_TENSOR_BYTES = 1 << 36


class PlannedModel(NamedTuple):
    listed: ListedModel
    routes: list[Route]
    writer: ProgramWriter


def compile_model(
    model: str | PathLike[str],
    device: str | Sequence[str],
    out: str | PathLike[str],
    shapes: Mapping[str, GivenShape],
    weights: str | None = None,
    os: str | None = None,
    cc: str | None = None,
    tuned: Sequence[Choice] = (),
    progress: Progress = lambda *_: None,
    own_recipes: Sequence[Recipe] = (),
) -> Path:
    if weights is not None and str(weights).lower() not in PRECISIONS:
        raise ValueError(f"weights is {weights!r}; it can be {', '.join(PRECISIONS)}")
    name, recipes, target = destination_for(device, os, own_recipes)
    cores = Cores(recipes, winners(ranked([*choices_in(shipped_logs()), *tuned]), recipes))
    with staged_pack(out) as staged:
        linker = Linker(
            target, cc or None, staged.parent, trimmed_to=(), is_model=True, recipes=recipes
        )
        catalogue = Catalogue(recipes, operators=[])
        staged.mkdir()
        precision = weights and weights.lower()
        planned = plan_model(Path(model), shapes, precision, cores, catalogue, staged, progress)
        assemble(catalogue, name, linker, staged, progress, planned.listed, cores.used)
    return Path(out).resolve()


def plan_model(
    file: Path,
    shapes: Mapping[str, GivenShape],
    precision: str | None,
    cores: Cores,
    catalogue: Catalogue,
    pack: Path,
    progress: Progress,
) -> PlannedModel:
    """Writes the weights into the pack, and gives the catalogue the model's kernels."""
    try:
        progress("Reading the model", 0, 1)
        graph = simplify(_within_limits(import_model(file, shapes)))
        if not (samples := listing.sample_symbols(graph)):
            raise ValueError(
                f"no shapes within these ranges suit it: {[*graph.conditions.values(), ''][0]}"
            )
        moved: dict[str, float] = {}
        if precision:
            progress("Comparing precisions on a sample", 0, 1)
            symbols, ports = samples[len(samples) // 2], listing.listed_inputs(graph)
            sample = sample_inputs(ports, listing.input_shapes(graph, symbols))
            graph, moved = narrowed(graph, precision, sample, symbols)
        progress("Planning", 0, 1)
        routes = _routes(graph, cores)
        if not routes[0].steps:
            raise ValueError("it computes nothing, since none of its outputs has any element")
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror or error}") from None
    except RecursionError:
        raise ValueError(f"{file}: it chains too many reshapes and transposes") from None
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from error
    inputs, outputs = listing.listed_inputs(graph), listing.listed_outputs(graph)
    description = repr((inputs, outputs, catalogue.recipes))
    written = write_weights(
        routes, description, pack / WEIGHTS_FILE, lambda *done: progress("Packing weights", *done)
    )
    writer = ProgramWriter(graph, written, len(catalogue.recipes))
    catalogue.model = writer.program(routes, [*inputs, *outputs])
    computed = in_order(graph.roots, lambda x: not x.is_constant)
    listed = ListedModel(
        str(file.absolute()),
        precision,
        any(map(_quantizes, computed)),
        moved,
        inputs,
        outputs,
        [listing.input_shapes(graph, values) for values in samples],
        [listing.listed_route(route, writer) for route in routes],
    )
    return PlannedModel(listed, routes, writer)


def _quantizes(node: Node) -> bool:
    return node.applies("quantize") or (isinstance(node.op, Contract) and bool(node.op.blocks))


def _within_limits(graph: Graph) -> Graph:
    if len(graph.symbols) > MAX_SYMBOLS:
        raise ValueError(f"more than {MAX_SYMBOLS} of its extents have ranges of their own")
    for node in in_order(graph.roots):
        if most_bytes(node) > MAX_TENSOR_BYTES:
            subject = f"node {shown(node.origin.name)}" if node.origin else "an input"
            raise ValueError(f"{subject} has a tensor of more than {MAX_TENSOR_BYTES >> 30} GiB")
    return graph


def _routes(graph: Graph, cores: Cores) -> list[Route]:
    """Features get a route of their own only if the model's products make use of them."""
    routes: dict[frozenset[str], Route] = {}
    for features in cores.feature_sets:
        packed = pack_products(graph, cores.paths_for(features), cores.matrix_paths(features))
        ops = (node.op for node in in_order(packed.roots, lambda x: not x.is_constant))
        paths = frozenset(op.path.name for op in ops if isinstance(op, Contract) and op.path)
        if paths not in routes:
            routes[paths] = plan_route(packed, features, cores.suited)
    return [*reversed(routes.values())]
