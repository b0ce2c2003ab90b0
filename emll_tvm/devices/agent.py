"""A pack's agent, running as a child process and spoken to over its standard input and output."""

import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress

from emll_tvm.devices.place import Argument
from emll_tvm.devices.protocol import GREETING, Request
from emll_tvm.errors import PlaceError


class Agent:
    kernels: bytes | None = None  # it holds its own

    def __init__(self, place: str, command: Sequence[str], pointer_bytes: int = 8) -> None:
        self._pointer_bytes = pointer_bytes
        self._place, self._owner = place, os.getpid()
        self._lock = threading.RLock()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        # In its own session, so that Ctrl-C at a prompt does not end it. It ends with its input.
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        try:
            if self._read(len(GREETING)) != GREETING:
                raise PlaceError(
                    f"the agent on {place} is of another version: build the pack again"
                )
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
                reply = self._exchange(request.message)
            except BaseException:
                self.close()  # the next reply would be taken for the answer to another request
                raise
        request.receive(reply)

    def close(self) -> None:
        if os.getpid() != self._owner:
            return
        self._process.kill()
        self._process.wait()
        for stream in (self._requests, self._replies, self._errors):
            with suppress(BrokenPipeError):
                stream.close()

    def _exchange(self, message: bytes) -> bytes:
        with suppress(BrokenPipeError):  # reading then reports why
            self._requests.write(len(message).to_bytes(8, "little"))
            self._requests.write(message)
            self._requests.flush()
        return self._read(int.from_bytes(self._read(8), "little"))

    def _read(self, size: int) -> bytes:
        data = self._replies.read(size)
        if len(data) == size:
            return data
        status = self._process.wait()
        self._errors.seek(0)
        reason = " ".join(self._errors.read().decode(errors="replace").split())
        ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        raise PlaceError(f"the agent on {self._place} stopped: {reason or ending}")
