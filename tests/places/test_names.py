"""Names of places, and the states of adb and TVM that their real servers here cannot enter."""

import shlex
import socket
import threading

import pytest
from support.command import output_of
from support.servers import program_on_path

from emll_tvm import PlaceError
from emll_tvm.places.addresses import parse_address
from emll_tvm.places.names import describe

# As adb 34 words them, in transport.cpp, diagnose_usb.cpp, adb_client.cpp and commandline.cpp.
UNAUTHORIZED = """adb: device unauthorized.
This adb server's $ADB_VENDOR_KEYS is not set
Try 'adb kill-server' if that seems wrong.
Otherwise check for a confirmation dialog on your device."""
ADB_ERRORS = {
    "unlock it, and allow USB debugging": UNAUTHORIZED,
    "udev rules": "adb: insufficient permissions for device",
    "two versions of adb": "adb server version (39) doesn't match this client (41); killing...\n"
    "* failed to start daemon\nadb: cannot connect to daemon",
    "`adb start-server` says why": "* failed to start daemon\nadb: cannot connect to daemon",
    "Android 7 or later": "error: device only supports allocating a pty",
}


@pytest.mark.parametrize("advice", ADB_ERRORS)
def test_adbs_errors_become_one_line_of_advice(advice, host_pack, tmp_path):
    with program_on_path(tmp_path, "adb", f"echo {shlex.quote(ADB_ERRORS[advice])} >&2; exit 1"):
        for command in (("check", host_pack, "--on"), ("build", "--out", tmp_path, "--device")):
            [line] = output_of(*command, "adb", status=1).splitlines()
            assert advice in line


def test_devices_lists_a_phone_that_is_not_ready(tmp_path):
    table = "List of devices attached\nR58M1aB            unauthorized usb:1-4 transport_id:2\n"
    script = (
        f"[ $1 = devices ] && exec echo '{table}'; echo {shlex.quote(UNAUTHORIZED)} >&2; exit 1"
    )
    with program_on_path(tmp_path, "adb", script):
        *_, state, advice = output_of("devices").splitlines()
    assert state == "adb:R58M1aB  unauthorized" and "allow USB debugging" in advice


@pytest.mark.parametrize(("place", "package"), [("adb", "adb"), ("ssh://board", "openssh-client")])
def test_a_missing_client_is_named_with_its_package(place, package, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(
        PlaceError, match=f"is not installed: Debian and Ubuntu have it in {package}"
    ):
        describe(place)


def test_an_rpc_server_that_cannot_read_our_first_message():
    """It accepts the key, as every release of TVM does, and then hangs up."""

    def serve():
        link, _ = listener.accept()
        with link, link.makefile("rb") as stream:
            magic = stream.read(4)
            stream.read(int.from_bytes(stream.read(4), "little"))
            link.sendall(magic + (7).to_bytes(4, "little") + b"server:")
            stream.read(int.from_bytes(stream.read(8), "little"))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        with pytest.raises(PlaceError, match="run the same TVM release at both ends"):
            describe(f"rpc://127.0.0.1:{listener.getsockname()[1]}")


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("ssh://Board", ("", "Board", 0, "")),
        ("ssh://me@lab@pi-4.local:2222/", ("me@lab", "pi-4.local", 2222, "")),
        ("ssh://[fe80::1%eth0]:22", ("", "fe80::1%eth0", 22, "")),
        ("rpc://board:9090", ("", "board", 9090, "")),
        ("tracker://lab:9190/Pixel_6", ("", "lab", 9190, "Pixel_6")),
    ],
)
def test_an_address(name, parts):
    assert parse_address(*name.split(":", 1)) == (name, *parts)


@pytest.mark.parametrize(
    "name",
    [
        *("ssh://-oProxyCommand=id", "ssh://-l@board", "ssh://a;id", "ssh://$(id)@board"),
        *("ssh://a b", "ssh://", "ssh:board", "ssh://board:0", "ssh://board:65536", "ssh://a/b"),
        *("rpc://board", "rpc://me@board:1", "rpc://board:1/k -timeout=1", "tracker://lab:9190"),
        *("adb:-d", "adb:a\nb"),
    ],
)
def test_a_bad_name_is_refused_before_anything_runs(name, monkeypatch):
    monkeypatch.delattr("subprocess.Popen")
    monkeypatch.delattr("socket.create_connection")
    with pytest.raises(ValueError, match=r"write it as|is no serial"):
        describe(name)
