#!/usr/bin/env python3
"""Times whole models on this computer by the real clock, in turns with ONNX Runtime.

Each time is the least of its samples, since other work on the machine only ever adds to it. A start
is measured in a new process, after the imports, with the files in the page cache.
"""

import re
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import click
import numpy as np
from listed_models import LISTED, Feed, Trial, listed, onnxruntime

import emll_tvm

Runner = Callable[[Feed], object]
STARTS = 3


def open_ours(pack: Path, threads: int = 1) -> Runner:
    return emll_tvm.load_model(pack, threads=threads).run


def open_theirs(file: Path) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return partial(onnxruntime.InferenceSession(file, options).run, None)


def least_times(runners: list[Runner], feed: Feed, seconds: float) -> list[float]:
    """A turn is two runs, so that the second finds the caches as its own engine leaves them."""
    least, end = [np.inf] * len(runners), time.perf_counter() + seconds
    while time.perf_counter() < end:
        for number, run in [pair for pair in enumerate(runners) for _ in range(2)]:
            start = time.perf_counter()
            run(feed)
            least[number] = min(least[number], time.perf_counter() - start)
    return least


def _memory(field: str) -> int:
    (kib,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kib) << 10


def _first_result(opener: Callable[[], Runner], feed: Feed) -> tuple[float, int]:
    Path("/proc/self/clear_refs").write_text("5")  # which resets the peak
    before, start = _memory("VmRSS"), time.perf_counter()
    (run := opener())(feed)
    seconds = time.perf_counter() - start
    run(feed)
    return seconds, _memory("VmHWM") - before


def start_of(opener: Callable[[], Runner], feed: Feed) -> tuple[float, int]:
    """The time to the first result, and the most that the process then grows by."""
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        return min(pool.submit(_first_result, opener, feed).result() for _ in range(STARTS))


def measure(trial: Trial, pack: Path, seconds: float) -> float:
    """Prints a row of the table, and gives the speedup on one thread."""
    (feed,), openers = trial.feeds, (partial(open_ours, pack), partial(open_theirs, trial.file))
    runners = [*(opener() for opener in openers), open_ours(pack, threads=2)]
    one, two = (runner(feed) for runner in runners[::2])
    assert isinstance(one, dict) and isinstance(two, dict)
    if not all(one[name].tobytes() == two[name].tobytes() for name in one):
        raise click.ClickException(f"{trial.name} gives other bits on two threads")
    ours, theirs, threaded = least_times(runners, feed, seconds)
    (our_start, our_peak), (their_start, their_peak) = (start_of(x, feed) for x in openers)
    cells = [
        trial.name,
        f"{ours * 1e3:.2f} / {theirs * 1e3:.2f}",
        f"{theirs / ours:.2f}x",
        f"{ours / threaded:.2f}x",
        f"{our_start * 1e3:.0f} / {their_start * 1e3:.0f}",
        f"{our_peak / 1e6:.0f} / {their_peak / 1e6:.0f}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return theirs / ours


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice([*LISTED]))
@click.option("--seconds", default=5.0, help="Of samples, for each model.")
def main(names: list[str], seconds: float) -> None:
    print("| Model | A run, ms | Speed | Two threads | First result, ms | Memory, MB |")
    print("| --- " * 6 + "|")
    gains = []
    with tempfile.TemporaryDirectory() as work:
        for trial in (listed(name, Path(work)) for name in names or LISTED):
            pack = emll_tvm.compile(trial.file, "host", Path(work, trial.name), shapes=trial.shapes)
            gains.append(measure(trial, pack, seconds))
    print(f"\nMean {statistics.geometric_mean(gains):.2f}x ONNX Runtime, worst {min(gains):.2f}x")


if __name__ == "__main__":
    main()
