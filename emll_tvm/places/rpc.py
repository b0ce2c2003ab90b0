"""A stock TVM RPC server, named directly or by a tracker. runtime/agent/rpc.c is the other end."""

import json
import math
import os
import re
import select
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from emll_tvm.errors import PlaceError
from emll_tvm.places.addresses import Address
from emll_tvm.places.agent import START_SECONDS, Agent, pointer_bytes_of
from emll_tvm.places.binaries import require_whole
from emll_tvm.places.description import Description
from emll_tvm.processes import finished
from emll_tvm.spec.manifest import Manifest

_TRACKER_MAGIC, _SUMMARY = (0x2F271).to_bytes(4, "little"), b"[6]"  # from tvm/rpc/base.py
_TRACKER_SECONDS = 20.0
_QUEUE_CHECK_MILLISECONDS = 2000
_LAST_CALL_SECONDS = 60.0
_BUSY = "it serves one client at a time: end the other, or restart the server"
_NO_SERVER = "that is no RPC server: check the port, and write tracker:// for a tracker"
_ADVICE = {
    r"No module named 'tvm": "TVM is not installed here: pip install emll-tvm",
    r"Connect to .* failed|cannot obtain address": "no RPC server answers: check the host and "
    "port, or start one there with `python -m tvm.exec.rpc_server`",
    r"cannot find server that matches key": "the server has another key, or belongs to a tracker: "
    "write rpc://HOST:PORT/KEY or tracker://HOST:PORT/KEY",
    r"is not TVM RPC server|RecvAll\(&code": _NO_SERVER,
    r"protocol version mismatch|InitRemoteSession": "the server seems to be of another version: "
    "run the same TVM release at both ends",
    r"in load_module\n": "the server cannot load the pack's library: build the pack for the "
    "server's architecture and system, and run the same TVM release at both ends",
    r"rpc\.connect\(": _NO_SERVER,  # it may hang up at any point of the handshake
}


class RpcAgent(Agent):
    shares_files, lingers = False, True

    def __init__(self, address: Address, manifest: Manifest) -> None:
        library = manifest.file("bin/emll-agent.so")
        require_whole(library, manifest.architecture)
        if address.place.startswith("tracker"):
            free_devices(address)  # a request for a key that no device has would wait for ever
        self._address = address
        command = [*_bridge(address), str(library)]
        super().__init__(address.place, command, pointer_bytes_of(manifest.architecture))

    def close(self) -> None:
        """Lets the bridge finish its call: a stock server dies if its client leaves during one."""
        if os.getpid() != self._owner or self._requests.closed:
            return
        for stream in (self._requests, self._replies, self._errors):
            stream.close()
        reaper = threading.Thread(target=self._reap, daemon=True)
        with suppress(RuntimeError):  # no thread starts while Python exits
            reaper.start()
            reaper.join(1)

    def _reap(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_LAST_CALL_SECONDS)
        super().close()

    def _start(self) -> None:
        if self._address.place.startswith("tracker"):
            self._wait_in_queue()
        self._allow(None)  # the bridge has its own time limit, which _failure reports
        super()._start()

    def _wait_in_queue(self) -> None:
        """A tracker keeps a request waiting even when its last device has gone."""
        bridge = select.poll()
        bridge.register(self._replies, select.POLLIN)
        try:
            while not bridge.poll(_QUEUE_CHECK_MILLISECONDS):
                free_devices(self._address)
        except PlaceError:
            self._process.kill()
            raise

    def _exchange(self, message: bytes) -> bytes:
        self._write(math.ceil(self.timeout or 0).to_bytes(8, "little"))
        return super()._exchange(message)

    def _failure(self, status: int, errors: str) -> PlaceError:
        return _failure(self._place, status, errors)


def describe_rpc(address: Address) -> Description:
    """Only shows that the place answers. A stock server has no function that tells its CPU, and its
    download cannot read /proc. So the architecture is empty, and Linux is assumed."""
    if address.place.startswith("tracker"):
        free_devices(address)
    else:
        done = finished(_bridge(address))
        if done.returncode:
            raise _failure(address.place, done.returncode, done.stderr)
    return Description(address.place, "", "linux", (), ())


def free_devices(tracker: Address) -> int:
    """Raises if the key has no device, free or busy. TVM's own client would retry for a minute."""
    try:
        with (
            socket.create_connection((tracker.host, tracker.port), _TRACKER_SECONDS) as link,
            link.makefile("rb") as replies,
        ):
            link.sendall(_TRACKER_MAGIC)
            if replies.read(4) != _TRACKER_MAGIC:
                raise ConnectionError(0, "it is something else")
            link.sendall(len(_SUMMARY).to_bytes(4, "little") + _SUMMARY)
            _, summary = json.loads(replies.read(int.from_bytes(replies.read(4), "little")))
    except (OSError, ValueError) as error:
        raise PlaceError(
            f"cannot reach {tracker.place}: no tracker answers "
            f"({getattr(error, 'strerror', None) or error}): check the host and port, or start one "
            "there with `python -m tvm.exec.rpc_tracker`"
        ) from None
    keys = {server["key"].removeprefix("server:") for server in summary["server_info"]}
    if tracker.key not in keys:
        others = f", or use one of its keys: {', '.join(map(repr, sorted(keys)))}" if keys else ""
        raise PlaceError(
            f"cannot reach {tracker.place}: the tracker has no device with that key: start an RPC "
            f"server with --tracker and --key {tracker.key}{others}"
        )
    return int(summary["queue_info"].get(tracker.key, {}).get("free", 0))


def _bridge(address: Address) -> list[str]:
    program, kind = Path(__file__).with_name("rpc_bridge.py"), address.place.partition(":")[0]
    arguments = (kind, address.host, address.port, address.key, int(START_SECONDS))
    return [sys.executable, "-P", str(program), *map(str, arguments)]


def _failure(place: str, status: int, errors: str) -> PlaceError:
    if status == -signal.SIGALRM:
        return PlaceError(f"cannot reach {place}: no answer in {START_SECONDS:g} s; {_BUSY}")
    for pattern, advice in _ADVICE.items():
        if re.search(pattern, errors):
            return PlaceError(f"cannot reach {place}: {advice}")
    return PlaceError(
        f"the session on {place} ended, by a crash or a broken connection: check that the server "
        "runs, and repeat the command"
    )
