"""A program that passes for an agent, and hands each request to one on a TVM RPC server.

    rpc_bridge.py rpc|tracker HOST PORT KEY SECONDS_TO_START [LIBRARY]

TVM's client cannot be interrupted, so it gets this process of its own. With no library, the program
only connects. Before each request come its time limit in seconds, or 0, and its length.
"""

import os
import signal
import socket
import stat
import sys
from contextlib import suppress
from typing import Any, BinaryIO

# A link that stays silent for 20 s has broken. The server's kernel answers even during a long call.
_PROBES = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3, "TCP_USER_TIMEOUT": 20_000}


def _connect(kind: str, host: str, port: int, key: str) -> Any:
    os.environ["TVM_USE_RUNTIME_LIB"] = "1"  # without its compiler, TVM loads sooner
    from tvm import rpc

    if kind == "tracker":
        return rpc.connect_tracker(host, port).request(key)
    return rpc.connect(host, port, key)


def _probe_connections() -> None:
    """TVM does not give out its socket, but this process has no other."""
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                with socket.socket(fileno=os.dup(descriptor)) as link:
                    link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                    for option in _PROBES.keys() & vars(socket).keys():
                        link.setsockopt(socket.IPPROTO_TCP, vars(socket)[option], _PROBES[option])


def _relay(serve: Any, requests: BinaryIO, replies: BinaryIO) -> None:
    replies.write(serve())  # the greeting
    replies.flush()
    signal.alarm(0)
    while len(header := requests.read(16)) == 16:
        seconds, size = (int.from_bytes(word, "little") for word in (header[:8], header[8:]))
        if len(request := requests.read(size)) < size:
            return
        reply = serve(request, seconds)
        replies.write(len(reply).to_bytes(8, "little"))
        replies.write(reply)
        replies.flush()


def main(kind: str, host: str, port: str, key: str, seconds: str, library: str = "") -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # for whatever TVM prints
    signal.alarm(int(seconds))
    session = _connect(kind, host, int(port), key)
    if library:
        _probe_connections()
        session.upload(library)
        module = session.load_module(os.path.basename(library))
        _relay(module["emll_serve"], sys.stdin.buffer, replies)


if __name__ == "__main__":
    main(*sys.argv[1:])
