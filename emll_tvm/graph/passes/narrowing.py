"""Runs a model on a sample before and after `--weights`, in numpy.

The first run finds the values that float16 could not hold, and the second how far outputs moved.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from emll_tvm.graph.ir.evaluation import evaluate
from emll_tvm.graph.ir.nodes import Graph, Node
from emll_tvm.graph.passes.precision import with_precision
from emll_tvm.graph.passes.simplify import simplify
from emll_tvm.reference.samples import relative_error
from emll_tvm.spec.sizes import Symbol
from emll_tvm.spec.types import Array


class _Run(NamedTuple):
    outputs: dict[str, Array]
    peaks: dict[Node, float]  # the largest magnitude in each node of floats


class _Refused(ValueError):
    """One of the model's guards does not take the sample."""


def narrowed(
    graph: Graph, precision: str, sample: Mapping[str, Array], symbols: Mapping[Symbol, int]
) -> tuple[Graph, dict[str, float]]:
    """Also gives how far each output moves."""
    for inputs in _variants(sample):
        try:
            before = _run(graph, inputs, symbols, with_peaks=precision == "fp16")
            narrow = simplify(with_precision(graph, precision, before.peaks))
            after = _run(narrow, inputs, symbols, with_peaks=False).outputs
        except _Refused as error:
            problem = str(error)
        else:
            return narrow, {
                name: relative_error(after[name], before.outputs[name]) for name in after
            }
    raise ValueError(f"{precision} weights need a sample input, but none suits it: {problem}")


def _variants(sample: Mapping[str, Array]) -> Iterator[Mapping[str, Array]]:
    """Where indices are computed from the inputs, small and equal ones are likelier to be valid."""
    yield sample
    for value in (0, 1):
        yield {
            name: np.full_like(x, value) if x.dtype.kind in "iu" else x
            for name, x in sample.items()
        }


def _run(
    graph: Graph, inputs: Mapping[str, Array], symbols: Mapping[Symbol, int], with_peaks: bool
) -> _Run:
    guards, wanted = dict(reversed(graph.guards)), set(graph.outputs.values())
    found, peaks = dict[Node, Array](), dict[Node, float]()
    for node, value in evaluate(graph.roots, inputs, symbols):
        if node in guards and value.any():
            raise _Refused(guards[node])
        if with_peaks and node.is_float:
            peaks[node] = float(np.abs(value).max(initial=0))
        if node in wanted:
            found[node] = value
    return _Run({name: found[node] for name, node in graph.outputs.items()}, peaks)
