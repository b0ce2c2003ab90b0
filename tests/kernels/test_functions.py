"""The elementary functions against float64, on the host and under qemu for both kinds of Arm."""

import ctypes
import inspect
import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest
from scipy import special
from support.elf import Binary
from tvm import te

from emll_tvm.compiler.kernels import Kernel
from emll_tvm.compiler.lowering import machine_code
from emll_tvm.compiler.targets import target_for
from emll_tvm.kernels.compute import functions
from emll_tvm.kernels.compute.arithmetic import let, wide
from emll_tvm.kernels.compute.functions import ERRORS, LARGEST_ANGLE
from emll_tvm.kernels.schedules.columns import Span
from emll_tvm.kernels.schedules.function import CFunction, Strided

HOST = {"x86_64": "x86-64", "aarch64": "arm64"}[platform.machine()]
QEMU = {"arm64": ["qemu-aarch64", "-cpu", "cortex-a53"], "armv7": ["qemu-arm", "-cpu", "cortex-a9"]}
LANES = (5, 1)
FLOAT = np.finfo(np.float32)
EXACT = {"exp_of_negative": np.exp, "erf": special.erf, "sigmoid": special.expit}
EXACT |= {"softplus": lambda x: np.logaddexp(x, 0), "nearest": np.rint}

# It has no libc, since zig takes a long time to build one.
PROGRAM = """
void kernel(float *, float *, float *);
static float x[2 * COUNT], results[ROWS * COUNT];

static long call(long number, long a, char *b, long c) {
  register long r0 __asm__(REGISTER "0") = a, r2 __asm__(REGISTER "2") = c;
  register char *r1 __asm__(REGISTER "1") = b;
  register long which __asm__(NUMBER) = number;
  __asm__ volatile("svc 0" : "+r"(r0) : "r"(r1), "r"(r2), "r"(which) : "memory");
  return r0;
}

static void transfer(long number, long file, char *at, long left) {
  for (long done; left && (done = call(number, file, at, left)) > 0; left -= done) at += done;
}

void __aeabi_unwind_cpp_pr0(void) {}
void __aeabi_unwind_cpp_pr1(void) {}

void _start(void) {
  transfer(READ, 0, (char *)x, sizeof x);
  kernel(x, x + COUNT, results);
  transfer(READ + 1, 1, (char *)results, sizeof results);
  call(EXIT, 0, 0, 0);
}
"""
SYSTEM_CALLS = {
    "arm64": ['-DREGISTER="x"', '-DNUMBER="x8"', "-DREAD=63", "-DEXIT=93"],
    "armv7": ['-DREGISTER="r"', '-DNUMBER="r7"', "-DREAD=3", "-DEXIT=1"],
}


