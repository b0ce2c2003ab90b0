"""What people try because other libraries take it."""

import pickle
import pydoc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper

import emll_tvm

RNG = np.random.default_rng(0)
A, B = RNG.integers(0, 256, (2, 5, 9), "u1"), RNG.integers(0, 256, (9, 4), "u1")


@pytest.mark.parametrize("shape", [(1,), (5,), (5, 1), (1, 5, 1), (2, 5, 1)])
def test_zero_points_as_onnx_shapes_them(host, shape):
    """microsoft/onnxruntime#27897"""
    zero_points = RNG.integers(0, 256, shape, "u1")
    by_rows = zero_points if len(shape) > 1 else zero_points[:, None]
    expected = (A.astype("i4") - by_rows) @ (B.astype("i4") - 7)
    options = {"a_zero_point": zero_points, "b_zero_point": np.uint8([7])}
    assert_array_equal(host.gemm(A, B, **options), expected)
    assert_array_equal(host.gemm(A, host.pack_weights(B), **options), expected)
    assert_array_equal(host.linear(B.T, weight_zero_point=7)(A, x_zero_point=zero_points), expected)


def test_a_scale_and_a_zero_point_that_broadcast(host):
    options = {"b_zero_point": [[1, 2]], "requantize": emll_tvm.Requantize(np.float32([0.5]))}
    assert host.gemm(np.int8([[2]]), np.int8([[5, 8]]), **options).tolist() == [[4, 6]]


def test_a_list_has_the_type_that_its_rows_or_the_layer_name(host):
    weight, stage = np.ones((1, 2), "i1"), emll_tvm.Requantize(1.0)
    assert host.linear(weight, x_dtype="u1", requantize=stage)([200, 1]) == np.uint8(201)
    assert host.gemm([np.uint8([100, 100])], weight.T, requantize=stage) == np.uint8(200)


def test_zero_points_of_another_length_are_refused(host):
    with pytest.raises(ValueError, match=r"a_zero_point has the shape \(3,\).*one for each row"):
        host.gemm(A, B, a_zero_point=[1, 2, 3])


@pytest.mark.parametrize("weights", [None, "int8", "int4"])
def test_bfloat16_weights_and_a_list_of_inputs(host, weights):
    """Every value is a whole number of steps, so quantizing loses nothing."""
    bfloat16 = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)
    weight, bias = np.full((2, 32), [[0.5], [-2]]).astype(bfloat16), np.ones(2, bfloat16)
    assert_allclose(host.linear(weight, bias, weights=weights)([1] * 32), [17, -63], rtol=1e-3)


def test_what_belongs_to_a_pack_explains_why_it_is_not_pickled(host, tmp_path):
    layer = host.linear(B.T)
    host.save_layers(tmp_path / "file", {"one": layer})
    for each in (host, layer, host.load_layers(tmp_path / "file")["one"], host.pack_weights(B)):
        with pytest.raises(TypeError, match="cannot be copied or pickled"):
            pickle.dumps(each)


def test_objects_describe_themselves(host):
    assert repr(host.linear(B.T)) == "<emll_tvm.Linear from 9 to 4, with uint8 weights>"
    assert "uint8, with the shape (9, 4)" in repr(host.pack_weights(B))
    assert repr(host).startswith("<emll_tvm.Pack on ") and "threads=1" in repr(host)


@pytest.mark.parametrize("name", sorted(set(emll_tvm.__all__) - {"__version__"}))
def test_help_spells_out_no_type_of_numpy_s(name):
    assert "_SupportsArray" not in pydoc.render_doc(getattr(emll_tvm, name))
