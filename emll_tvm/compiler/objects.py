"""Compiles kernels to object files, on every core.

The workers are programs of their own: multiprocessing would import the caller's script again, or
fork its threads. It also keeps TVM, and an abort inside LLVM, out of the caller's process.
"""

import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE

from emll_tvm.compiler import kernel_cache
from emll_tvm.compiler.kernels import Kernel
from emll_tvm.compiler.targets import Target
from emll_tvm.errors import BuildError
from emll_tvm.processes import Child, ending

KERNELS_PER_WORKER = 16  # fewer do not repay importing TVM
_MOST_TOLD = 2000  # characters, from the end of a failure's trace


class KernelCompiler(ExitStack):
    """Keeps its workers, and what they have compiled, from one call to the next."""

    def __init__(self, target: Target, folder: Path, most_workers: int = sys.maxsize) -> None:
        super().__init__()
        self._target, self._folder = target, folder
        self._count = max(1, min(os.cpu_count() or 1, most_workers))
        self._threads = self.enter_context(ThreadPoolExecutor(self._count))
        self._running = self.enter_context(ExitStack())
        self._workers, self._compiled = list[_Worker](), set[str]()

    def compile(
        self, kernels: Iterable[Kernel], on_done: Callable[[], None] = lambda: None
    ) -> None:
        """Writes NAME.o for each kernel."""
        missing = []
        for kernel in (kernel for kernel in kernels if kernel.name not in self._compiled):
            if kernel_cache.fetch(kernel, self._target, self._folder / f"{kernel.name}.o"):
                self._compiled.add(kernel.name)
                on_done()
            else:
                missing.append(kernel)
        waiting = iter(missing)

        def feed(worker: _Worker) -> None:
            for kernel in waiting:
                worker.compile(kernel, self._target, self._folder)
                kernel_cache.keep(kernel, self._target, self._folder / f"{kernel.name}.o")
                self._compiled.add(kernel.name)
                on_done()

        try:
            # Off the main thread, where Ctrl-C could come between starting a worker and noting it.
            with ThreadPoolExecutor(1) as starter:
                starter.submit(self._start_workers, len(missing)).result()
            list(self._threads.map(feed, self._workers))
        except BaseException:
            self._workers = []
            self._running.close()
            raise

    def _start_workers(self, kernels: int) -> None:
        while len(self._workers) < min(self._count, kernels):
            self._workers.append(self._running.enter_context(_Worker()))


class _Worker(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._errors = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        command = [sys.executable, "-P", "-m", __name__]
        env = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        self._process = Child(command, stdin=PIPE, stdout=PIPE, stderr=self._errors, env=env)
        self.callback(self.enter_context(self._process).kill)

    def compile(self, kernel: Kernel, target: Target, folder: Path) -> None:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        os.write(requests.fileno(), pickle.dumps((kernel, target, folder)))
        if not replies.readline():
            self._errors.seek(0)
            reason = self._errors.read().decode(errors="replace").strip()[-_MOST_TOLD:]
            reason = reason or ending(self._process.wait())
            raise BuildError(f"TVM could not compile {kernel.name}:\n{reason}")


def _serve() -> None:
    from emll_tvm.compiler.lowering import define, machine_code

    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        kernel, target, folder = pickle.load(sys.stdin.buffer)
        module = machine_code(define(kernel, target.architecture), kernel, target.os)
        module.write_to_file(str(folder / f"{kernel.name}.o"))
        print("done", flush=True)


if __name__ == "__main__":
    _serve()
