"""A bad argument gives one error that names it, and leaves `out` as it was."""

import numpy as np
import pytest

from emll_tvm import Requantize, load

FLOAT_CASES = [
    ({"a": np.ones((2, 5), "f4")}, ValueError, r"a has the shape \(2, 5\).*must be 3 to match b"),
    ({"a": np.float32(1)}, ValueError, "a has the shape"),
    ({"b": np.float32(1)}, ValueError, "b is a single number"),
    ({"a": [[1], [1, 2]]}, ValueError, "a is not an array"),
    ({"a": np.ones((2, 3))}, TypeError, "a is float64; it must be float32"),
    ({"a": np.ones((2, 3), ">f4")}, TypeError, "a is >f4"),
    ({"a": np.ones((2, 3), "i1")}, TypeError, "a is int8"),
    ({"b": np.ones((3, 4), "i8")}, TypeError, "b is int64"),
    ({"b": None}, TypeError, "b is object"),
    ({"a": np.ones((2, 2, 3), "f4"), "b": np.ones((3, 3, 4), "f4")}, ValueError, "batch axes of a"),
    ({"out": np.ones((4, 2), "f4")}, ValueError, r"out has the shape \(4, 2\)"),
    ({"out": np.ones((2, 4), "f2")}, TypeError, "out is float16"),
    ({"out": [[1.0] * 4] * 2}, TypeError, "out must be a numpy array"),
    ({"out": np.frombuffer(bytes(32), "f4").reshape(2, 4)}, ValueError, "out is read-only"),
    ({"out": None, "beta": 1}, ValueError, "beta .* out must be given"),
    ({"bias": np.ones(3, "f4")}, ValueError, r"bias has the shape \(3,\)"),
    ({"bias": np.ones(4)}, TypeError, "bias is float64"),
    ({"bias": ["one"] * 4}, TypeError, "bias must hold numbers"),
    ({"alpha": "2"}, TypeError, "alpha must be a number"),
    ({"alpha": 10**400}, ValueError, "alpha is too large"),
    ({"beta": 1j}, TypeError, "beta must be a number"),
    ({"clamp": 6}, TypeError, "clamp must be"),
    ({"clamp": (6, 0)}, ValueError, "clamp is 6 to 0"),
    ({"clamp": (np.nan, 0)}, ValueError, "clamp"),
    ({"a_zero_point": 1}, ValueError, "a_zero_point .* floats"),
    ({"b_zero_point": [1, 2, 3, 4]}, ValueError, "b_zero_point .* floats"),
    ({"requantize": Requantize(0.5)}, TypeError, "requantize needs 8-bit operands"),
    ({"dtype": "float16"}, TypeError, "dtype is float16"),
    ({"dtype": "fp32"}, TypeError, "dtype is 'fp32'"),
    ({"sums": "float16"}, TypeError, "sums is float16"),
    ({"sums": "fp16"}, TypeError, "sums is 'fp16'"),
]
BYTES = np.ones((2, 4), "i1")
INTEGER_CASES = [
    ({"a": np.ones((2, 3), "i4")}, TypeError, "a is int32"),
    ({"out": BYTES}, TypeError, "out is int8; .*pass requantize"),
    ({"bias": np.ones(4, "f4")}, TypeError, "bias is float32"),
    ({"bias": [2**31] * 4}, ValueError, "bias does not fit in int32"),
    ({"bias": [[1], [1, 2]]}, ValueError, "bias is not an array"),
    ({"alpha": 0.5}, ValueError, "alpha is 0.5"),
    ({"clamp": (0.5, 6)}, ValueError, "clamp is 0.5 to 6"),
    ({"a_zero_point": 128}, ValueError, "a_zero_point is 128"),
    ({"a_zero_point": 1.5}, TypeError, "a_zero_point must hold integers"),
    ({"a_zero_point": [1] * 9}, ValueError, "one number, or one for each row"),
    ({"a_zero_point": 2**32}, ValueError, "a_zero_point does not fit"),
    ({"b_zero_point": [1, 2]}, ValueError, r"b_zero_point has the shape \(2,\)"),
    ({"b_zero_point": [0, 0, 0, -129]}, ValueError, "b_zero_point is -129"),
    ({"requantize": 0.5}, TypeError, "requantize must be"),
    ({"requantize": Requantize(0.5)}, TypeError, "out is int32"),
    (
        {"out": BYTES, "requantize": Requantize([1, 1])},
        ValueError,
        "requantize.scale has the shape",
    ),
    ({"out": BYTES, "requantize": Requantize(1, zero_point=200)}, ValueError, "zero_point is 200"),
    ({"out": BYTES, "requantize": Requantize(1), "alpha": 2}, ValueError, "no alpha"),
]


@pytest.mark.parametrize(
    ("operands", "result", "changes", "error", "message"),
    [pytest.param("f4", "f4", *case, id=case[2]) for case in FLOAT_CASES]
    + [pytest.param("i1", "i4", *case, id=case[2]) for case in INTEGER_CASES],
)
def test_gemm(host, operands, result, changes, error, message):
    good = {"a": np.ones((2, 3), operands), "b": np.ones((3, 4), operands)}
    arguments = good | {"out": np.full((2, 4), 7, result)} | changes
    before = np.array(arguments["out"])
    with pytest.raises(error, match=message):
        host.gemm(**arguments)
    np.testing.assert_array_equal(arguments["out"], before)


