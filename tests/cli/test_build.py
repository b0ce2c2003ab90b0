"""emll-tvm build."""

import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from support.command import output_of
from support.elf import Binary
from support.servers import wait_until

from emll_tvm import drafts
from emll_tvm.compiler import build
from emll_tvm.spec.manifest import read_manifest
from emll_tvm.spec.recipes import shipped_recipes


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def refusal(folder, *options, device="cortex-a55"):
    """What a failing build into `folder`/pack says. It must leave everything as it was."""
    before = contents(folder)
    output = output_of("build", "--device", device, "--out", folder / "pack", *options, status=1)
    assert contents(folder) == before
    return output


def test_a_pack_has_its_documented_files(arm64_pack):
    names = ["manifest.json", "include/emll.h", "bin/emll-agent", "python/emll_tvm/__init__.py"]
    names += ["lib/libemll.so", "lib/libemll_kernels.so", "lib/libemll.a"]
    assert [name for name in names if not (arm64_pack / name).is_file()] == []


def test_a_pack_for_one_core_holds_its_recipe_alone(a55_pack):
    manifest = read_manifest(a55_pack)
    assert list(manifest.recipes) == ["cortex-a55"]
    assert set(manifest.features) == {"fp16", "dotprod"}


def test_cc_names_the_compiler(a55_pack, arm64_pack):
    assert b"GCC: (" in (a55_pack / "lib/libemll.a").read_bytes()
    assert b"GCC: (" not in (arm64_pack / "lib/libemll.a").read_bytes()


def test_an_unknown_device_lists_the_known_ones(tmp_path):
    output = refusal(tmp_path, device="cortex-z9")
    assert "unknown device 'cortex-z9'" in output
    cores = [core for recipe in shipped_recipes().values() for core in recipe.cores]
    assert [name for name in ("arm64", "host", *cores) if name not in output] == []


def test_devices_of_two_architectures_are_refused(tmp_path):
    assert "differ in architecture" in refusal(tmp_path, device="cortex-a55,x86-64-v3")


@pytest.mark.parametrize(
    ("cc", "message"),
    [("no-such-cc", "cannot run the compiler no-such-cc"), ("false", "the C compiler failed")],
)
def test_a_failed_build_keeps_the_old_pack(host_pack, tmp_path, cc, message):
    shutil.copytree(host_pack, tmp_path / "pack")
    assert message in refusal(tmp_path, "--cc", cc)


@pytest.mark.parametrize("file", ["pack", "pack/notes.txt", "pack/manifest.json"])
def test_what_is_not_a_pack_is_never_deleted(tmp_path, file):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text('{"name": "a web app"}')
    assert "is not a pack" in refusal(tmp_path)


@pytest.mark.parametrize("name", ["notes.txt", "lib/libmine.so", "python/app.py"])
def test_a_file_added_to_a_pack_is_never_deleted(host_pack, tmp_path, name):
    (shutil.copytree(host_pack, tmp_path / "pack") / name).write_text("mine")
    assert f"would delete {name}" in refusal(tmp_path)


