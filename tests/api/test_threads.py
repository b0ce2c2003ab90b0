"""A pack among Python's threads and processes."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest

from emll_tvm import load

FORK = """
import os, sys, numpy, emll_tvm
pack, ones = emll_tvm.load(sys.argv[1], threads=3), numpy.ones((400, 400), "f4")
def works():
    return (pack.gemm(ones, ones) == 400).all()
assert works()
if not (child := os.fork()):
    os._exit(0 if works() else 1)
print(works(), os.waitpid(child, 0)[1])
"""


def test_python_runs_during_a_product(host):
    """Only a thread that holds the GIL in the middle of the call can see half a result."""
    ones = np.ones((8, 400, 400), np.float32)

    def sees_half_a_result(threads):
        out = np.zeros_like(ones)
        call = threads.submit(host.gemm, ones, ones, out=out)
        while not call.done():
            if out[0, 0, 0] and not out[-1, -1, -1]:
                return True
        call.result()
        return False

    with ThreadPoolExecutor(1) as threads:
        assert any(sees_half_a_result(threads) for _ in range(200))


def test_threads_share_a_pack(load_everywhere):
    operands = np.random.default_rng(0).integers(-9, 9, (24, 2, 40, 40)).astype(np.float32)
    with load_everywhere(threads=2) as pack, ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda pair: pack.linear(pair[1].T)(pair[0]), operands))
    np.testing.assert_array_equal(found, operands[:, 0] @ operands[:, 1])


def test_threads_share_a_layer(host):
    """Each call has its own rows and zero point, and the GIL changes hands during it."""
    weight = np.random.default_rng(0).integers(-9, 9, (64, 64), np.int8)
    layer = host.linear(weight)

    def is_right(n):
        found = layer(np.full((1 + n % 50, 64), 1, np.int8), x_zero_point=n % 100)
        return (found == (1 - n % 100) * weight.sum(1)).all()

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_right, range(2000)))


def test_a_pack_closed_under_running_layers_is_destroyed_once(host_pack):
    ones = np.ones((64, 64), np.float32)

    def call_until_closed(layer, started):
        with pytest.raises(ValueError, match="the pack is closed"):
            started.wait()
            while True:
                assert (layer(ones) == 64).all()

    with ThreadPoolExecutor(3) as threads:
        for _ in range(50):
            pack, started = load(host_pack, threads=1), threading.Barrier(4)
            layer, place = pack.linear(ones), pack._session._place
            place.call = Mock(wraps=place.call)
            callers = [threads.submit(call_until_closed, layer, started) for _ in range(3)]
            started.wait()
            layer(ones)
            pack.close()
            for caller in callers:
                caller.result()
            functions = [call.args[0] for call in place.call.call_args_list]
            assert functions.count("emll_prepare_gemm") == functions.count("emll_free_prepared")
            others = [name for name in functions if "prepare" not in name]
            assert others == ["emll_free_weights", "emll_destroy"]
            assert functions[-1] == "emll_destroy"


def test_threads_share_the_pool_of_a_pack(host_pack):
    operands = np.random.default_rng(0).integers(-9, 9, (24, 2, 300, 300)).astype(np.float32)
    with load(host_pack, threads=3) as pack, ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda pair: pack.gemm(*pair), operands))
    np.testing.assert_array_equal(found, operands[:, 0] @ operands[:, 1])


def test_a_threaded_product_works_on_both_sides_of_a_fork(host_pack):
    output = subprocess.check_output(
        [sys.executable, "-c", FORK, host_pack], text=True, timeout=120
    )
    assert output.split() == ["True", "0"]


def test_a_forked_child_cannot_disturb_its_parents_agent(arm64_pack):
    script = """
import os, sys, numpy as np, emll_tvm
pack, ones = emll_tvm.load(sys.argv[1], on="qemu:max"), np.ones(3, np.float32)
if not os.fork():
    try:
        pack.gemm(ones, ones)
    except emll_tvm.PlaceError as error:
        print(error, flush=True)
    sys.exit()
os.wait()
print(pack.gemm(ones, ones))
"""
    child, parent = subprocess.check_output(
        [sys.executable, "-c", script, arm64_pack], text=True
    ).splitlines()
    assert "load the pack again" in child and parent == "3.0"


def test_dropped_weights_are_freed_while_another_call_runs(host):
    started, release = threading.Event(), threading.Event()
    place, freed = host._session._place, []
    real_call = place.call

    def call(function, *arguments):
        if function == "emll_gemm":
            started.set()
            release.wait()
        freed.append(function == "emll_free_weights")
        real_call(function, *arguments)

    place.call, ones = call, np.ones((2, 2), np.float32)
    running = threading.Thread(target=host.gemm, args=(ones, ones))
    running.start()
    started.wait()
    for _ in range(10):
        host.pack_weights(ones)
    count = sum(freed)
    release.set()
    running.join()
    assert count >= 9
