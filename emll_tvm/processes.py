"""Runs programs, such as the C compiler, so that none outlives a failure or Ctrl-C."""

import os
import signal
import subprocess
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from emll_tvm.errors import BuildError

Command = Sequence[str | Path]

ZIG = str(files("ziglang") / "zig")


def run_together(commands: Iterable[Command], folder: Path | None) -> list[str]:
    """One on each core; gives their output. A failure, or Ctrl-C, ends those still running."""
    started: list[subprocess.Popen[str]] = []
    lock, stopped = threading.Lock(), False

    # Off the main thread, where Ctrl-C could come between starting a process and noting it.
    def run(command: Command) -> str:
        with lock:
            if stopped:
                return ""
            started.append(process := _start(command, folder))
        return _output(process)

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        try:
            return list(threads.map(run, commands))
        finally:
            with lock:
                stopped = True
            for process in started:
                if process.returncode is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGTERM)


def _start(command: Command, folder: Path | None) -> subprocess.Popen[str]:
    try:
        return subprocess.Popen(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            process_group=0,  # a compiler starts further programs, which must end with it
        )
    except OSError as error:
        raise BuildError(f"cannot run the compiler {command[0]}: {error.strerror}") from None


def _output(process: subprocess.Popen[str]) -> str:
    output, _ = process.communicate()
    if process.returncode:
        raise BuildError(f"the C compiler failed:\n{output.strip()}")
    return output
