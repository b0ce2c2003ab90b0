"""The cases that are compiled: a convolution on its own, or a random graph."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from support.compiled import wrong_random_graphs
from support.random_graphs import (
    QUANTIZERS,
    RandomModel,
    convolution_graph,
    quantized_graph,
    random_graph,
)

PERIOD = 1999  # one seed in so many stands for a model, which takes as long as hundreds of calls


def is_model(seed: int) -> bool:
    return seed % PERIOD == PERIOD - 1


def mismatches(seeds: Sequence[int], opset: int, core: str, threads: int) -> dict[int, str]:
    """ONNX Runtime is the reference. The models share a pack, and so have to share an opset."""
    device = "cortex-x2" if core == "max" else core
    place = "local" if core == "host" else f"qemu:{core}"
    with tempfile.TemporaryDirectory() as folder:
        models = {seed: _model(seed, opset) for seed in seeds}
        return wrong_random_graphs(models, device, place, Path(folder), threads)


def _model(seed: int, opset: int) -> RandomModel:
    turn, kind = divmod(seed // PERIOD, 4)
    if kind == 0:
        return random_graph(seed, opset)
    if kind == 1:
        return quantized_graph(seed, QUANTIZERS[turn % len(QUANTIZERS)], opset)
    return convolution_graph(seed, opset)
