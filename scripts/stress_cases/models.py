"""The cases that are compiled: a convolution on its own, or a random graph."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from onnxruntime.capi.onnxruntime_pybind11_state import InvalidGraph
from support.compiled import wrong_random_graphs
from support.evaluated import run_onnxruntime
from support.random_graphs import (
    QUANTIZERS,
    RandomModel,
    convolution_graph,
    quantized_graph,
    random_graph,
)

from emll_tvm import Error

PERIOD = 1999  # one seed in so many stands for a model, which takes as long as hundreds of calls


def is_model(seed: int) -> bool:
    return seed % PERIOD == PERIOD - 1


def mismatches(seeds: Sequence[int], opset: int, core: str, threads: int) -> dict[int, str]:
    """ONNX Runtime is the reference. The models share a pack, and so have to share an opset."""
    device = "cortex-x2" if core == "max" else core
    place = "local" if core == "host" else f"qemu:{core}"
    models = {seed: _model(seed, opset) for seed in seeds}
    try:
        with tempfile.TemporaryDirectory() as folder:
            return wrong_random_graphs(models, device, place, Path(folder), threads)
    except (Error, ValueError) as error:
        if len(seeds) == 1:
            return {seeds[0]: " ".join(str(error).split())[-300:]}
    alone = (mismatches([seed], opset, core, threads) for seed in seeds)  # to find which one it was
    return {seed: fault for each in alone for seed, fault in each.items()}


def _model(seed: int, opset: int) -> RandomModel:
    turn, kind = divmod(seed // PERIOD, 4)
    if kind == 0:
        return random_graph(seed, opset)
    if kind == 1:
        graph = quantized_graph(seed, QUANTIZERS[turn % len(QUANTIZERS)], opset)
        with suppress(InvalidGraph):  # ONNX Runtime refuses a few of its own quantizer's models
            run_onnxruntime(graph.model, graph.feeds[0])
            return graph
    return convolution_graph(seed, opset)
