"""pack.meta and its numpy reference, against gemmlowp's own AArch64 kernels under qemu."""

import io
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

from emll_tvm.places.qemu import qemu_command
from emll_tvm.reference import meta as reference

KINDS = ("gemm", "quantize", "dequantize", "requantize", "bias_add", "clamp")
RESULT_TYPES = dict(zip(KINDS, ("i4", "u1", "f4", "u1", "i4", "u1"), strict=True))
CASES = 64  # of each kind


def random_range(rng, size):
    """Most hold 0; some lie to one side of it, and a few are a single value."""
    low, width = size * rng.uniform(-1, 0.2), size * rng.uniform(0, 2) * (rng.random() > 0.05)
    return float(np.float32(low)), float(np.float32(low + width))


def random_case(kind, columns, rng):
    """Gives the oracle's request, the result's shape, and our arguments and options."""
    rows, depth, size = rng.integers(1, 8), rng.integers(1, 300), 10 ** rng.uniform(-3, 4)
    first, second = rng.integers(*((-400, 150) if kind == "gemm" else (0, 256)), 2).tolist()
    source, bias_range, target = (random_range(rng, size) for _ in range(3))
    x, options = rng.integers(0, 256, (rows, depth if kind == "gemm" else columns), "u1"), {}
    extra = rng.integers(0, 256, (columns, depth) if kind == "gemm" else columns, "u1")
    if kind == "quantize":
        halves = rng.integers(-40, 550, x.shape) / 510
        x = (target[0] + halves * (target[1] - target[0])).astype("f4")
        x.flat[rng.integers(0, x.size, 4)] = np.nan, np.inf, -np.inf, 3e38
    elif kind == "requantize":
        x = rng.integers(-(2**31), 2**31, x.shape, "i4") >> rng.integers(0, 12, x.shape, "i4")
        x.flat[rng.integers(0, x.size, 2)] = -(2**31), 2**31 - 1
    elif kind == "gemm":
        options = {"a_added_offset": first, "b_added_offset": second}
    arguments = {
        "gemm": (x, extra.T),
        "quantize": (x, target),
        "dequantize": (x, source),
        "requantize": (x, source, target),
        "bias_add": (x, extra, source, bias_range, target),
        "clamp": (x, first, second),
    }[kind]
    numbers = KINDS.index(kind), rows, columns, depth, first, second, *source, *bias_range, *target
    data = (extra.tobytes() if kind in ("gemm", "bias_add") else b"") + x.tobytes()
    return struct.pack("<6i6f", *numbers) + data, (rows, columns), arguments, options


@pytest.fixture(scope="session")
def answered(tmp_path_factory):
    """For each kind, a list of (arguments, options, gemmlowp's result)."""
    folder = tmp_path_factory.mktemp("meta_oracle")
    # A cross-compiler must see these headers, and none of the host's others.
    (folder / "gemmlowp").symlink_to("/usr/include/gemmlowp")
    source, program = Path(__file__).parents[2] / "c/meta_oracle.cpp", folder / "oracle"
    flags = ["-w", "-fwhole-program", "-static", "-pthread", "-ffp-contract=off", f"-I{folder}"]
    subprocess.run(["aarch64-linux-gnu-g++", *flags, source, "-o", program], check=True)
    rng, results = np.random.default_rng(0), {}
    for kind, dtype in RESULT_TYPES.items():
        cases = [random_case(kind, columns, rng) for columns in range(1, CASES + 1)]
        requests = b"".join(request for request, *_ in cases)
        command = [*qemu_command("cortex-a53"), program]
        reply = io.BytesIO(subprocess.check_output(command, input=requests))
        results[kind] = []
        for _, shape, arguments, options in cases:
            expected = np.empty(shape, dtype)
            assert reply.readinto(expected) == expected.nbytes
            results[kind].append((arguments, options, expected))
    return results


def assert_same_bits(library, kind, cases):
    assert len(cases) == CASES
    for arguments, options, expected in cases:
        found = getattr(library, kind)(*arguments, **options)
        np.testing.assert_array_equal(found, expected, strict=True)
        assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("kind", KINDS)
def test_the_kernels_give_gemmlowps_bits(pack, answered, kind):
    assert_same_bits(pack.meta, kind, answered[kind])


@pytest.mark.parametrize("kind", KINDS)
def test_the_reference_gives_gemmlowps_bits(answered, kind):
    assert_same_bits(reference, kind, answered[kind])
