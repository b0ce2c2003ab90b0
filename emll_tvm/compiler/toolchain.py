"""Runs the C compiler: zig, or the one that the user named."""

import os
import re
import shlex
import signal
import subprocess
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.resources import files
from pathlib import Path

from emll_tvm.compiler.targets import Target
from emll_tvm.errors import BuildError

Command = Sequence[str | Path]

ZIG = str(files("ziglang") / "zig")
_ARCHITECTURES = {"__aarch64__": "arm64", "__arm__": "armv7", "__x86_64__": "x86-64"}


def checked_compiler(cc: str, target: Target) -> list[str]:
    """Splits `cc` into words, having asked the compiler what it makes code for."""
    try:
        program, *options = shlex.split(cc)
    except ValueError:
        raise BuildError(f"cc is {cc!r}; write a compiler and its options as in a shell") from None
    command = [os.path.expanduser(program), *options]
    with _started([*command, "-dM", "-E", "-x", "c", os.devnull], None) as process:
        found = _target_of(set(re.findall(r"#define (\w+)", _output(process))))
    wanted = _describe(target.architecture, target.os, target.float_abi)
    if found != wanted:
        raise BuildError(
            f"{cc} compiles for {found}, and this pack is for {wanted}: name a compiler for that, "
            "or leave --cc out"
        )
    return command


def _target_of(macros: set[str]) -> str:
    system = "android" if "__ANDROID__" in macros else "linux"
    for macro, architecture in _ARCHITECTURES.items():
        if {macro, "__linux__"} <= macros:
            return _describe(architecture, system, "hard" if "__ARM_PCS_VFP" in macros else "soft")
    return "another system"


def _describe(architecture: str, system: str, float_abi: str) -> str:
    return f"{architecture} {system}" + (f" ({float_abi}-float)" if architecture == "armv7" else "")


def run_together(commands: Iterable[Command], folder: Path | None) -> None:
    """One on each core. A failure, or Ctrl-C, ends those that are still running."""
    running: deque[subprocess.Popen[str]] = deque()
    with ExitStack() as stack:
        for command in commands:
            if len(running) == os.cpu_count():
                _output(running.popleft())
            running.append(stack.enter_context(_started(command, folder)))
        for process in running:
            _output(process)


@contextmanager
def _started(command: Command, folder: Path | None) -> Iterator[subprocess.Popen[str]]:
    try:
        process = subprocess.Popen(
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
    with process:
        try:
            yield process
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGTERM)
                process.communicate()


def _output(process: subprocess.Popen[str]) -> str:
    output, _ = process.communicate()
    if process.returncode:
        raise BuildError(f"the C compiler failed:\n{output.strip()}")
    return output
