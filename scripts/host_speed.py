#!/usr/bin/env python3
"""Times a `host` pack by the real clock, and prints each figure beside its target.

The two sides of a comparison take turns, and each is the least of its samples, since other work on
the machine only ever adds time. Two threads need two idle cores: run it when the machine is quiet.
"""

import argparse
import math
import os
import sys
import timeit
from collections.abc import Callable, Iterator
from ctypes import byref, c_void_p
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

# OpenBLAS reads these as numpy loads it. It gets one thread, and its own choice of kernels.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

import numpy as np

from emll_tvm import Pack, Requantize, load
from emll_tvm.api.arrays import Array
from emll_tvm.api.structs import GemmDesc

Call = Callable[[], object]
SAMPLE_SECONDS = 2e-4
NO_SLOWER = 0.97  # what the clock cannot tell from 1
CUBES = [(side, side, side) for side in (4, 16, 32, 64, 96, 128, 160, 192, 256)]
FEW_ROWS = [(m, side, side) for side in (256, 512, 896, 1024, 2048) for m in (1, 4, 16)]


class Figure(NamedTuple):
    name: str
    text: str
    target: str
    met: bool


def least_times(calls: list[Call], seconds: float) -> list[float]:
    timers = [timeit.Timer(call) for call in calls]
    counts = [math.ceil(SAMPLE_SECONDS / min(timer.repeat(3, 1))) for timer in timers]
    least, end = [math.inf] * len(calls), timeit.default_timer() + seconds
    while timeit.default_timer() < end:
        for n, (timer, count) in enumerate(zip(timers, counts, strict=True)):
            least[n] = min(least[n], timer.timeit(count) / count)
    return least


def speedup(name: str, ours: Call, theirs: Call, target: float, seconds: float) -> Figure:
    our_time, their_time = least_times([ours, theirs], seconds)
    gain = their_time / our_time
    text = f"{gain:.2f}x ({our_time * 1e6:.1f} against {their_time * 1e6:.1f} us)"
    return Figure(name, text, f"at least {target}x", gain >= target)


def c_call_of(pack: Pack, call: Call) -> Call:
    """The emll_gemm that `call` makes, as a bare call of ctypes on its finished descriptor."""
    session: Any = pack._session
    made: list[Any] = []

    def run(function: Callable[..., None], *arguments: Any) -> None:
        function(*arguments)
        made.extend(arguments)

    with patch.object(session, "run", run):
        call()
    [gemm] = [x for x in (getattr(x, "struct", x) for x in made) if isinstance(x, GemmDesc)]
    bare = partial(session._place._library.emll_gemm, c_void_p(session._context), byref(gemm))
    vars(bare)["kept"] = call, made  # whose memory it uses
    if bare():
        raise RuntimeError("the bare call of emll_gemm failed")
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
    for kind, (layer, x) in layers.items():
        forms = {"layer(x)": partial(layer, x), "layer(x, out=y)": partial(layer, x, out=layer(x))}
        for form, call in forms.items():
            python, c = least_times([call, c_call_of(pack, call)], seconds)
            extra = (python - c) * 1e6
            text = f"{extra:.2f} us beyond C's {c * 1e6:.2f}"
            yield Figure(f"{kind} {form}", text, "under 5 us", extra < 5)


def against_openblas(folder: Path, seconds: float) -> Iterator[Figure]:
    """Both are called from Python, and pack b in every call."""
    pack, a, out = load(folder, threads=1), floats(512, 512), floats(512, 512)
    for order, b in (("row", floats(512, 512)), ("column", floats(512, 512).T)):
        name = f"512x512x512, {order}-major b, against OpenBLAS"
        ours, theirs = partial(pack.gemm, a, b, out=out), partial(np.matmul, a, b, out=out)
        yield speedup(name, ours, theirs, 0.8, 4 * seconds)


def two_threads(folder: Path, seconds: float) -> Iterator[Figure]:
    """Times the C calls alone, which Python's own time would dilute."""
    packs = load(folder, threads=2), load(folder, threads=1)
    for m, n, k in [(1024, 1024, 1024), *CUBES, *FEW_ROWS]:
        a, b, packed = floats(m, k), floats(k, n), (m, n, k) in FEW_ROWS
        out = floats(m, n)
        two, one = (
            c_call_of(pack, partial(pack.gemm, a, pack.pack_weights(b) if packed else b, out=out))
            for pack in packs
        )
        name = f"{m}x{n}x{k}{', packed b' * packed}, two threads against one"
        target, time = (1.7, 8 * seconds) if m == 1024 else (NO_SLOWER, seconds / 2)
        yield speedup(name, two, one, target, time)


def main() -> int:
    parts = {"python": python_calls, "openblas": against_openblas, "threads": two_threads}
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
            print(f"{name:50}{text:38}{target:16}{'met' if met else 'MISSED'}", flush=True)
            missed |= not met
    return missed


if __name__ == "__main__":
    sys.exit(main())
