"""Samples of ONNX's node tests and of random graphs, as compiled packs.

scripts/check_operators.py runs them all.
"""

import pytest
from support.compiled import is_accepted, wrong_node_cases, wrong_random_graphs
from support.onnx_cases import node_cases
from support.random_graphs import QUANTIZERS, quantized_graph, random_graph

PLACES = {
    "host": "local",
    "cortex-a53": "qemu:cortex-a53",
    "cortex-a55": "qemu:cortex-a55",
    "cortex-x2": "qemu:cortex-x2",
    "cortex-a9": "qemu:cortex-a9",
}


def opset_of(model):
    return max(entry.version for entry in model.opset_import if not entry.domain)


@pytest.mark.parametrize(
    ("device", "opset", "every"),
    [("host", 13, 7), ("cortex-a55", 22, 8), ("cortex-a9", 14, 6), ("cortex-x2", 25, 9)],
)
def test_node_cases(device, opset, every, tmp_path):
    """Models of one opset can share a pack."""
    cases = [case for case in node_cases() if opset_of(case.model) == opset][::every]
    cases = [case for case in cases if is_accepted(case.model, {}, tmp_path)]
    assert len(cases) >= 10
    assert wrong_node_cases(cases, device, PLACES[device], tmp_path) == {}


@pytest.mark.parametrize(("device", "opset"), [*zip(PLACES, (11, 13, 17, 19, 21), strict=True)])
def test_random_graphs(device, opset, tmp_path):
    graphs = ((seed, random_graph(seed)) for seed in range(45))
    chosen = {seed: graph for seed, graph in graphs if opset_of(graph.model) == opset}
    assert chosen and wrong_random_graphs(chosen, device, PLACES[device], tmp_path) == {}


@pytest.mark.parametrize(("seed", "device"), [*enumerate(PLACES)])
def test_quantized_graphs(seed, device, tmp_path):
    graphs = {name: quantized_graph(seed, name) for name in QUANTIZERS}
    assert wrong_random_graphs(graphs, device, PLACES[device], tmp_path) == {}
