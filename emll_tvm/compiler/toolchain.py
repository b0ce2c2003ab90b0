"""Runs the C compiler: zig, or the one that the user named."""

import os
import re
import shlex
import signal
import subprocess
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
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
    [macros] = run_together([[*command, "-dM", "-E", "-x", "c", os.devnull]], None)
    found = _target_of(set(re.findall(r"#define (\w+)", macros)))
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
