"""Writes model.weights: a header, and then the constants, in the order in which steps read them."""

import hashlib
import struct
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from emll_tvm.graph.ir.evaluation import value_of
from emll_tvm.graph.ir.nodes import Node
from emll_tvm.graph.planning.route import Route
from emll_tvm.spec.limits import CACHE_LINE

_HEADER = struct.Struct("<12sIQ")  # emll_model_header
_MAGIC, _VERSION = b"emll-model\n", 1


class WrittenWeights(NamedTuple):
    offsets: dict[Node, int]
    size: int
    fingerprint: int  # of the weights and of the steps, so that neither is used with another's


def write_weights(
    routes: Sequence[Route], description: str, file: Path, on_done: Callable[[int, int], None]
) -> WrittenWeights:
    """Equal constants are stored once. Only one is in memory at a time."""
    steps = [step for route in routes for step in route.steps]
    constants = list(dict.fromkeys(x for step in steps for x in step.buffers[1:] if x.is_constant))
    offsets: dict[Node, int] = {}
    by_digest: dict[bytes, int] = {}
    fingerprint = hashlib.sha256(description.encode())
    with file.open("wb") as stream:
        stream.write(bytes(CACHE_LINE))
        for number, node in enumerate(constants):
            on_done(number, len(constants))
            data = np.ascontiguousarray(value_of(node), node.dtype).reshape(-1).view(np.uint8).data
            fingerprint.update(digest := hashlib.sha256(data).digest())
            if digest not in by_digest:
                by_digest[digest] = stream.tell()
                stream.write(data)
                stream.write(bytes(-len(data) % CACHE_LINE))
            offsets[node] = by_digest[digest]
        # A product may read a little beyond its a. An interrupted copy lacks the closing mark.
        stream.write(_MAGIC.rjust(CACHE_LINE, b"\0"))
        for route in routes:
            fingerprint.update(_described(route, offsets).encode())
        written = WrittenWeights(offsets, stream.tell(), int.from_bytes(fingerprint.digest()[:8]))
        stream.seek(0)
        stream.write(_HEADER.pack(_MAGIC, _VERSION, written.fingerprint))
    return written


def _described(route: Route, offsets: Mapping[Node, int]) -> str:
    """All that the route does, in a text that is the same at every compile."""
    graph = route.graph
    ports = [*(port.node for port in graph.inputs.values()), *graph.outputs.values()]
    steps = [
        (step.all_work, step.guard, [route.place_of(x) or offsets[x] for x in step.buffers])
        for step in route.steps
    ]
    return repr((route.features, [x.shape for x in ports], graph.conditions, steps))
