"""build --ops."""

import numpy as np
import pytest
from support.command import output_of

import emll_tvm
from emll_tvm.spec.manifest import read_manifest
from emll_tvm.tools.check.view_cases import meta_cases, onnx_cases


@pytest.fixture(scope="module")
def small_pack(tmp_path_factory):
    return emll_tvm.build("host", tmp_path_factory.mktemp("ops") / "pack", ops="GEMM-F32, clamp")


def test_a_pack_holds_what_was_named_and_little_else(small_pack, host_pack):
    assert read_manifest(small_pack).operators == ["gemm_f32", "clamp"]
    small, whole = ((p / "lib/libemll_kernels.so").stat().st_size for p in (small_pack, host_pack))
    assert small < whole / 3
    assert "match the reference" in output_of("check", small_pack)


@pytest.mark.parametrize(
    ("a", "b", "name"),
    [
        ("f2", "f2", "gemm_f16"),
        ("u1", "i1", "gemm_s8"),
        ("i1", "u1", "gemm_u8"),
        ("i2", "i1", "gemm_s16"),
    ],
)
def test_a_missing_product_is_named(small_pack, a, b, name):
    with pytest.raises(emll_tvm.UnsupportedError, match=f"without {name}: add it to --ops"):
        emll_tvm.load(small_pack).gemm(np.ones((2, 2), a), np.ones((2, 2), b))


@pytest.mark.parametrize("policy", ["never", "always"])
def test_tflite_names_a_missing_product(small_pack, policy):
    tflite, ones = emll_tvm.load(small_pack).tflite, np.ones((2, 2), "i1")
    with pytest.raises(emll_tvm.UnsupportedError, match="without gemm_s8"):
        tflite.gemm(tflite.Matrix(ones, cache_policy=policy), ones)


def test_a_missing_stage_is_named(small_pack):
    with pytest.raises(emll_tvm.UnsupportedError, match="without requantize"):
        emll_tvm.load(small_pack).requantize(np.ones(3, np.int32), emll_tvm.Requantize(0.5))


def test_a_missing_operator_of_acl_is_named(small_pack):
    acl = emll_tvm.load(small_pack).acl
    x, byte = np.ones(2, np.float32), np.ones((1, 1), np.uint8)
    stage = acl.OutputStage("quantize_down_float", real_multiplier=1, dtype="uint8")
    for name, call in (
        ("add_mul_add", lambda: acl.add_mul_add(x, x, x, x)),
        ("gemm_u8", lambda: acl.gemmlowp().validate(byte, byte)),
        ("gemm_u8", lambda: acl.gemmlowp().prepare(byte)),
        ("gemm_s8", lambda: acl.gemmlowp().run(byte, byte.view(np.int8))),
        ("requantize", lambda: acl.quantize_down(np.ones(2, np.int32), stage)),
    ):
        with pytest.raises(emll_tvm.UnsupportedError, match=f"without {name}"):
            call()


def test_a_missing_meta_kernel_or_onnx_operator_is_named(small_pack):
    pack = emll_tvm.load(small_pack)
    assert pack.meta.enabled and not pack.meta.is_supported_and_enabled()
    for case in (*meta_cases(), *onnx_cases()):
        if case.operator != "clamp":
            with pytest.raises(emll_tvm.UnsupportedError, match=f"without {case.operator}"):
                case.run(pack)


def test_a_missing_function_of_emll_is_named(small_pack):
    emll, x = emll_tvm.load(small_pack).emll, np.ones((2, 2), np.int32)
    for name, arguments in {
        "quantize": (x.astype("f4"), "u1"),
        "dequantize": (x, 1),
        "requantize": (x, 1, "u1"),
        "bias": (x, 1),
        "sum": (x.astype("u1"), 0),
    }.items():
        with pytest.raises(emll_tvm.UnsupportedError, match=f"without {name}"):
            getattr(emll, name)(*arguments)


@pytest.mark.parametrize("ops", ["gemm,conv", ""])
def test_an_unknown_operator_lists_the_known_ones(tmp_path, ops):
    output = output_of("build", "--device", "host", "--ops", ops, "--out", tmp_path / "p", status=1)
    assert "unknown operator" in output and "add_mul_add" in output
