"""The one way to start a program, so that none outlives us, however we end."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

from emll_tvm.errors import BuildError, Error

Command = Sequence[str | Path]

# Its input ends without a line only if we have died.
_KEEPER = 'read line || kill -s KILL -- "$1"'


def require_posix() -> None:
    if sys.platform == "win32":
        raise Error("emll-tvm does not run on Windows itself: install it in WSL (wsl --install)")


class Child(subprocess.Popen[bytes]):
    """A shell beside it ends it if we die. Linux's own way would tie it to a thread of ours.

    It has its own session, so that Ctrl-C at a prompt does not end it, and so that whatever it
    starts ends with it. But one that `prompts`, as ssh may for a password, keeps our terminal. One
    that `lingers` has to end by itself when its input does.
    """

    def __init__(
        self, command: Command, *, prompts: bool = False, lingers: bool = False, **options: Any
    ) -> None:
        self._keeper: subprocess.Popen[bytes] | None = None
        super().__init__(command, start_new_session=not prompts, **options)
        self._members, self._owner = self.pid if prompts else -self.pid, os.getpid()
        if lingers:
            return
        try:
            self._keeper = subprocess.Popen(
                [_shell(), "-c", _KEEPER, "emll-tvm", str(self._members)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
                cwd="/",
            )
        except BaseException:
            self.end()
            raise

    def kill(self) -> None:
        if self.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(self._members, signal.SIGKILL)

    def wait(self, timeout: float | None = None) -> int:
        status = super().wait(timeout)
        keeper, self._keeper = self._keeper, None
        if keeper and os.getpid() == self._owner:
            keeper.communicate(b"\n")
        return status

    def end(self) -> None:
        self.kill()
        self.wait()


def _shell() -> str:
    return "/system/bin/sh" if hasattr(sys, "getandroidapilevel") else "/bin/sh"


def finished(
    command: Command, seconds: float | None = None, prompts: bool = False
) -> subprocess.CompletedProcess[str]:
    """Raises subprocess.TimeoutExpired after `seconds`."""
    pipe, nothing = subprocess.PIPE, subprocess.DEVNULL
    with Child(command, prompts=prompts, stdin=nothing, stdout=pipe, stderr=pipe) as child:
        try:
            output, errors = (x.decode(errors="replace") for x in child.communicate(None, seconds))
        finally:
            child.end()
    return subprocess.CompletedProcess(command, child.returncode, output, errors)


def run_together(
    commands: Iterable[Command], folder: Path | None, variables: Mapping[str, str] = {}
) -> list[str]:
    """Compilers, one on each core; gives their output. A failure, or Ctrl-C, ends the others."""
    started: list[Child] = []
    lock, stopped = threading.Lock(), False

    # Off the main thread, where Ctrl-C could come between starting a process and noting it.
    def run(command: Command) -> str:
        with lock:
            if stopped:
                return ""
            started.append(process := _start(command, folder, variables))
        return _output(process)

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        try:
            return list(threads.map(run, commands))
        finally:
            with lock:
                stopped = True
            for process in started:
                process.kill()


def zig() -> str:
    return str(files("ziglang") / "zig")


def run_zig(commands: Iterable[Command], folder: Path) -> None:
    """It works in `folder`, and should be given names there. A linker takes some characters of a
    path, such as % and the comma, for its own syntax."""
    run_together(([zig(), *command] for command in commands), folder, {"TMPDIR": "."})


def _start(command: Command, folder: Path | None, variables: Mapping[str, str]) -> Child:
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    options: dict[str, Any] = {"cwd": folder, "env": {**os.environ, **variables}, **streams}
    try:
        return Child(command, **options)
    except OSError as error:
        raise BuildError(f"cannot run the compiler {command[0]}: {error.strerror}") from None


def _output(process: Child) -> str:
    output = process.communicate()[0].decode(errors="replace")
    if process.returncode:
        raise BuildError(f"the C compiler failed:\n{output.strip() or ending(process.returncode)}")
    return output


def ending(status: int) -> str:
    return signal.strsignal(-status) or "" if status < 0 else f"exit status {status}"


@contextmanager
def tidy_endings() -> Iterator[None]:
    """SIGTERM and SIGHUP still end us, but only after this block has tidied up, as for Ctrl-C.

    Handlers that the program has set stay, and only the main thread can have any.
    """
    arrived: list[int] = []

    def interrupt(number: int, _: object) -> None:
        arrived.append(number)
        if len(arrived) == 1:
            raise KeyboardInterrupt

    is_main = threading.current_thread() is threading.main_thread()
    ours = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_DFL]
    for number in ours if is_main else ():
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in ours if is_main else ():
            signal.signal(number, signal.SIG_DFL)
        if arrived:
            signal.raise_signal(arrived[0])
