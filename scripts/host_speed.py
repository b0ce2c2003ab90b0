#!/usr/bin/env python3
"""Times a `host` pack by the real clock, and prints each figure beside its target.

The two sides of a comparison take turns, and each is the least of its samples, since other work on
the machine only ever adds time. Small products on two threads take the median instead: their least
sample is one in which a thread happened to wake at once. Threads need two idle cores.
"""

import argparse
import math
import os
import sys
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from ctypes import addressof, byref, c_void_p
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple
from unittest.mock import patch

# OpenBLAS reads these as numpy loads it. It gets one thread, and its own choice of kernels.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime

from emll_tvm import Linear, Pack, Requantize, load
from emll_tvm.spec.structs import Execution, GemmDesc
from emll_tvm.spec.types import Array

Call = Callable[[], object]
Summary = Callable[[Sequence[float]], float]
SAMPLE_SECONDS = 2e-4
NO_SLOWER = 0.97  # what the clock cannot tell from 1
ATTEMPTS = 5
VERDICTS = {True: "met", False: "MISSED", None: "TOO BUSY"}
LARGE = 1024, 1024, 1024
CUBES = [(side, side, side) for side in (4, 16, 32, 64, 96, 128, 192, 208, 256)]
MINILM_LAYERS = [(m, n, k) for m in (32, 128) for n, k in ((384, 384), (1536, 384), (384, 1536))]
FEW_ROWS = [(m, side, side) for side in (256, 512, 768, 1024, 1216, 2048) for m in (1, 4, 16)]


class Figure(NamedTuple):
    name: str
    text: str
    target: str
    met: bool | None  # None if the machine was too busy to tell


def times_of(calls: list[Call], seconds: float, summary: Summary = min) -> list[float]:
    timers = [timeit.Timer(call) for call in calls]
    counts = [math.ceil(SAMPLE_SECONDS / min(timer.repeat(3, 1))) for timer in timers]
    rounds, end = [], timeit.default_timer() + seconds
    while timeit.default_timer() < end:
        rounds.append([timer.timeit(n) / n for timer, n in zip(timers, counts, strict=True)])
    return [summary(samples) for samples in zip(*rounds, strict=True)]


def speedup(name: str, times: list[float], target: float) -> Figure:
    our_time, their_time = times
    gain = their_time / our_time
    text = f"{gain:.2f}x ({our_time * 1e6:.1f} against {their_time * 1e6:.1f} us)"
    return Figure(name, text, f"at least {target}x", gain >= target)


def c_call_of(pack: Pack, call: Call, threads: int = 0) -> Call:
    """The emll_gemm that `call` makes, as a bare call of ctypes on its finished descriptor."""
    session: Any = pack._session
    made: list[Any] = []

    def run(function: Callable[..., None], *arguments: Any) -> None:
        function(*arguments)
        made.extend(arguments)

    with patch.object(session, "run", run):
        call()
    [gemm] = [x for x in (getattr(x, "struct", x) for x in made) if isinstance(x, GemmDesc)]
    execution = Execution(threads=threads)
    if threads:
        gemm.execution = addressof(execution)
    bare = partial(session._place._library.emll_gemm, c_void_p(session._context), byref(gemm))
    vars(bare)["kept"] = call, made, execution  # whose memory it uses
    if bare():
        raise RuntimeError("the bare call of emll_gemm failed")
    return bare


def prepared_call_of(pack: Pack, layer: Linear, x: Array) -> Call:
    """The emll_run_prepared that a layer makes, as a bare call of ctypes."""
    session: Any = pack._session
    before, y = set(session._handles), layer(x)  # its first call
    [handle] = set(session._handles) - before
    pointers = map(c_void_p, (handle, x.ctypes.data, None, y.ctypes.data))
    bare = partial(session._place._library.emll_run_prepared, *pointers)
    vars(bare)["kept"] = layer._prepared, x, y  # whose memory it uses
    if bare():
        raise RuntimeError("the bare call of emll_run_prepared failed")
    return bare


def floats(*shape: int) -> Array:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def python_calls(folder: Path, seconds: float) -> Iterator[Figure]:
    pack, weight, x = load(folder, threads=1), floats(16, 16), floats(4, 16)
    quantized = pack.linear(
        weight.astype(np.int8),
        np.arange(16, dtype=np.int32),
        x_zero_point=3,
        requantize=Requantize(np.linspace(0.01, 0.02, 16), zero_point=-5),
    )
    layers = {
        "float": (pack.linear(weight, floats(16)), x),
        "quantized": (quantized, x.astype(np.int8)),
    }
    calls, both = {}, []
    for kind, (layer, x) in layers.items():
        bare = prepared_call_of(pack, layer, x)
        calls[f"{kind} layer(x)"] = partial(layer, x)
        calls[f"{kind} layer(x, out=y)"] = partial(layer, x, out=layer(x))
        both += [side for call in [*calls.values()][-2:] for side in (call, bare)]
    times = np.reshape(times_of(both, 4 * seconds), (-1, 2)) * 1e6
    for name, (python, c) in zip(calls, times, strict=True):
        yield Figure(name, f"{python - c:.2f} us beyond C's {c:.2f}", "under 3 us", python - c < 3)


