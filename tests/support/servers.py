"""The real programs behind each remote place, on loopback. This computer plays the device, so the
host pack runs there.

    with serving("adb", tmp_path) as device:    # or "ssh", "rpc", "tracker"
        output_of("check", host_pack, "--on", device.place)
        device.unplug()                         # from any thread; what runs there dies

For adb and ssh, PATH leads to a wrapper of the real client until the block ends. So `device.place`
works in this process and in its children. The tracker has two devices, and `unplug` takes both.
"""

import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from unittest import mock

import psutil

from emll_tvm.errors import PlaceError
from emll_tvm.places.addresses import parse_address
from emll_tvm.places.rpc import free_devices

ROOT = Path(__file__).parents[2]
KINDS = ("adb", "ssh", "rpc", "tracker")
LOOPBACK = "127.0.0.1"


class Device:
    place: str

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder, self._stack = folder, stack
        self.processes: list[subprocess.Popen] = []  # those that stand for the device

    def unplug(self) -> None:
        for process in self.processes:
            _end(process)

    def descendants(self) -> list[psutil.Process]:
        return [child for process in self.processes for child in _descendants(process)]

    def _start(self, *command: object, **environment: str) -> subprocess.Popen:
        with (self.folder / "servers.log").open("a") as log:
            process = subprocess.Popen(
                list(map(str, command)),
                env=os.environ | environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._stack.callback(_end, process)
        return process

    def _wait_until(self, ready: Callable[[], object]) -> None:
        wait_until(ready, (self.folder / "servers.log").read_text)

    def _wrap(self, name: str, *command: object) -> None:
        line = f'exec {shlex.join(map(str, command))} "$@"'
        self._stack.enter_context(program_on_path(self.folder, name, line))


class Phone(Device):
    """adbd is a shell that is open on every address, so it shares a network namespace with adb's
    server and clients alone. `plug_in` attaches one more, and gives its serial."""

    place = "adb"

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        super().__init__(folder, stack)
        self._shim = folder / "no_vsock.so"
        compile_ = ["gcc", "-shared", "-fPIC", ROOT / "tests/c/no_vsock.c", "-o", self._shim]
        subprocess.run(compile_, check=True)
        adb = ["env", _libraries(), f"HOME={folder}", f"TMPDIR={folder}", "ADB_EMU=0", "ADB_MDNS=0"]
        adb += ["ADB_USB=0", _unpacked() / "usr/bin/adb"]
        script = 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"'
        server = self._start("unshare", "-rn", "sh", "-c", script, "-", *adb, "server", "nodaemon")
        self._wait_until(lambda: _listens(server.pid, 5037))
        self._enter = ["nsenter", "-t", server.pid, "-U", "-n", "--preserve-credentials"]
        self._wrap("adb", *self._enter, *adb)
        self.serial = self.plug_in()

    def plug_in(self) -> str:
        port = 5555 + len(self.processes)
        adbd = ["env", _libraries(), f"LD_PRELOAD={self._shim}", _unpacked() / "usr/sbin/adbd"]
        process = self._start(*self._enter, *adbd, ADBD_PORT=str(port))
        self.processes.append(process)
        self._wait_until(lambda: _listens(process.pid, port))
        serial = f"{LOOPBACK}:{port}"
        _adb("connect", serial)
        _adb("-s", serial, "wait-for-device")
        return serial

    def unplug(self) -> None:
        """adb forgets a phone whose cable is pulled, but would wait for one on the network."""
        _adb("disconnect")
        super().unplug()


class Board(Device):
    """sshd sees a user of its own, who is not root, so it needs nothing to be set up. ssh reads
    `folder`/config, and finds `key` and `known_hosts` there."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        super().__init__(folder, stack)
        self.temporary, port = folder / "tmp", free_port()
        self.temporary.mkdir()
        self.place = f"ssh://tester@{LOOPBACK}:{port}"
        for key in ("key", "host_key"):
            subprocess.run(["ssh-keygen", "-qN", "", "-ted25519", "-f", folder / key], check=True)
        settings = [f"ListenAddress {LOOPBACK}:{port}", f"HostKey {folder}/host_key"]
        settings += [f"AuthorizedKeysFile {folder}/key.pub", "AuthenticationMethods publickey"]
        settings += ["StrictModes no", "PidFile none", f"SetEnv TMPDIR={self.temporary}"]
        for part in ("session", "auth"):  # later releases of sshd come in several programs
            if (program := _unpacked() / f"usr/lib/openssh/sshd-{part}").exists():
                settings.append(f"Sshd{part}Path {program}")
        files = {
            "sshd_config": "\n".join(settings),
            "passwd": f"tester:*:1000:1000::{folder}:/bin/sh\n",
            "known_hosts": f"[{LOOPBACK}]:{port} {(folder / 'host_key.pub').read_text()}",
            "config": f"IdentityFile {folder}/key\nIdentitiesOnly yes\nIdentityAgent none\n"
            f"UserKnownHostsFile {folder}/known_hosts\n",
        }
        for name, text in files.items():
            (folder / name).write_text(text)
        script = (
            'mount --bind "$0" /etc/passwd && exec unshare --map-user=1000 --map-group=1000 "$@"'
        )
        sshd = ["env", _libraries(), _unpacked() / "usr/sbin/sshd", "-Def", folder / "sshd_config"]
        server = self._start("unshare", "-rm", "sh", "-c", script, folder / "passwd", *sshd)
        self.processes.append(server)
        self._wait_until(lambda: _listens(server.pid, port))
        self._wrap("ssh", shutil.which("ssh"), "-F", folder / "config")


class RpcServer(Device):
    def __init__(self, folder: Path, stack: ExitStack, key: str = "") -> None:
        super().__init__(folder, stack)
        port = self._serve("--key", key)
        self.place = f"rpc://{LOOPBACK}:{port}/{key}".rstrip("/")
        self._wait_until(lambda: _listens(os.getpid(), port))

    def _serve(self, *options: str) -> int:
        port, process = self._start_tvm("rpc_server", *options)
        self.processes.append(process)
        return port

    def _start_tvm(self, program: str, *options: str) -> tuple[int, subprocess.Popen]:
        port = free_port()
        address = ("--host", LOOPBACK, "--port", port, "--port-end", port + 1)
        command = (sys.executable, "-m", f"tvm.exec.{program}", *address, *options)
        return port, self._start(*command, TMPDIR=str(self.folder), TVM_USE_RUNTIME_LIB="1")


class Tracker(RpcServer):
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        Device.__init__(self, folder, stack)
        port, _ = self._start_tvm("rpc_tracker")
        self.place = f"tracker://{LOOPBACK}:{port}/phone"
        self._wait_until(lambda: _listens(os.getpid(), port))
        for _ in range(2):
            self._serve("--tracker", f"{LOOPBACK}:{port}", "--key", "phone")
        self._wait_until(lambda: self.free() == 2)

    def free(self) -> int:
        with suppress(PlaceError):
            return free_devices(parse_address(*self.place.split(":", 1)))
        return 0


@contextmanager
def serving(kind: str, folder: Path, **options: str) -> Iterator[Device]:
    """Writes only into `folder`/`kind`."""
    (folder / kind).mkdir()
    with ExitStack() as stack:
        start = {"adb": Phone, "ssh": Board, "rpc": RpcServer, "tracker": Tracker}[kind]
        yield start(folder / kind, stack, **options)


@contextmanager
def program_on_path(folder: Path, name: str, script: str) -> Iterator[None]:
    program = folder / "bin" / name
    program.parent.mkdir(exist_ok=True)
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    with mock.patch.dict(os.environ, PATH=f"{program.parent}:{os.environ['PATH']}"):
        yield


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return listener.getsockname()[1]


def wait_until(ready: Callable[[], object], why_not: Callable[[], object] = str) -> None:
    deadline = time.monotonic() + 90
    while not ready():
        assert time.monotonic() < deadline, why_not()
        time.sleep(0.02)


@cache
def _unpacked() -> Path:
    return Path(subprocess.check_output([ROOT / "scripts/unpack_servers.sh"], text=True).strip())


def _libraries() -> str:
    folders = {library.parent for library in _unpacked().glob("usr/lib/*-linux-*/**/*.so*")}
    return f"LD_LIBRARY_PATH={':'.join(map(str, sorted(folders)))}"


def _adb(*arguments: str) -> None:
    subprocess.run(["adb", *arguments], check=True, capture_output=True, timeout=60)


def _listens(pid: int, port: int) -> bool:
    """In that process's network, once it is a server. Connecting would upset TVM's servers."""
    if psutil.Process(pid).name() in ("unshare", "nsenter"):
        return False
    tables = (table.read_text() for table in Path(f"/proc/{pid}/net").glob("tcp*"))
    rows = (line.split() for table in tables for line in table.splitlines())
    return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows)


def _descendants(process: subprocess.Popen) -> list[psutil.Process]:
    return psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []


def _end(process: subprocess.Popen) -> None:
    children = _descendants(process)
    process.kill()
    for child in children:
        with suppress(psutil.NoSuchProcess):
            child.kill()
    process.wait()
