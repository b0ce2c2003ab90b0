"""A pack's agent, running as a child process and spoken to over its standard input and output."""

import os
import select
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from emll_tvm.errors import PackError, PlaceError
from emll_tvm.places.binaries import require_whole
from emll_tvm.places.place import Argument, Descriptor, PlainRunner, Runner
from emll_tvm.places.protocol import GREETING, Request
from emll_tvm.processes import Child, ending
from emll_tvm.spec.manifest import GPU_AGENT, Manifest
from emll_tvm.spec.types import Array

START_SECONDS = 120.0  # to connect, send an agent and hear its greeting
_EXIT_SECONDS = 5.0
_PIPE_BYTES = 1 << 16


def agent_file(manifest: Manifest, *, runs_here: bool, gpu: bool = False) -> Path:
    """If the pack has no GPU kernels, its usual agent says so."""
    agent = manifest.file(GPU_AGENT if gpu and manifest.gpu_kernels else "bin/emll-agent")
    require_whole(agent, manifest.architecture)
    if runs_here and not os.access(agent, os.X_OK):
        raise PackError(f"{agent} has lost its permission to run: chmod +x it")
    return agent


def pointer_bytes_of(architecture: str) -> int:
    return 4 if architecture == "armv7" else 8


class Agent:
    kernels: bytes | None = None  # it holds its own
    shares_files = True
    lingers = False  # whether it may finish its call when we have died
    timeout: float | None = None  # the seconds after which a call fails, and closes the place

    def __init__(
        self,
        place: str,
        command: Sequence[str],
        pointer_bytes: int = 8,
        pass_fds: Sequence[int] = (),
    ) -> None:
        self._pointer_bytes = pointer_bytes
        self._place, self._owner = place, os.getpid()
        self._lock = threading.RLock()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = Child(
            command,
            lingers=self.lingers,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            pass_fds=pass_fds,
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        try:
            os.set_blocking(self._requests.fileno(), False)
            self._allow(START_SECONDS)
            self._start()
        except BaseException:
            self.close()
            raise

    def call(self, function: str, *arguments: Argument) -> None:
        if os.getpid() != self._owner:  # it would take replies that are meant for its parent
            raise PlaceError(
                f"a forked child cannot share the agent on {self._place}: load the pack again"
            )
        request = Request(function, arguments, self._pointer_bytes)
        with self._lock:
            if self._requests.closed:
                raise PlaceError(f"the agent on {self._place} has stopped: load the pack again")
            try:
                self._allow(self.timeout)
                reply = self._exchange(request.message)
            except BaseException:
                self.close()  # the next reply would be taken for the answer to another request
                raise
        request.receive(reply)

    def runner(self, prepared: int) -> Runner:
        def run(a: Array, c: Array) -> None:
            read_only = np.broadcast_to(a, a.shape)  # so that it is not sent back
            self.call("emll_run_prepared", prepared, read_only, 0, c)

        return run

    def plain_runner(self, context: int, template: Descriptor) -> PlainRunner:
        return lambda gemm, a, c: self.call(
            "emll_gemm", context, Descriptor(gemm, {**template.reads, "a": a}, {"c": c})
        )

    def close(self) -> None:
        if os.getpid() != self._owner:
            return
        self._process.end()
        for stream in (self._requests, self._replies, self._errors):
            stream.close()

    def _start(self) -> None:
        if self._read(len(GREETING)) != GREETING:
            raise PlaceError(f"the agent on {self._place} is of another version: rebuild the pack")

    def _exchange(self, message: bytes) -> bytes:
        self._write(len(message).to_bytes(8, "little"))
        self._write(message)
        return self._read(int.from_bytes(self._read(8), "little"))

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        with suppress(BrokenPipeError):  # reading then reports why
            while rest:
                self._wait_for(self._requests.fileno(), select.POLLOUT)
                rest = rest[self._requests.write(rest) or 0 :]

    def _read(self, size: int) -> bytes:
        pieces = []
        while size:
            self._wait_for(self._replies.fileno(), select.POLLIN)
            pieces.append(self._replies.read(min(size, _PIPE_BYTES)))
            if not pieces[-1]:
                raise self._ending()
            size -= len(pieces[-1])
        return b"".join(pieces)

    def _allow(self, seconds: float | None) -> None:
        self._allowed, self._began = seconds, time.monotonic()

    def _wait_for(self, descriptor: int, event: int) -> None:
        poll = select.poll()
        poll.register(descriptor, event)
        if self._allowed is None:
            poll.poll()
        elif not poll.poll(max(0, self._began + self._allowed - time.monotonic()) * 1000):
            raise PlaceError(f"the agent on {self._place} did not answer in {self._allowed:g} s")

    def _ending(self) -> PlaceError:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        self._process.kill()
        self._errors.seek(0)
        return self._failure(self._process.wait(), self._errors.read().decode(errors="replace"))

    def _failure(self, status: int, errors: str) -> PlaceError:
        """For a process that has ended, from its status and its standard error."""
        reason = " ".join(errors.split()) or ending(status)
        return PlaceError(f"the agent on {self._place} stopped: {reason}")