def samples(count):
    """Pairs of arguments. Only `power` reads the second."""
    random = np.random.default_rng(0)
    edges = [0, 1e-45, 1e-40, FLOAT.tiny, 0.25, 0.5, 1, 1.5, 2, 2.5, 3, 4, 5, 10, 87, 88.72, 88.73]
    edges += [89.41, 89.42, 100, 2**23 - 0.5, 2**23 + 1, 2**24, 2**31, FLOAT.max, np.inf, np.nan]
    edges = np.float32([*edges, *np.negative(edges)])
    ones = np.float32([1 + sign * 2.0**-k for k in range(25) for sign in (1, -1)])
    # The angles that are closest to a multiple of a quarter turn are the hardest to reduce.
    turns = np.float32(np.arange(1, LARGEST_ANGLE * 2 // np.pi) * np.pi / 2)
    hardest = turns[np.argsort(np.abs(np.sin(2 * np.float64(turns))))[:200]]
    anything = random.integers(0, 2**32, count, np.uint32).view(np.float32)
    anything[np.isnan(anything)] = np.nan  # a quiet one
    dense = [random.uniform(-end, end, count) for end in (1, 2, 10, 100, LARGEST_ANGLE)]
    x = np.concatenate([ones, -ones, hardest, anything, *dense], dtype=np.float32)
    with np.errstate(all="ignore"):
        y = random.uniform(-130, 130, len(x)) / np.log2(np.abs(x))
    y = np.where(x < 0, np.rint(y), y)
    pairs = np.hstack([np.reshape(np.meshgrid(edges, edges), (2, -1)), [x, y]], dtype=np.float32)
    return np.ascontiguousarray(pairs[:, : pairs.shape[1] // LANES[0] * LANES[0]])


def compile_all(architecture, count, path):
    """One kernel, which stores a row of results for each function and each number of lanes."""
    f = CFunction("kernel", architecture, ())
    x, y, results = (f.pointer(name, "float32") for name in ("x", "y", "results"))

    def add_row(row, function, lanes):
        span = Span(f, wide(1), wide(0), count // lanes, lanes)
        xs, ys = span.matrix(x, 0), span.matrix(y, 0)

        def element(r, c, n):
            if function is functions.power:
                return let(xs(r, c, n), lambda a: let(ys(r, c, n), lambda b: function(a, b)))
            return let(xs(r, c, n), function)

        span.store((element, results + count * row, 0))

    for row, (name, lanes) in enumerate((name, lanes) for name in ERRORS for lanes in LANES):
        add_row(row, getattr(functions, name), lanes)
    machine_code(f, Kernel("kernel", "")).write_to_file(str(path))


def link(architecture, output, *arguments):
    target = ["-target", target_for(architecture).library_triple, "-nostdlib", "-rtlib=none"]
    command = [sys.executable, "-m", "ziglang", "cc", *target, "-o", output, *arguments]
    subprocess.run(command, check=True)
    return output


def run(architecture, code, pairs):
    count = pairs.shape[1]
    results = np.empty((len(ERRORS), len(LANES), count), np.float32)
    if architecture == HOST:
        library = ctypes.CDLL(link(architecture, code.with_suffix(".so"), "-shared", code))
        pointers = (ctypes.c_void_p(array.ctypes.data) for array in (*pairs, results))
        library.kernel(*pointers)
        return results
    if not shutil.which(QEMU[architecture][0]):
        pytest.skip("needs qemu")
    source = code.with_name("main.c")
    source.write_text(PROGRAM)
    flags = ["-O1", f"-DCOUNT={count}", f"-DROWS={results.size // count}"]
    program = link(
        architecture, code.with_suffix(""), *flags, *SYSTEM_CALLS[architecture], source, code
    )
    output = subprocess.check_output([*QEMU[architecture], program], input=pairs.tobytes())
    return np.frombuffer(output, np.float32).reshape(results.shape)


def errors(name, x, y, results):
    """In the units of the function's bound. A wrong NaN or a wrong infinity has no finite error."""
    x, y = np.float64(x), np.float64(y)
    exact = np.power(x, y) if name == "power" else (EXACT.get(name) or getattr(np, name))(x)
    nearest = np.float32(exact)
    ulp = 2.0 ** (np.floor(np.log2(np.maximum(np.abs(exact), FLOAT.tiny))) - 23)
    error = np.abs(results - exact) / ulp / (np.maximum(1, np.abs(x)) if ERRORS[name].grows else 1)
    same = (results == nearest) | np.isnan(results) & np.isnan(exact)
    flushed = (results == 0) & (np.abs(exact) < 2.0**-125)
    error[flushed | same & ~np.isfinite(error)] = 0
    limit = (np.isinf(x) | (x == 0)) & (exact == nearest)  # such as exp(0), which must be exact
    return np.where(np.isnan(error) | limit & ~same, np.inf, error)


def in_domain(name, architecture, x, y):
    chosen = np.full(len(x), True)
    if name == "exp_of_negative":
        chosen = ~(x > 0)
    if name in ("sin", "cos", "tan"):
        chosen = ~np.isfinite(x) | (np.abs(x) <= LARGEST_ANGLE)
    if architecture == "armv7" and name not in ("floor", "ceil", "nearest"):
        for each in (x, y):
            chosen &= ~((each != 0) & (np.abs(each) < FLOAT.tiny))
    return chosen


@pytest.mark.parametrize("architecture", sorted({HOST, *QEMU}))
@np.errstate(all="ignore")
def test_functions_keep_their_bounds_and_call_no_library(architecture, tmp_path):
    """One test checks every function, so that parallel workers do not repeat the compiling."""
    x, y = pairs = samples(100_000 if architecture == HOST else 10_000)
    code = tmp_path / "kernel.o"
    compile_all(architecture, len(x), code)
    symbols = Binary(code).symbols.items()
    undefined = {name for name, symbol in symbols if name and symbol["st_shndx"] == "SHN_UNDEF"}
    assert not {name for name in undefined if not name.startswith("__aeabi_unwind_")}

    results = dict(zip(ERRORS, run(architecture, code, pairs), strict=True))
    too_large = {}
    for name, bound in ERRORS.items():
        error = errors(name, x, y, results[name]).max(axis=0)
        error[~in_domain(name, architecture, x, y)] = 0
        worst = error.argmax()
        if error[worst] > bound.ulps:
            too_large[name] = f"{error[worst]:.2f} at {x[worst]}, {y[worst]}"
    assert not too_large

    for name in ("sin", "cos"):
        assert (np.abs(results[name][:, np.isfinite(x)]) <= 1).all(), name
    for name in ("erf", "tanh", "sigmoid"):
        assert (np.abs(results[name][:, ~np.isnan(x)]) <= 1).all(), name
    assert (results["exp_of_negative"][:, x < -88] == 0).all()
    for name, exact in (("floor", np.floor), ("ceil", np.ceil), ("nearest", np.rint)):
        assert (np.signbit(results[name]) == np.signbit(exact(x)))[:, ~np.isnan(x)].all(), name
    exact = np.float64(x) ** y
    whole = (
        (exact == np.rint(exact)) & (np.abs(exact) < 2**24) & in_domain("power", architecture, x, y)
    )
    assert (results["power"] == exact)[:, whole].all()


@pytest.mark.parametrize("name", functions.ERRORS)
def test_an_operand_may_be_the_same_in_every_lane(name):
    """As the row of a Resize is, which comes from `ceil`."""
    f, function = CFunction("kernel", "x86-64", ()), getattr(functions, name)
    x = f.tensor((9,), Strided(f.pointer("x", "float32"), (1,)))

    def element(lane):
        count = len(inspect.signature(function).parameters)
        return let(let(x(8), lambda same: function(*[same] * count)), lambda y: y + x(lane))

    result = te.compute((8,), element, "result")
    schedule = f.part((result, Strided(f.pointer("y", "float32"), (1,))))
    schedule.vectorize(schedule.get_loops("result")[0])
    assert "<8 x float>" in machine_code(f, Kernel("kernel", "")).inspect_source("ll")
