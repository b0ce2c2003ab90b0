"""When a pack's threads, agent and weights are freed."""

import copy
import gc
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from emll_tvm import PlaceError, load
from emll_tvm.places.local import Local
from emll_tvm.spec.manifest import read_manifest

ONES = np.ones((2, 2), np.float32)


@pytest.fixture
def calls(monkeypatch):
    """The names of the C functions that are called in this process."""
    gc.collect()
    names, call = [], Local.call

    def recording(self, function, *arguments):
        names.append(function)
        call(self, function, *arguments)

    monkeypatch.setattr(Local, "call", recording)
    return names


def agent_of(pack):
    return pack._session._place._process.pid


def test_a_closed_pack_refuses_calls(load_everywhere):
    with load_everywhere() as pack:
        layer = pack.linear(ONES)
    pack.close()
    for call in (lambda: pack.gemm(ONES, ONES), lambda: pack.linear(ONES), lambda: layer(ONES)):
        with pytest.raises(ValueError, match="the pack is closed"):
            call()


def test_close_frees_everything_once(host_pack, calls):
    pack = load(host_pack)
    layer = pack.linear(ONES)
    calls.clear()
    pack.close()
    assert calls == ["emll_free_weights", "emll_destroy"]
    del pack, layer
    gc.collect()
    assert len(calls) == 2


def test_weights_are_freed_with_their_last_reference(host, calls):
    weights = host.pack_weights(ONES)
    assert calls == ["emll_pack_weights"]
    del weights
    assert calls == ["emll_pack_weights", "emll_free_weights"]


def test_a_layer_keeps_its_pack_alive(host_pack, calls):
    layer = load(host_pack).linear(ONES)
    gc.collect()
    assert (layer(ONES) == 2).all()
    del layer
    assert sorted(calls[-3:-1]) == ["emll_free_prepared", "emll_free_weights"]
    assert calls[-1] == "emll_destroy"


def test_packed_weights_cannot_be_copied(host):
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(host.pack_weights(ONES))


def test_the_agent_ends_with_its_pack(arm64_pack):
    pack = load(arm64_pack, on="qemu:max")
    process = Path(f"/proc/{agent_of(pack)}")
    assert process.exists()
    del pack
    assert not process.exists()


def test_an_agent_that_dies_gives_errors_and_no_hang(arm64_pack):
    with load(arm64_pack, on="qemu:max") as pack:
        os.kill(agent_of(pack), signal.SIGKILL)
        with pytest.raises(PlaceError, match="the agent on qemu:max stopped"):
            pack.gemm(ONES, ONES)
        with pytest.raises(PlaceError, match="load the pack again"):
            pack.gemm(ONES, ONES)


def test_a_pack_rebuilt_at_the_same_path_is_loaded_anew(host_pack, tmp_path):
    """The new pack is told from the old by the name of a recipe in its kernel library."""
    path, name = tmp_path / "pack", next(iter(read_manifest(host_pack).recipes))
    with load(shutil.copytree(host_pack, path), recipe=name) as old:
        shutil.rmtree(path)
        kernels = shutil.copytree(host_pack, path) / "lib/libemll_kernels.so"
        kernels.write_bytes(kernels.read_bytes().replace(name.encode(), name.upper().encode()))
        with load(path, recipe=name.upper()) as new:
            assert (old.recipes, new.recipes) == ((name,), (name.upper(),))
            assert (old.gemm(ONES, ONES) == 2).all() and (new.gemm(ONES, ONES) == 2).all()
