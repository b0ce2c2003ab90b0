"""Each remote place, through its real client and server on loopback."""

import select
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
from support.command import output_of
from support.elf import Binary
from support.servers import KINDS, free_port, program_on_path, serving, wait_until

from emll_tvm import PackError, PlaceError, load
from emll_tvm.api.pack import Pack
from emll_tvm.api.session import Session
from emll_tvm.places.names import describe, open_agent, places_at
from emll_tvm.spec.manifest import read_manifest

ENDLESS_LOOP = {"x86-64": b"\xeb\xfe", "arm64": b"\x00\x00\x00\x14"}
ONES = np.ones((64, 64), "f4")


@pytest.fixture(scope="module")
def small_pack(built_pack):
    return built_pack("host", "--ops", "gemm_f32", name="host-f32")


@pytest.fixture(scope="module")
def hanging_pack(small_pack, tmp_path_factory):
    """Its GEMM kernels never return. The library for RPC has the same code, without the names."""
    pack = shutil.copytree(small_pack, tmp_path_factory.mktemp("hanging") / "pack")
    manifest, agent = read_manifest(pack), Binary(pack / "bin/emll-agent")
    loop, whole = ENDLESS_LOOP[manifest.architecture], agent.path.read_bytes()
    for name in (name for name in manifest.kernels if "_gemm_" in name):
        start = next(agent.elf.address_offsets(agent.address_of(name)))
        code = whole[start:][: agent.symbols[name]["st_size"]]
        for file in (pack / "bin").iterdir():
            file.write_bytes(file.read_bytes().replace(code, loop + code[len(loop) :]))
    return pack


def hang(hanging_pack, place, timeout):
    agent = open_agent(read_manifest(hanging_pack), place)
    pack = Pack(Session(agent, threads=1))
    agent.timeout = timeout
    return lambda: pack.gemm(ONES, ONES)


def assert_multiplies(pack):
    """Small integers, so the sums are exact; and more bytes than any pipe holds."""
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 400, 400))
    assert np.array_equal(pack.gemm(a.astype("f4"), b.astype("f4")), a @ b)


def pushed_agents(device):
    def file_of(process):
        try:
            return [Path(word) for word in process.cmdline()[:1] if "emll-agent." in word]
        except psutil.NoSuchProcess:
            return []

    return [file for process in device.descendants() for file in file_of(process)]


def relay_as_another_version(listener, port):
    """To the server, the client then seems to speak protocol 9.9.9."""
    with listener.accept()[0] as client, socket.create_connection(("127.0.0.1", port)) as server:
        peers = {client: server, server: client}
        while data := (source := select.select(list(peers), [], [])[0][0]).recv(4096):
            peers[source].sendall(data.replace(b"0.8.0", b"9.9.9"))


def refusal(*arguments):
    [line] = output_of(*arguments, status=1).splitlines()
    return line


@pytest.mark.parametrize("kind", KINDS)
def test_a_place_computes_and_outlives_faults_until_it_is_unplugged(
    kind, small_pack, hanging_pack, tmp_path
):
    """One test, since TVM's servers take seconds to start."""
    with serving(kind, tmp_path) as device:
        assert places_at(device.place) == (2 if kind == "tracker" else 1)

        crashing = open_agent(read_manifest(small_pack), device.place)
        with pytest.raises(PlaceError, match=r"stopped: .*Segmentation fault|by a crash"):
            crashing.call("emll_destroy", 8)

        call = hang(hanging_pack, device.place, timeout=0.3)
        with pytest.raises(PlaceError, match=r"did not answer in 0\.3 s"):
            call()
        with pytest.raises(PlaceError, match="has stopped"):
            call()
        wait_until(lambda: not pushed_agents(device))
        if kind == "tracker":
            wait_until(lambda: device.free() == 2)

        with load(small_pack, on=device.place) as pack:
            assert_multiplies(pack)

        call = hang(hanging_pack, device.place, timeout=None)
        threading.Timer(0.2, device.unplug).start()
        with pytest.raises(PlaceError, match=r"^[^\n]*, and repeat the command$"):
            call()
        advice = {
            "adb": "adb sees no device: plug the phone in",
            "ssh": "it refused the connection: start sshd",
            "rpc": "no RPC server answers: check the host and port",
            "tracker": "no device with that key: start an RPC server with --tracker",
        }
        wait_until(lambda: all(process.poll() for process in device.processes))
        assert advice[kind] in refusal("check", small_pack, "--on", device.place)


def test_a_local_agent_may_crash_or_hang(small_pack, hanging_pack):
    with pytest.raises(PlaceError, match="Segmentation fault"):
        open_agent(read_manifest(small_pack), "local").call("emll_destroy", 8)
    with pytest.raises(PlaceError, match=r"did not answer in 0\.1 s"):
        hang(hanging_pack, "local", timeout=0.1)()


