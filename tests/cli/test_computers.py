"""Folders with odd names, full disks, signals, and systems that are not Linux."""

import errno
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import musl
from support.command import output_of
from support.servers import wait_until
from support.tuning import write_workloads

from emll_tvm import BuildError, Error, PackError, build, drafts, load

COMMAND = [sys.executable, "-m", "emll_tvm"]
ODD = "my%20project, J $LIB ${ORIGIN}"


@pytest.mark.parametrize("cc", [None, "gcc"])
def test_no_path_is_taken_for_a_linker_s_or_a_loader_s_syntax(tmp_path, monkeypatch, cc):
    (odd := tmp_path / ODD).mkdir()
    monkeypatch.setenv("TMPDIR", str(odd))
    monkeypatch.setattr(tempfile, "tempdir", None)
    with load(build("host", odd / "pack", ops=["gemm_s8"], cc=cc)) as pack:
        assert pack.gemm(np.int8([2, 3]), np.int8([4, 5])) == 23
    assert [each.name for each in odd.iterdir()] == ["pack"]


def test_c_finds_the_kernels_in_such_a_folder(host_pack, tmp_path):
    lib = shutil.copytree(host_pack / "lib", tmp_path / ODD)
    flags = [f"-I{host_pack}/include", f"-L{host_pack}/lib", "-lemll", "-o", tmp_path / "app"]
    subprocess.run(["gcc", musl.PROGRAM, *flags], check=True)
    environment = os.environ | {"LD_LIBRARY_PATH": "."}
    assert subprocess.check_output(tmp_path / "app", cwd=lib, env=environment).strip() == b"ok"


def test_macos_says_why_a_pack_cannot_run_there(host_pack, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(PackError, match="this computer runs macOS: name a phone"):
        load(host_pack)
    with pytest.raises(BuildError, match="not macOS: name another device"):
        build("host", tmp_path / "pack")


def test_windows_is_pointed_to_wsl_at_once(monkeypatch, tmp_path):
    with monkeypatch.context() as patch, pytest.raises(Error, match="install it in WSL"):
        patch.setattr(sys, "platform", "win32")
        build("arm64", tmp_path / "pack")


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("stop", [signal.SIGHUP, signal.SIGKILL])
def test_a_long_modelled_call_ends_with_us(arm64_pack, tmp_path, stop):
    layers = write_workloads(tmp_path, "f32p,2048,2048,2048")
    command = [*COMMAND, "bench", arm64_pack, "--on", "model:a55", "--workloads", layers]
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as bench:

        def busy():
            children = bench.children(recursive=True)
            return [x for x in children if "qemu" in x.name() and x.cpu_times().user > 1]

        wait_until(lambda: bench.poll() is not None or busy())
        children = bench.children(recursive=True)
        bench.send_signal(stop)
    assert bench.returncode == -stop
    wait_until(lambda: all(map(is_gone, children)))


def test_saving_keeps_a_file_s_mode_and_its_link(host, tmp_path):
    (file := tmp_path / "real").touch(0o600)
    (link := tmp_path / "link").symlink_to("real")
    host.save_layers(link, {"one": host.linear(np.float32([[2]]))})
    assert link.is_symlink() and file.stat().st_mode & 0o777 == 0o600
    assert host.load_layers(file)["one"](np.float32([3])) == 6
    assert sorted(tmp_path.iterdir()) == [link, file]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_save_leaves_no_draft_for_good(host, host_pack, tmp_path, stop):
    code = f"""import os, signal, sys, numpy, emll_tvm
pack = emll_tvm.load(sys.argv[1])
os.fsync = lambda _: signal.raise_signal({stop:d})
pack.save_layers(sys.argv[2], dict(one=pack.linear(numpy.float32([[2]]))))"""
    stopped = subprocess.run([sys.executable, "-c", code, host_pack, file := tmp_path / "file"])
    assert stopped.returncode == -stop
    assert bool([*tmp_path.iterdir()]) == (stop == signal.SIGKILL)
    host.save_layers(file, {"one": host.linear(np.float32([[2]]))})
    assert [*tmp_path.iterdir()] == [file]


def test_a_report_that_does_not_fit_spares_the_earlier_one(host_pack, tmp_path):
    def with_little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    (report := tmp_path / "report.json").write_text("earlier")
    layers = write_workloads(tmp_path, "f32p,4,4,4")
    command = [*COMMAND, "bench", host_pack, "--workloads", layers, "--json", report]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=with_little_room)
    assert done.returncode == 1 and "File too large" in done.stderr.splitlines()[-1]
    assert report.read_text() == "earlier" and sorted(tmp_path.iterdir()) == [layers, report]


def test_a_compiler_that_fails_on_a_full_disk_is_not_blamed(tmp_path, monkeypatch):
    (tmp_path / "cc.sh").write_text('case "$1" in -dM) gcc "$@";; *) exit 1;; esac')
    full = shutil.disk_usage(tmp_path)._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    options = ("--ops", "clamp", "--cc", f"sh {tmp_path}/cc.sh", "--out", tmp_path / "pack")
    assert "No space left on device" in output_of("build", "--device", "host", *options, status=1)


@pytest.mark.parametrize("is_folder", [False, True])
def test_a_mount_point_is_overwritten(tmp_path, monkeypatch, is_folder):
    def busy(*_):
        raise OSError(errno.EBUSY, "Device or resource busy")

    def write(target, name, text):
        (target.mkdir() or target / name if is_folder else target).write_text(text)

    monkeypatch.setattr(drafts, "_swap_folders" if is_folder else "_swap_files", busy)
    write(tmp_path / "mounted", "old", "earlier")
    with drafts.replacing(tmp_path / "mounted") as draft:
        write(draft, "new", "later")
    assert [each.read_text() for each in tmp_path.rglob("*") if each.is_file()] == ["later"]


def test_processes_that_share_a_folder_keep_their_own_drafts(tmp_path):
    """Each removes the drafts of killed processes as it makes one."""
    program = """
import pathlib, sys
from emll_tvm.drafts import DraftFolder
for _ in range(1000):
    with DraftFolder(pathlib.Path(sys.argv[1])) as folder:
        (folder / "file").write_text("mine")
        assert (folder / "file").read_text() == "mine"
"""
    children = [subprocess.Popen([sys.executable, "-c", program, tmp_path]) for _ in range(4)]
    assert [child.wait() for child in children] == [0] * 4
    assert list(tmp_path.iterdir()) == []


def test_a_stream_of_ours_is_written_to_and_never_replaced():
    for name in ("/dev/stdout", "/dev/fd/1"):
        with drafts.replacing(Path(name)) as draft:
            assert draft == Path(name)