def test_an_error_of_the_runtime_arrives_from_every_place(pack):
    ones, out = np.ones((2, 2), "i1"), np.full((2, 2), 7, "i4")
    with pytest.raises(ValueError, match=r"clamp is 0\.5 to 6"):
        pack.gemm(ones, ones, out=out, clamp=(0.5, 6))
    assert (out == 7).all()
    assert (pack.gemm(ones, ones) == 2).all()


@pytest.mark.parametrize("name", ["a", "b", "bias"])
def test_out_overlaps_an_input(host, name):
    memory = np.ones((7, 4), "f4")
    arguments = {"a": np.ones((4, 4), "f4"), "b": np.ones((4, 4), "f4")}
    arguments[name] = memory[3] if name == "bias" else memory[3:]
    with pytest.raises(ValueError, match=f"out overlaps {name}$"):
        host.gemm(**arguments, out=memory[:4])
    assert (memory == 1).all()


def test_out_overlaps_itself(host):
    ones = np.ones((4, 4), "f4")
    out = np.lib.stride_tricks.as_strided(np.zeros(7, "f4"), (4, 4), (4, 4))
    with pytest.raises(ValueError, match="out overlaps itself"):
        host.gemm(ones, ones, out=out)
    assert not out.any()


def test_out_may_lie_between_the_rows_of_an_input(host):
    memory = np.ones((4, 8), "f4")
    host.gemm(memory[:, :4], memory[:, :4], out=memory[:, 4:])
    assert memory.tolist() == [[1] * 4 + [4] * 4] * 4


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"scale": -1}, ValueError, "scale must be from"),
        ({"scale": [1, np.nan]}, ValueError, "scale must be from"),
        ({"scale": "half"}, TypeError, "scale must hold numbers"),
        (
            {"scale": 1, "rounding": "nearest"},
            ValueError,
            "rounding is 'nearest'; it can be single",
        ),
        ({"scale": 1, "dtype": "int32"}, TypeError, "dtype is int32"),
        ({"scale": 1, "dtype": "s8"}, TypeError, "dtype is 's8'"),
        ({}, TypeError, "give scale, or multiplier and shift"),
        ({"multiplier": 1, "shift": 31}, ValueError, "shift must be from -31 to 30"),
        ({"multiplier": -1, "shift": 0}, ValueError, "multiplier is negative"),
        ({"multiplier": 1}, TypeError, "give scale, or multiplier and shift"),
        ({"multiplier": 1, "shift": 0, "rounding": "float"}, TypeError, "take only scale"),
        ({"multiplier": [1, 2], "shift": [0, 0, 0]}, ValueError, "multiplier has the shape"),
    ],
)
def test_requantize(options, error, message):
    with pytest.raises(error, match=message):
        Requantize(**options)


def test_a_layer_speaks_of_x_and_weight(host):
    with pytest.raises(ValueError, match=r"weight has the shape \(3,\)"):
        host.linear(np.ones(3, "f4"))
    with pytest.raises(ValueError, match="weight_zero_point has the shape"):
        host.linear(np.ones((4, 3), "i1"), weight_zero_point=[1, 2])
    layer = host.linear(np.ones((4, 3), "f4"))
    with pytest.raises(ValueError, match=r"x has the shape \(2, 4\).*to match weight"):
        layer(np.ones((2, 4), "f4"))
    with pytest.raises(TypeError, match="x is float64"):
        layer(np.ones((2, 3)))


def test_a_layer_checks_every_call(host):
    layer = host.linear(np.ones((4, 4), "i1"), requantize=Requantize(1, zero_point=-1))
    x = np.ones((2, 4), "i1")
    for changes, error, message in [
        ({"out": x}, ValueError, "out overlaps x"),
        ({"out": np.frombuffer(bytes(8), "i1").reshape(2, 4)}, ValueError, "out is read-only"),
        ({"out": np.ones((2, 4), "u1")}, ValueError, "zero_point is -1, which is outside uint8"),
        ({"x_zero_point": 128}, ValueError, "x_zero_point is 128, which is outside int8"),
        ({"x_zero_point": 2**31}, ValueError, "x_zero_point does not fit"),
        ({"x_zero_point": True}, TypeError, "x_zero_point must hold integers"),
    ]:
        assert (layer(x) == 3).all()
        with pytest.raises(error, match=message):
            layer(x, **changes)


def test_an_error_of_the_runtime_arrives_from_a_layer(pack):
    ones = np.ones((2, 2), "i1")
    with pytest.raises(ValueError, match=r"clamp is 0\.5 to 6"):
        pack.linear(ones, clamp=(0.5, 6))(ones)


def test_packed_weights_belong_to_one_pack_and_one_sum_type(host, host_pack):
    ones = np.ones((2, 2), "f2")
    weights = host.pack_weights(ones)
    with pytest.raises(TypeError, match="b was packed for float32"):
        host.gemm(ones, weights, sums="float16")
    with load(host_pack) as other, pytest.raises(ValueError, match="b was packed by another pack"):
        other.gemm(ones, weights)