def against_openblas(folder: Path, seconds: float) -> Iterator[Figure]:
    """Both are called from Python, and pack b in every call."""
    pack, a, out = load(folder, threads=1), floats(512, 512), floats(512, 512)
    for order, b in (("row", floats(512, 512)), ("column", floats(512, 512).T)):
        name = f"512x512x512, {order}-major b, against OpenBLAS"
        ours, theirs = partial(pack.gemm, a, b, out=out), partial(np.matmul, a, b, out=out)
        yield speedup(name, times_of([ours, theirs], 4 * seconds), 0.8)


def against_matmul_integer(folder: Path, seconds: float) -> Iterator[Figure]:
    """uint8 by packed int8, in the shapes of MiniLM's layers. Without VNNI, onnxruntime's fastest
    way can saturate, so it is also timed with the uint8 weights that keep it exact."""
    pack, random = load(folder, threads=1), np.random.default_rng(0)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for m, n, k in MINILM_LAYERS:
        x, w = (
            random.integers(0, 256, (m, k), np.uint8),
            random.integers(-127, 128, (k, n), np.int8),
        )
        ours = partial(pack.linear(w.T, x_dtype=np.uint8), x, out=np.empty((m, n), np.int32))
        for weights in (w, w.view(np.uint8)):
            text = "(uint8[M, K] x) => (int32[M, N] y) { y = MatMulInteger(x, w) }"
            model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {text}')
            model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
            session = onnxruntime.InferenceSession(model.SerializeToString(), options)
            name = f"{m}x{n}x{k} against MatMulInteger, {weights.dtype}"
            yield speedup(name, times_of([ours, partial(session.run, None, {"x": x})], seconds), 1)


def cpu_seconds_on_offer() -> float:
    """What this process has used, and what nobody has."""
    idle_ticks = Path("/proc/stat").read_text().split()[4]
    return time.process_time() + int(idle_ticks) / os.sysconf("SC_CLK_TCK")


def with_two_free_cores(measure: Callable[[], Figure]) -> Figure:
    """Measures again while other work takes the cores, whatever the figure was."""
    for _ in range(ATTEMPTS):
        began, offered = time.monotonic(), cpu_seconds_on_offer()
        figure = measure()
        if cpu_seconds_on_offer() - offered > 1.85 * (time.monotonic() - began):
            return figure
    return figure._replace(met=None)


def thread_gain(pack: Pack, shape: tuple[int, int, int], seconds: float) -> Figure:
    """Of the C call alone, with the same arrays on both sides."""
    (m, n, k), packed = shape, shape in FEW_ROWS
    b = pack.pack_weights(floats(k, n)) if packed else floats(k, n)
    call = partial(pack.gemm, floats(m, k), b, out=floats(m, n))
    sides = [c_call_of(pack, call, threads) for threads in (2, 1)]
    name = f"{m}x{n}x{k}{', packed b' * packed}, two threads against one"
    if shape == LARGE:
        return speedup(name, times_of(sides, 4 * seconds), 1.7)
    return speedup(name, times_of(sides, seconds / 2, median), NO_SLOWER)


def two_threads(folder: Path, seconds: float) -> Iterator[Figure]:
    pack = load(folder, threads=2)
    for shape in [LARGE, *CUBES, *FEW_ROWS]:
        yield with_two_free_cores(partial(thread_gain, pack, shape, seconds))


def main() -> int:
    parts = {"python": python_calls, "openblas": against_openblas, "threads": two_threads}
    parts |= {"int8": against_matmul_integer}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path, help="a pack that was built with --device host")
    parser.add_argument("--only", choices=parts, help="one part of the benchmark")
    parser.add_argument("--seconds", type=float, default=1, help="scales the time spent sampling")
    arguments = parser.parse_args()
    if not 0.01 <= arguments.seconds <= 3600:
        parser.error("--seconds can be 0.01 to 3600")
    print("recipe", *load(arguments.pack).recipes, "and numpy", np.__version__)
    missed = False
    for part in [arguments.only] if arguments.only else parts:
        for name, text, target, met in parts[part](arguments.pack, arguments.seconds):
            print(f"{name:50}{text:38}{target:16}{VERDICTS[met]}", flush=True)
            missed |= not met
    return missed


if __name__ == "__main__":
    sys.exit(main())