def test_a_pack_is_replaced_whole(host_pack, a55_pack, tmp_path, monkeypatch):
    def assemble(catalogue, device, linker, staged, progress):
        shutil.copytree(a55_pack, staged)

    monkeypatch.setattr(build, "assemble", assemble)
    pack = shutil.copytree(host_pack, tmp_path / "pack")
    (pack / "lib/libold.so").touch()
    manifest = pack / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"files": [', '"files": ["lib/libold.so",'))
    assert "Built" in output_of("build", "--device", "cortex-a55", "--out", pack)
    assert read_manifest(pack).device == "cortex-a55"
    assert not (pack / "lib/libold.so").exists()
    assert list(tmp_path.iterdir()) == [pack]


@pytest.mark.parametrize(
    ("device", "os", "cc", "found"),
    [
        ("cortex-a55", "linux", "arm-linux-gnueabihf-gcc", "armv7 linux (hard-float)"),
        ("cortex-a55", "android", "aarch64-linux-gnu-gcc", "arm64 linux"),
        ("cortex-a55", "linux", "aarch64-linux-gnu-gcc -D__ANDROID__", "arm64 android"),
        ("armv7", "linux", "arm-linux-gnueabihf-gcc -mfloat-abi=soft", "armv7 linux (soft-float)"),
        ("armv7", "linux", "true", "another system"),
    ],
)
def test_a_compiler_for_another_target_is_refused_at_once(
    tmp_path, monkeypatch, device, os, cc, found
):
    monkeypatch.delattr(build, "KernelCompiler")
    message = refusal(tmp_path, "--os", os, "--cc", cc, device=device)
    assert f"compiles for {found}, and this pack is for" in message


def test_cc_may_use_relative_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("cc").symlink_to(shutil.which("arm-linux-gnueabihf-gcc"))
    Path("options").write_text("-pipe")
    options = ["--ops", "clamp", "--cc", "./cc @options"]
    output_of("build", "--device", "cortex-a7", "--out", "pack", *options)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cc", "options", "pack"]
    assert Binary(Path("pack/lib/libemll_kernels.so")).needed_libraries() == set()
    assert "cases match" in output_of("check", "pack", "--on", "qemu:cortex-a7")


@pytest.mark.parametrize("exchanges", [True, False])
def test_replacing(host_pack, tmp_path, monkeypatch, exchanges):
    """Where the system can exchange two folders, the old one is never moved away first."""
    if exchanges:
        monkeypatch.setattr(Path, "rename", None)
    else:
        monkeypatch.setattr(drafts, "_RENAME_EXCHANGE", -1)
    pack = shutil.copytree(host_pack, tmp_path / "pack")
    with drafts.replacing(pack) as draft:
        (draft / "new").mkdir(parents=True)
    assert list(pack.iterdir()) == [pack / "new"]


def commands_of(processes):
    found = []
    for process in processes:
        with suppress(OSError):
            found.append(Path(f"/proc/{process.pid}/cmdline").read_text())
    return list(filter(None, found))  # one that has ended has no command


@pytest.mark.parametrize(
    ("busy", "stop"),
    [
        ("emll_tvm.compiler.objects", signal.SIGINT),
        ("sleep\0", signal.SIGINT),
        ("sleep\0", signal.SIGTERM),
        ("emll_tvm.compiler.objects", signal.SIGHUP),
    ],
    ids=["Ctrl-C in TVM", "Ctrl-C in C", "SIGTERM in C", "SIGHUP in TVM"],
)
def test_a_stopped_build_keeps_the_old_pack_and_leaves_nothing(
    host_pack, tmp_path, monkeypatch, busy, stop
):
    monkeypatch.delenv("EMLL_KERNEL_CACHE")
    shutil.copytree(host_pack, tmp_path / "pack")
    (tmp_path / "cc.sh").write_text('case "$1" in -dM) gcc "$@";; *) sleep 200; exit 1;; esac')
    before = contents(tmp_path)
    command = [sys.executable, "-m", "emll_tvm", "build", "--device", "host", "--ops", "clamp"]
    command += ["--out", tmp_path / "pack", "--cc", f"sh {tmp_path}/cc.sh"]

    def with_usual_signals():  # a background job ignores some
        signal.signal(stop, signal.SIG_DFL)

    with psutil.Popen(command, stderr=subprocess.PIPE, preexec_fn=with_usual_signals) as process:
        while busy not in "".join(commands_of(children := process.children(recursive=True))):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.2)
        process.send_signal(stop)
        said = process.communicate(timeout=100)[1].strip()
    assert (process.returncode, said) == (
        (1, b"Aborted!") if stop == signal.SIGINT else (-stop, b"")
    )
    wait_until(lambda: not commands_of(children))
    assert contents(tmp_path) == before


def test_a_link_added_to_a_pack_is_never_deleted(host_pack, tmp_path):
    (shutil.copytree(host_pack, tmp_path / "pack") / "mine").symlink_to(host_pack)
    assert "would delete mine" in refusal(tmp_path)
