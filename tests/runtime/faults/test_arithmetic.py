"""Wrong numbers that other libraries have given, asked of every path in the catalogue."""

from contextlib import suppress
from itertools import product

import numpy as np
import pytest

from emll_tvm import Requantize, UnsupportedError
from emll_tvm.compiler.catalogue import Catalogue
from emll_tvm.compiler.devices import recipes_for
from emll_tvm.places.place import Descriptor
from emll_tvm.spec.structs import TYPES, GemmDesc, Layout

PATHS = [
    (device, path)
    for device in ("arm64", "armv7", "host")
    for path in Catalogue(recipes_for([device])).paths
    if not path.product.dynamic  # test_quantized_layers.py has their extremes
]
FLOATS, BYTES = ("f32", "f16_f32", "f16"), ("s8", "u8")


def on_paths(*products):
    chosen = [(d, path) for d, path in PATHS if not products or path.product.name in products]
    names = [f"{device}-{path.name}" for device, path in chosen]
    return pytest.mark.parametrize("path", chosen, ids=names, indirect=True)


class Path:
    """Multiplies on one path, and sees to it that no other is used."""

    def __init__(self, agent, pack, variant):
        self.agent, self.pack, self.variant = agent, pack, variant
        self.b_type, self.sums = variant.layer_type.weights, variant.layer_type.sums
        self.a_type = "int16" if variant.product == "s16_s8" else self.b_type
        self.n = variant.columns + 1  # a whole tile, and an edge

    def dot(self, a, b, a_type=None, **options):
        """The distinct results of one row `a`, and columns that are all `b`."""
        rows = 1
        if "sme2" in self.variant.features:  # which takes only large products
            rows = max((1 << 17) // (self.n * max(len(a), 1)) + 1, 4)
        if self.variant.direct and len(a) == 1:  # b would pass for row-major
            a, b = [*a, options.get("a_zero_point", 0)], [*b, 0]
        a, b = (
            np.array([a] * rows, a_type or self.a_type),
            np.tile(np.array(b, self.b_type), (self.n, 1)).T,
        )
        if not self.variant.direct:
            b = self.pack.pack_weights(b, sums=self.sums, a_dtype=a.dtype)
        if "out" in options:
            options["out"] = np.repeat(options["out"], rows, axis=0) if rows > 1 else options["out"]
        self.agent.take_reached()
        found = self.pack.gemm(a, b, sums=self.sums, **options)
        kernels = [name for name in self.agent.take_reached() if name.startswith("emll_gemm_")]
        assert kernels or not a.size
        assert not a.size or all(
            f"_{self.variant.path}_{1 if rows == 1 else 32}x" in name for name in kernels
        ), kernels
        return set(found.ravel().tolist())


@pytest.fixture(scope="module")
def loaded_paths():
    paths = {}
    yield paths
    for path in paths.values():
        path.pack.close()


@pytest.fixture
def path(request, hostile_agent, loaded_paths):
    device, wanted = request.param
    if wanted.beside:
        request.getfixturevalue("sme2_cpu")
    if request.param not in loaded_paths:
        agent = hostile_agent(device)
        variant = next(each for each in agent.manifest.variants if each.path == wanted.name)
        loaded_paths[request.param] = Path(agent, agent.load_variant(variant), variant)
    return loaded_paths[request.param]


@on_paths(*BYTES, "s16_s8")
def test_two_extreme_products_overflow_no_narrow_lane(path):
    """google/gemmlowp#174, microsoft/onnxruntime#31573"""
    a_limits, b_limits = np.iinfo(path.a_type), np.iinfo(path.b_type)
    for a, b, k in product((a_limits.min, a_limits.max), (b_limits.min, b_limits.max), (16, 99)):
        assert path.dot([a] * k, [b] * k) == {a * b * k}
    if path.b_type == "uint8":
        assert path.dot([0] * 16, [0] * 16, a_zero_point=128, b_zero_point=128) == {262144}


@on_paths(*BYTES, "s16_s8")
@pytest.mark.parametrize("rounding", ["single", "double", "float"])
def test_the_output_zero_point_and_the_result_do_not_wrap(path, rounding):
    """google/ruy#272, ARM-software/ComputeLibrary#1012. A scale below 0.5 is fused."""
    for (scale, gain), (bias, expected) in product(
        ((1, 1), (0.25, 4)), ((0, 127), (32567, 127), (-32968, -128), (-101, 100))
    ):
        zero_point = -1 if expected < 0 else 1
        how = Requantize(scale, zero_point=zero_point, dtype="int8", rounding=rounding)
        biases = [bias * gain] * path.n
        assert path.dot([100], [2 * gain], bias=biases, requantize=how) == {expected}
        assert path.pack.requantize(np.int32([[(200 + bias) * gain]]), how) == expected


@on_paths(*BYTES)
def test_zero_points_are_not_taken_for_added_offsets(path):
    """ARM-software/ComputeLibrary#1033, #905. Adding them would give 28."""
    for b_zero_point in (2, [2] * path.n):
        assert path.dot([3], [5], a_zero_point=1, b_zero_point=b_zero_point) == {6}


@on_paths(*BYTES)
def test_mixed_signedness_is_not_misread(path):
    """ARM-software/ComputeLibrary#1124"""
    if path.b_type == "int8":
        assert path.dot([255], [-128], "uint8") == {-32640}
    else:
        assert path.dot([-128], [255], "int8") == {-32640}


def test_no_pair_of_types_passes_validation_and_gives_wrong_numbers(agent):
    """ARM-software/ComputeLibrary#1124. Python would refuse most before C saw them."""
    accepted = set()
    with agent.load() as pack:
        for types in product(TYPES, repeat=3):
            a, b = (np.array([200 if t.kind == "u" else -100], t) for t in types[:2])
            c = np.zeros(1, types[2])
            gemm = GemmDesc(m=1, n=1, k=1, batch=1, alpha=1, clamp_min=-np.inf, clamp_max=np.inf)
            gemm.a_layout, gemm.b_layout, gemm.c_layout = (Layout(TYPES[t]) for t in types)
            with suppress(ValueError, UnsupportedError):
                pack._session.call("emll_gemm", Descriptor(gemm, {"a": a, "b": b}, {"c": c}))
                assert c.item() == a.item() * b.item(), types
                accepted.add(tuple(map(str, types)))
    assert ("uint8", "int8", "int32") in accepted


@on_paths(*FLOATS)
def test_nan_in_the_output_does_not_leak_when_beta_is_zero(path):
    """ARM-software/ComputeLibrary#690, OpenMathLib/OpenBLAS#2534"""
    for k, alpha in product((0, 1, 9000), (1, 2)):
        out = np.full((1, path.n), np.nan, path.a_type)
        a = np.arange(k) % 9 == 0  # few enough ones for a float16 sum
        assert path.dot(a, [1] * k, out=out, alpha=alpha) == {alpha * int(a.sum())}


@on_paths("f16_f32")
def test_halves_are_not_summed_in_half_precision_unasked(path):
    """ARM-software/ComputeLibrary#1287"""
    assert path.dot([1] * 4096, [1] * 4096) == {4096}
    assert path.dot([60000, 60000, -60000], [1, 1, 1]) == {60000}


@on_paths()
def test_zero_input_does_not_bring_back_the_last_output(path):
    """ARM-software/ComputeLibrary#774"""
    assert [path.dot([a] * 9, [b] * 9) for a, b in ((2, 3), (0, 3), (2, 5))] == [{54}, {0}, {90}]


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "uint8"])
@pytest.mark.parametrize(("m", "order"), [(1, "F"), (20, "F"), (20, "C")])
def test_only_packed_weights_miss_a_change_in_place(host, dtype, m, order):
    """In this process, where the runtime sees the same addresses each time."""
    a, b = np.ones((m, 9), dtype, order), np.ones((9, 70), dtype, order)
    packed, out = host.pack_weights(b), host.gemm(a, b)
    for a[...], b[...], expected in ((0, 1, 0), (1, 1, 9), (1, 2, 18)):
        np.testing.assert_array_equal(host.gemm(a, b, out=out), expected)
    np.testing.assert_array_equal(host.gemm(a, packed, out=out), 9)
