"""Compiles kernels to object files, on every core.

The workers are programs of their own: multiprocessing would import the caller's script again, or
fork its threads. It also keeps TVM, and an abort inside LLVM, out of the caller's process.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from emll_tvm.compiler.catalogue import Kernel
from emll_tvm.compiler.targets import Target
from emll_tvm.errors import BuildError

KERNELS_PER_WORKER = 16  # fewer do not repay importing TVM


def compile_kernels(
    kernels: list[Kernel], target: Target, folder: Path, on_done: Callable[[], None]
) -> dict[str, str]:
    """Writes NAME.o for each kernel, and returns the C parameter types of each."""
    with KernelCompiler(target, folder, len(kernels) // KERNELS_PER_WORKER) as compiler:
        compiler.compile(kernels, on_done)
        return compiler.signatures


class KernelCompiler:
    """Keeps its workers, and what they have compiled, from one call to the next."""

    def __init__(self, target: Target, folder: Path, most_workers: int) -> None:
        self._target, self._folder = target, folder
        self._count = max(1, min(os.cpu_count() or 1, most_workers))
        self._threads = ThreadPoolExecutor(self._count)
        self._running, self._workers = ExitStack(), list[_Worker]()
        self.signatures: dict[str, str] = {}

    def compile(self, kernels: Iterable[Kernel], on_done: Callable[[], None]) -> None:
        waiting = iter([kernel for kernel in kernels if kernel.name not in self.signatures])

        def feed(worker: _Worker) -> None:
            for kernel in waiting:
                self.signatures[kernel.name] = worker.compile(kernel, self._target, self._folder)
                on_done()

        try:
            # Off the main thread, where Ctrl-C could come between starting a worker and noting it.
            with ThreadPoolExecutor(1) as starter:
                starter.submit(self._start_workers).result()
            list(self._threads.map(feed, self._workers))
        except BaseException:
            self._workers = []
            self._running.close()
            raise

    def _start_workers(self) -> None:
        while len(self._workers) < self._count:
            self._workers.append(self._running.enter_context(_Worker()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()
        self._threads.shutdown()


class _Worker:
    def __enter__(self) -> "_Worker":
        self._errors = tempfile.TemporaryFile()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        )
        return self

    def __exit__(self, *_: object) -> None:
        with self._errors, self._process:
            self._process.kill()

    def compile(self, kernel: Kernel, target: Target, folder: Path) -> str:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        os.write(requests.fileno(), pickle.dumps((kernel, target, folder)))
        if signature := replies.readline().decode().strip():
            return signature
        self._errors.seek(0)
        reason = self._errors.read().decode(errors="replace").strip()
        raise BuildError(f"TVM could not compile {kernel.name}:\n{reason}")


def _requests() -> Iterator[tuple[Kernel, Target, Path]]:
    with suppress(EOFError):
        while True:
            yield pickle.load(sys.stdin.buffer)


def _serve() -> None:
    from emll_tvm.compiler.lowering import define, machine_code

    for kernel, target, folder in _requests():
        function = define(kernel, target.architecture)
        module = machine_code(function, kernel, target.os)
        module.write_to_file(str(folder / f"{kernel.name}.o"))
        print(", ".join(function.c_types), flush=True)


if __name__ == "__main__":
    _serve()
