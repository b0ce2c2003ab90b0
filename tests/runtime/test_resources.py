"""Memory and threads: they do not grow, and running out of them gives a status."""

import subprocess
import sys

import pytest
from support.c_programs import SOURCES, outcome

WRAPPED = {"malloc", "calloc", "posix_memalign", "free", "pthread_create", "pthread_join"}
UNWRAPPED = {"realloc", "aligned_alloc", "memalign", "strdup", "strndup", "asprintf"}

# In a process of its own, where no other test's garbage comes and goes.
PYTHON_CALLS = """
import gc, os, sys
from pathlib import Path
import numpy as np
import emll_tvm

pack = emll_tvm.load(sys.argv[1], threads=2)
real, byte = np.ones((3, 3), np.float32), np.ones((3, 3), np.uint8)
layer = pack.linear(real)

def refused():
    try:
        pack.gemm(real, real, clamp=(1, 0))
    except ValueError:
        return
    sys.exit("an empty clamp was accepted")

calls = [
    lambda: pack.gemm(real, real),
    lambda: layer(real),
    lambda: pack.pack_weights(real),
    lambda: pack.tflite.gemm(pack.tflite.Matrix(real, 0, "always"), real),
    lambda: pack.acl.gemmlowp().prepare(byte),
    lambda: pack.emll.quantize(real, np.uint8),
    lambda: pack.meta.clamp(byte, 0, 1),
    lambda: pack.onnx.dynamic_quantize_linear(real),
    lambda: pack.emll.sum(byte, 0),
    refused,
]
for count in (2_000, 100_000):
    for n in range(count):
        calls[n % len(calls)]()
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    print(pages * os.sysconf("SC_PAGESIZE"), sys.getallocatedblocks())
"""


@pytest.fixture(scope="module")
def counting_program(host_pack, tmp_path_factory):
    program = tmp_path_factory.mktemp("resources") / "resources"
    # Otherwise gcc assumes that malloc leaves the counts alone.
    command = ["gcc", "-O1", "-fno-builtin", "-Wall", "-Wextra", "-Werror", "-pthread"]
    command += [f"-Wl,--wrap={name}" for name in WRAPPED]
    command += [f"-I{host_pack}/include", SOURCES / "resources.c", host_pack / "lib/libemll.a"]
    subprocess.run([*command, "-o", program], check=True)
    return program


def test_the_runtime_allocates_in_no_other_way(host_pack):
    imports = subprocess.check_output(["nm", "-u", host_pack / "lib/libemll.a"], text=True).split()
    assert WRAPPED.issubset(imports) and UNWRAPPED.isdisjoint(imports)


def test_each_failed_allocation_or_thread_start_gives_a_status(counting_program):
    assert outcome(counting_program, "failures") == (0, "")


def test_scratch_does_not_grow_at_ten_times_the_size(counting_program):
    assert outcome(counting_program, "scratch") == (0, "")


def test_memory_stays_flat_over_100_000_calls_from_c(counting_program):
    assert outcome(counting_program, "repetition") == (0, "")


def test_memory_stays_flat_over_100_000_calls_from_python(host_pack):
    command = [sys.executable, "-c", PYTHON_CALLS, host_pack]
    report = subprocess.check_output(command, cwd=host_pack / "python", text=True)
    resident, objects, later_resident, later_objects = map(int, report.split())
    # Each kind of call is made 10,000 times, and the smallest leak would be 32 bytes or an object.
    assert later_resident - resident < 256 * 1024 and later_objects - objects < 1000
