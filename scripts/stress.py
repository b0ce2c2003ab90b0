#!/usr/bin/env python3
"""Runs seeded random calls of every operator, and compares each with emll_tvm.reference. Some
cases are convolutions and random graphs, which are compiled and compared with ONNX Runtime.

A case's seed fixes its operator, its arguments, its number of threads and its core. The exit status
is 1 if any case gives a wrong result, raises, crashes or hangs.
"""

import argparse
import multiprocessing
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Sequence
from ctypes import Structure, c_int64
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = str(ROOT), str(ROOT / "tests")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or it starts a thread that reports its use
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # every CPU already has a job

from stress_cases import mismatch, models  # noqa: E402

import emll_tvm  # noqa: E402
from emll_tvm.places.qemu import qemu_with_sme2  # noqa: E402

# Each core, and the device whose pack runs on it.
CORES = {
    "host": "host",
    **dict.fromkeys(("cortex-a35", "cortex-a53", "cortex-a55", "cortex-a76", "max"), "arm64"),
    **({"c1-ultra": "arm64"} if qemu_with_sme2() else {}),
    "cortex-a7": "armv7",
}
THREADS = (1, 2, 3, 4, 8)
CASES_PER_JOB = 3000  # enough to repay qemu's translation of the kernels
MODELS_PER_JOB = 30
OPSETS = (13, 14, 17, 19, 21)  # one goes with each number of threads
SECONDS_PER_CASE = 120
FORK = multiprocessing.get_context("fork")


class Job(NamedTuple):
    """Cases that share a loaded pack. It has its own process, so that a crash ends no other."""

    core: str
    threads: int
    seeds: Sequence[int]
    opset: int = 0  # of its models, if it has those instead of calls


class Tally(Structure):
    _fields_ = (("done", c_int64), ("failed", c_int64))


def jobs_for(seeds: range, cores: list[str]) -> deque[Job]:
    period, jobs = len(THREADS) * len(cores), deque[Job]()
    for offset, seed in enumerate(seeds[:period]):
        turn, threads = divmod(seed, len(THREADS))
        core, alike = cores[turn % len(cores)], seeds[offset::period]
        calls = [each for each in alike if not models.is_model(each)]
        for chosen, size, opset in (
            (calls, CASES_PER_JOB, 0),
            ([*filter(models.is_model, alike)], MODELS_PER_JOB, OPSETS[threads]),
        ):
            for first in range(0, len(chosen), size):
                jobs.append(Job(core, THREADS[threads], chosen[first : first + size], opset))
    return jobs


class Stress:
    def __init__(self, packs: Path, command: list[str]) -> None:
        self._packs, self._command = packs, command
        self.done = self.failed = 0

    def build(self, device: str) -> None:
        pack = self._packs / device
        if not (pack / "manifest.json").exists():
            command = ["emll_tvm", "build", "--device", device, "--out", str(pack)]
            subprocess.run([sys.executable, "-m", *command], cwd=ROOT, check=True)

    def run(self, jobs: deque[Job]) -> None:
        running: dict[int, tuple[BaseProcess, Job, Tally]] = {}
        while jobs or running:
            while jobs and len(running) < len(os.sched_getaffinity(0)):
                job, tally = jobs.popleft(), FORK.RawValue(Tally)
                work = self._run_models if job.opset else self._run_calls
                process: BaseProcess = FORK.Process(target=work, args=(job, tally), daemon=True)
                process.start()
                running[process.sentinel] = process, job, tally
            for sentinel in set(running).intersection(wait(list(running))):
                process, job, tally = running.pop(sentinel)
                process.join()
                if status := process.exitcode:
                    ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
                    tally.done = min(tally.done, len(job.seeds) - 1)  # it may die in closing
                    self._record(job, tally, f"the process ended: {ending}")
                if rest := job.seeds[tally.done :]:
                    jobs.append(job._replace(seeds=rest))
                self.done += tally.done
                self.failed += tally.failed

    def _run_models(self, job: Job, tally: Tally) -> None:
        signal.alarm(SECONDS_PER_CASE * len(job.seeds))
        wrong = models.mismatches(job.seeds, job.opset, job.core, job.threads)
        for seed in job.seeds:
            self._record(job, tally, wrong.get(seed))

    def _run_calls(self, job: Job, tally: Tally) -> None:
        place = "local" if job.core == "host" else f"qemu:{job.core}"
        with emll_tvm.load(self._packs / CORES[job.core], on=place, threads=job.threads) as pack:
            for seed in job.seeds:
                signal.alarm(SECONDS_PER_CASE)
                try:
                    self._record(job, tally, mismatch(seed, pack))
                except Exception as error:
                    self._record(job, tally, " ".join([repr(error), *error.__notes__]))
                    return  # the agent may be gone

    def _record(self, job: Job, tally: Tally, fault: str | None) -> None:
        if fault:
            seed = job.seeds[tally.done]
            repeat = [*self._command, "--core", job.core, "--first", str(seed), "--cases", "1"]
            where = f"seed {seed}, on {job.core} with threads={job.threads}"
            print(f"{where}: {fault}\n  {shlex.join(repeat)}", flush=True)
            tally.failed += 1
        tally.done += 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=100_000, help="how many (100000)")
    parser.add_argument("--first", type=int, default=0, help="the first case's seed (0)")
    parser.add_argument("--core", action="append", choices=CORES, help="use only those named")
    parser.add_argument(
        "--packs", type=Path, help="a folder that keeps the packs host, arm64 and armv7"
    )
    options = parser.parse_args()
    if options.cases < 1 or options.first < 0:
        parser.error("--cases must be at least 1, and --first at least 0")
    jobs = jobs_for(
        range(options.first, options.first + options.cases), options.core or list(CORES)
    )
    with tempfile.TemporaryDirectory() as temporary:
        packs = Path(options.packs or temporary).resolve()
        kept = ["--packs", str(packs)] if options.packs else []
        stress = Stress(packs, [sys.executable, sys.argv[0], *kept])
        for device in sorted({CORES[job.core] for job in jobs}):
            stress.build(device)
        stress.run(jobs)
    print(f"{stress.failed} of {stress.done} cases failed")
    return 1 if stress.failed else 0


if __name__ == "__main__":
    sys.exit(main())
