"""GELU, SiLU, sigmoid and hard-swish, as a pass over a block and compiled into the kernels."""

import math

import numpy as np
import pytest
from support.command import output_of

import emll_tvm
from emll_tvm.reference import dynamic
from emll_tvm.reference.activations import ACTIVATIONS
from emll_tvm.reference.gemm import gemm as reference_gemm
from emll_tvm.spec.manifest import read_manifest
from emll_tvm.tools.check.check import check_pack

each_activation = pytest.mark.parametrize("name", ACTIVATIONS)
STATED_ERROR = 2.0**-21
DEFINITIONS = {
    "gelu": lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2,
    "silu": lambda x: x * (1 + math.tanh(x / 2)) / 2,
    "sigmoid": lambda x: (1 + math.tanh(x / 2)) / 2,
    "hard_swish": lambda x: x * min(max(x + 3, 0), 6) / 6,
}
FUSED = {
    "host": ("gemm_f32,gemm_f16,linear_int4", "silu,Hard-Swish", "local"),
    "cortex-a55": ("gemm_f32,linear_int8", "gelu,sigmoid", "qemu:cortex-a55"),
}


def floats(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def applied(pack, name, x):
    """Multiplying by 1 leaves x as it is. 35 columns reach both vectors and single elements."""
    x = np.resize(np.asarray(x, np.float32), (-(-len(x) // 35), 1, 35))
    return x.ravel(), pack.gemm(np.ones((1, 1), np.float32), x, activation=name).ravel()


@each_activation
def test_the_error_is_as_stated(pack, name):
    sizes = np.geomspace(1e-38, 3e38, 3000)
    x, found = applied(pack, name, [*np.linspace(-20, 20, 40_001), *sizes, *-sizes])
    exact = np.array([DEFINITIONS[name](value) for value in x.tolist()])
    assert np.max(np.abs(found - exact) / np.maximum(1, np.abs(exact))) <= STATED_ERROR
    np.testing.assert_allclose(ACTIVATIONS[name](x.astype(float)), exact, 1e-12, 1e-14)


@each_activation
def test_nan_passes_through_and_infinities_give_the_limits(pack, name):
    x, found = applied(pack, name, [np.nan, np.inf, -np.inf])
    assert np.isnan(found[np.isnan(x)]).all()
    assert (found[x == np.inf] == (1 if name == "sigmoid" else np.inf)).all()
    assert (np.abs(found[x == -np.inf]) <= STATED_ERROR).all()


@pytest.mark.parametrize("weights", [None, "int8", "int4"])
@pytest.mark.parametrize("shape", [(1, 70, 33), (23, 35, 64), (300, 20, 8), (2, 3, 0)], ids=str)
def test_a_layer_adds_its_bias_first_and_clamps_last(pack, weights, shape):
    (m, n, k), options = shape, {"activation": "gelu", "clamp": (-0.1, 2)}
    x, weight, bias = floats(m, k), floats(n, k), floats(n)
    if weights:
        expected = dynamic.linear(x, weight, bias, weights=weights, **options)
    else:
        expected = reference_gemm(x, weight.T, bias=bias, **options)
    assert not expected.mismatches(pack.linear(weight, bias, weights=weights, **options)(x)).any()


@pytest.mark.parametrize("device", FUSED)
def test_fused_kernels_are_right_and_give_the_bits_of_the_separate_pass(built_pack, device):
    operators, names, place = FUSED[device]
    folder = built_pack(device, "--ops", operators, "--fuse", names, name=f"fused-{device}")
    manifest = read_manifest(folder)
    assert len(manifest.fused) == 2
    assert [failure for each in check_pack(manifest, place) for failure in each.failures] == []
    held = {
        name
        for name in ACTIVATIONS
        for kernel in manifest.kernels
        if f"x16_{name}_" in kernel or f"x64_{name}_" in kernel
    }
    assert held == set(manifest.fused)

    usual = built_pack("host" if device == "host" else "arm64")
    kinds = [(np.float32, None), (np.float32, "int4" if device == "host" else "int8")]
    kinds += [(np.float16, None)] if device == "host" else []
    with emll_tvm.load(folder, on=place) as fused, emll_tvm.load(usual, on=place) as separate:
        for name in ACTIVATIONS:
            for dtype, weights in kinds:
                x, weight, bias = (
                    floats(*shape, dtype=dtype) for shape in ((13, 50), (83, 50), (83,))
                )
                layers = (
                    p.linear(weight, bias, weights=weights, activation=name)
                    for p in (fused, separate)
                )
                np.testing.assert_array_equal(*(layer(x) for layer in layers))
    kernel = next(kernel for kernel in manifest.kernels if f"_{manifest.fused[0]}_" in kernel)
    assert kernel in output_of("inspect", folder, "--asm", kernel)


def test_a_pack_holds_no_fused_activation_unless_it_is_asked_for(host_pack):
    kernels = [name for name in read_manifest(host_pack).kernels if name.startswith("emll_gemm")]
    assert {name.split("x")[-1].split("_")[1] for name in kernels} == {"sums", "fused"}


def test_a_weights_file_keeps_the_activation_and_only_then_takes_version_2(host, tmp_path):
    x, weight = floats(5, 40), floats(9, 40)
    plain, active = host.linear(weight), host.linear(weight, weights="int8", activation="silu")
    for version, layers in enumerate(({"plain": plain}, {"active": active, "plain": plain}), 1):
        host.save_layers(tmp_path / "file", layers)
        assert (tmp_path / "file").read_bytes()[8:12] == version.to_bytes(4, "little")
    expected = dynamic.linear(x, weight, weights="int8", activation="silu")
    assert not expected.mismatches(host.load_layers(tmp_path / "file")["active"](x)).any()


def test_a_bad_activation_is_named(host, tmp_path):
    with pytest.raises(ValueError, match="'relu'; it can be gelu, silu, sigmoid or hard_swish"):
        host.linear(floats(2, 2), activation="relu")
    with pytest.raises(TypeError, match="must be a string, not int"):
        host.linear(floats(2, 2), activation=1)
    with pytest.raises(TypeError, match="needs a float result, but weight is int8"):
        host.linear(np.ones((2, 2), np.int8), activation="gelu")
    with pytest.raises(emll_tvm.BuildError, match="unknown activation 'tanh'"):
        emll_tvm.build("host", tmp_path / "pack", fuse="gelu,tanh")
    with pytest.raises(emll_tvm.BuildError, match="needs a product with float results"):
        emll_tvm.build("host", tmp_path / "pack", ops="gemm_s8", fuse=["gelu"])
