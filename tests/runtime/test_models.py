"""Compiled models from C, through the programs c/model_*.c. They are silent when all is well."""

import shutil
import subprocess
from pathlib import Path

import pytest
from support.c_programs import SOURCES, compiled, outcome
from support.elf import Binary
from support.small_models import lay_out, model_pack

from emll_tvm.places.qemu import qemu_command
from emll_tvm.processes import zig

GLIBC = {"libc.so.6", "libdl.so.2", "libpthread.so.0"}  # one library, since glibc 2.34
ARCHIVE, FURTHER_MODEL = "tokens/lib/libemll.a", "pixels/lib/model.o"


@pytest.fixture
def tokens(tmp_path_factory, tmp_path, monkeypatch):
    """The pack of that model. The test runs in a folder with all that the programs read."""
    packs = {name: model_pack(tmp_path_factory, name) for name in ("tokens", "pixels")}
    lay_out(tmp_path, **packs)
    monkeypatch.chdir(tmp_path)
    return packs["tokens"]


def linked(name, *inputs, compiler=("gcc",)):
    source = SOURCES / f"{name}.c"
    command = [*compiler, "-Itokens/include", source, *inputs, "-pthread", "-o", name]
    subprocess.run(command, check=True)
    return f"./{name}"


@pytest.mark.parametrize("shared", [False, True], ids=["static", "shared"])
def test_good_and_bad_calls(tokens, tmp_path, shared):
    assert outcome(compiled("model_calls", tokens, tmp_path, shared=shared)) == (0, "")


def test_good_and_bad_calls_under_qemu(tmp_path_factory, tmp_path, monkeypatch):
    lay_out(tmp_path, tokens=(pack := model_pack(tmp_path_factory, "tokens", "cortex-a55")))
    monkeypatch.chdir(tmp_path)
    program = compiled("model_calls", pack, tmp_path, compiler="aarch64-linux-gnu-gcc")
    assert outcome(*qemu_command("cortex-a55"), program) == (0, "")


def test_threads_and_their_forked_children_share_a_model(tokens, tmp_path):
    assert outcome(compiled("model_threads", tokens, tmp_path, shared=True), "fork") == (0, "")


def test_only_opening_allocates(tokens):
    assert outcome(linked("model_memory", ARCHIVE)) == (0, "")


def test_two_models_with_the_shared_library(tokens, tmp_path):
    program, weights = compiled("model_pair", tokens, tmp_path, shared=True), "pixels/model.weights"
    shutil.copy("pixels/lib/libemll_kernels.so", "libpixels.so")
    assert outcome(program, "pixels") == (0, "")
    assert outcome(program, weights, "./libpixels.so") == (0, "")
    for kernels, message in {
        (): "these weights belong to other kernels",
        ("tokens/lib/libemll_kernels.so",): "these weights belong to other kernels",
        ("tokens/lib/libemll.so",): "is not the kernel library of a pack",
        ("./missing.so",): "cannot load the kernels",
    }.items():
        status, output = outcome(program, weights, *kernels)
        assert status == 1 and message in output


@pytest.mark.parametrize("compiler", [("gcc",), ("gcc", "-Wl,--gc-sections"), (zig(), "cc", "-O2")])
def test_two_models_linked_statically_in_either_order(tokens, compiler):
    for inputs in ((FURTHER_MODEL, ARCHIVE), (ARCHIVE, FURTHER_MODEL)):
        program = linked("model_pair", *inputs, compiler=compiler)
        assert outcome(program, "pixels/model.weights") == (0, "")


def test_a_model_that_was_not_linked_is_named(tokens):
    status, output = outcome(linked("model_pair", ARCHIVE), "pixels")
    assert status == 1 and "link this model's lib/model.o" in output


def test_the_libraries_need_libc_alone(tokens):
    """The tests above show the same of libemll.a and model.o, by linking them without -lm."""
    libraries = list(Path().glob("*/lib/*.so"))
    assert len(libraries) == 4
    for library in libraries:
        assert Binary(library).needed_libraries() <= GLIBC