@pytest.mark.parametrize("kind", ["adb", "ssh"])
def test_users_of_a_shell_do_not_clash_and_leave_no_file(kind, small_pack, tmp_path):
    with serving(kind, tmp_path) as device:
        with ThreadPoolExecutor() as threads:
            packs = list(threads.map(lambda _: load(small_pack, on=device.place), range(3)))
        files = pushed_agents(device)
        assert len(set(files)) == 3 and not any(file.exists() for file in files)
        for pack in packs:
            with pack:
                assert_multiplies(pack)
        wait_until(lambda: not device.descendants())

        assert "cases match" in output_of("check", small_pack, "--on", device.place)
        there, here = describe(device.place), describe("local")
        assert (there.features, there.clusters) == (here.features, here.clusters)


def test_a_tracker_gives_each_user_a_device(small_pack, tmp_path):
    with serving("tracker", tmp_path) as tracker:
        assert describe(tracker.place).clusters == ()
        with load(small_pack, on=tracker.place) as one, load(small_pack, on=tracker.place) as two:
            assert tracker.free() == 0
            assert_multiplies(one)
            assert_multiplies(two)
            assert "one of its keys: 'phone'" in refusal("devices", f"{tracker.place}s")
            threading.Timer(0.5, tracker.unplug).start()  # while a third user waits
            assert "no device with that key" in refusal("check", small_pack, "--on", tracker.place)
        server = tracker.place.replace("tracker", "rpc")
        assert "no RPC server: check the port" in refusal("devices", server)
    assert "no tracker answers" in refusal("devices", f"tracker://127.0.0.1:{free_port()}/phone")


def test_an_rpc_server_with_a_key(small_pack, arm64_pack, tmp_path):
    with serving("rpc", tmp_path, key="board") as server:
        assert "has another key" in refusal("devices", server.place.removesuffix("/board"))
        assert "cannot tell its cores" in output_of("devices", server.place)
        if describe("local").architecture != "arm64":
            assert "cannot load the pack's" in refusal("check", arm64_pack, "--on", server.place)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = urlsplit(server.place).port
            threading.Thread(target=relay_as_another_version, args=(listener, port)).start()
            place = f"rpc://127.0.0.1:{listener.getsockname()[1]}/board"
            assert "seems to be of another version" in refusal("devices", place)


def test_several_phones(small_pack, tmp_path):
    with serving("adb", tmp_path) as phone:
        second = phone.plug_in()
        assert "name one as adb:SERIAL" in refusal("check", small_pack, "--on", "adb")
        assert "no device with that serial" in refusal("devices", "adb:$(touch pwned)")
        with load(small_pack, on=f"adb:{second}") as pack:
            assert_multiplies(pack)

        phone.processes[0].kill()
        wait_until(lambda: f"adb:{phone.serial}  offline\n" in output_of("devices"))
        assert "the phone is offline" in refusal("devices", f"adb:{phone.serial}")
        assert f"adb:{second}  {describe('local').architecture} linux" in output_of("devices")

        out = tmp_path / "pack"
        output_of("build", "--device", f"adb:{second}", "--ops", "sum", "--out", out)
        assert read_manifest(out).recipes.keys() <= read_manifest(small_pack).recipes.keys()


def test_what_goes_wrong_on_a_board(small_pack, armv7_pack, tmp_path):
    with serving("ssh", tmp_path) as board:
        if describe("local").architecture == "x86-64":
            with pytest.raises(PackError, match=r"is for armv7, and ssh:.* is x86-64: build a"):
                load(armv7_pack, on=board.place)

        other = shutil.copytree(small_pack, tmp_path / "other")
        agent = other / "bin/emll-agent"
        agent.write_bytes(agent.read_bytes().replace(b"emll-agent 1\n", b"emll-agent 9\n"))
        assert "of another version: rebuild the pack" in refusal(
            "check", other, "--on", board.place
        )

        agent.write_bytes(agent.read_bytes().replace(b"/ld-linux", b"/no-linux"))
        assert "cannot run the agent" in refusal("check", other, "--on", board.place)
        wait_until(lambda: not list(board.temporary.iterdir()))

        chatty = f'echo Welcome; exec {shutil.which("ssh")} "$@"'
        with program_on_path(tmp_path, "ssh", chatty), load(small_pack, on=board.place) as pack:
            assert_multiplies(pack)

        known, key = board.folder / "known_hosts", (board.folder / "key.pub").read_text()
        (board.folder / "key.pub").unlink()
        assert "none of your keys" in refusal("devices", board.place)
        known.write_text(f"{known.read_text().split()[0]} {key}")
        assert "host key has changed" in refusal("devices", board.place)
        known.unlink()
        assert "host key is unknown: log in once" in refusal("devices", board.place)
