"""A bad call of TFLite's GEMM names its fault, and changes neither its result nor the cache."""

import numpy as np
import pytest
from support.tflite import Matrix

LHS, RHS = np.ones((2, 3), "i1"), np.ones((3, 4), "i1")
FLOATS = {"lhs": LHS.astype("f4"), "rhs": RHS.astype("f4"), "out": "f4"}
NO_FACTOR = {"multiplier_fixedpoint": None}
ZERO = {"multiplier_fixedpoint": 0}
PER_ROW = {"multiplier_fixedpoint": [1, 1], "multiplier_exponent": [0, 0]}
WIDE = {"rhs": RHS.astype("i2")}
REFUSALS = [
    (NO_FACTOR, ValueError, "needs a multiplier_fixedpoint other than 0"),
    (NO_FACTOR | {"multiplier_exponent": -1}, ValueError, "other than 0"),
    ({"multiplier_fixedpoint": -1}, ValueError, "multiplier is negative"),
    ({"multiplier_fixedpoint": 0.5}, TypeError, "multiplier_fixedpoint must hold integers"),
    ({"multiplier_fixedpoint": 2**31}, ValueError, "multiplier_fixedpoint does not fit"),
    ({"multiplier_exponent": 31}, ValueError, "is 31; it can be -31 to 30"),
    ({"multiplier_exponent": [0, 0]}, ValueError, "for each row, and one for all"),
    ({"multiplier_fixedpoint": [1, 1]}, ValueError, "go together"),
    (PER_ROW | {"multiplier_exponent": [0, -32]}, ValueError, "is -32"),
    (PER_ROW | {"multiplier_exponent": [0] * 4}, ValueError, "multiplier_exponent .* 2 rows"),
    ({"out": "i4"}, ValueError, "dst is s32, which takes no multiplier"),
    (PER_ROW | {"out": "i4"}, ValueError, "dst is s32, which takes no multiplier"),
    (NO_FACTOR | {"out": "i4", "dst_zero_point": 1}, ValueError, "takes no zero point"),
    (FLOATS, ValueError, "dst is f32, which takes no multiplier"),
    (FLOATS | NO_FACTOR | {"lhs": Matrix(FLOATS["lhs"], 1)}, ValueError, "lhs is f32, which"),
    (ZERO | {"out": "i4"}, ValueError, "dst is s32, which takes no multiplier"),
    (ZERO | FLOATS, ValueError, "dst is f32, which takes no multiplier"),
    (ZERO | {"rounding": "float", "scale": 0.5}, ValueError, "takes a scale, not a multiplier"),
    ({"scale": 0}, ValueError, "only the float rounding takes a scale"),
    ({"scale": 0.5}, ValueError, "only the float rounding takes a scale"),
    ({"rounding": "float"}, ValueError, "takes a scale, not a multiplier"),
    (NO_FACTOR | {"rounding": "float"}, ValueError, "needs either a scale"),
    (NO_FACTOR | {"rounding": "float", "scale": np.nan}, ValueError, "must be finite"),
    (NO_FACTOR | {"rounding": "float", "scale": [1, np.inf]}, ValueError, "must be finite"),
    (NO_FACTOR | {"rounding": "float", "scale": np.ones(2)}, TypeError, "scale is float64"),
    ({"rounding": "floor"}, ValueError, "rounding is 'floor'"),
    ({"lhs": Matrix(LHS, 128)}, ValueError, "zero point of lhs is 128"),
    ({"rhs": Matrix(RHS.view("u1"), -1)}, ValueError, "zero point of rhs is -1"),
    ({"dst_zero_point": 128}, ValueError, "zero point of dst is 128"),
    (WIDE | {"lhs": Matrix(LHS, 1)}, ValueError, "must be 0"),
    (WIDE | {"dst_zero_point": 1}, ValueError, "must be 0"),
    ({"rhs": Matrix(WIDE["rhs"], 1)}, ValueError, "must be 0"),
    (WIDE | {"lhs": LHS.view("u1")}, TypeError, "rhs is int16"),
    ({"lhs": LHS.astype("i2")}, TypeError, "lhs is int16"),
    ({"rhs": FLOATS["rhs"]}, TypeError, "rhs is float32"),
    ({"out": "f4"}, TypeError, "out is float32"),
    ({"dtype": "u1"}, TypeError, "out is int8"),
    ({"dtype": "f4"}, TypeError, "dtype is float32"),
    ({"lhs": LHS[0]}, ValueError, "lhs has the shape"),
    ({"rhs": RHS[1:]}, ValueError, "rhs has 2 rows, but lhs has 3 columns"),
    ({"rhs": RHS[:, 1:]}, ValueError, "out has the shape"),
    ({"rhs": np.empty((0, 2**32), "i1")}, ValueError, "extents end at"),
    ({"bias": [1, 2, 3, 4]}, ValueError, "bias .* 2 rows"),
    ({"bias": np.ones(2, "i8")}, TypeError, "bias is int64"),
    ({"clamp": (1, 0)}, ValueError, "clamp"),
    ({"clamp": (0.5, 2)}, ValueError, "clamp"),
    ({"clamp": (np.nan, 2)}, ValueError, "clamp"),
]


@pytest.mark.parametrize(("changes", "error", "message"), REFUSALS, ids=[r[2] for r in REFUSALS])
def test_refusals(host, changes, error, message):
    lhs = Matrix(LHS, cache_policy="always")
    call = {"lhs": lhs, "rhs": RHS, "multiplier_fixedpoint": 2**30, "out": "i1"} | changes
    call["out"] = out = np.full((2, 4), 77, call["out"])
    with pytest.raises(error, match=message):
        host.tflite.gemm(**call)
    assert (out == 77).all()
    assert host.tflite.cache_info().entries == 0


def test_out_may_overlap_no_input(host):
    square = np.ones((4, 4), "f4")
    for name, call in (
        ("lhs", {"lhs": Matrix(square[::-1]), "rhs": square.copy()}),
        ("rhs", {"lhs": square.copy(), "rhs": square}),
        ("bias", {"lhs": square.copy(), "rhs": square.copy(), "bias": square[0]}),
    ):
        with pytest.raises(ValueError, match=f"out overlaps {name}"):
            host.tflite.gemm(**call, out=square)


def test_bad_matrices_and_limits(host):
    for call, error, message in (
        (lambda: Matrix(LHS, cache_policy=True), ValueError, "cache_policy is True"),
        (lambda: Matrix(LHS, zero_point=0.5), TypeError, "zero_point must hold integers"),
        (lambda: Matrix(None, cache_policy="always"), TypeError, "data must hold numbers"),
        (lambda: host.tflite.set_cache_limit(-1), ValueError, "limit is -1"),
        (lambda: host.tflite.set_cache_limit(1e6), TypeError, "limit must be an integer"),
    ):
        with pytest.raises(error, match=message):
            call()


def test_a_factor_of_zero_does_not_give_raw_sums(host):
    for factors, message in (
        (ZERO | {"multiplier_exponent": 0}, "other than 0"),
        ({"rounding": "float", "scale": 1e-50}, "needs either a scale"),
        ({"rounding": "float"}, "needs either a scale"),
    ):
        with pytest.raises(ValueError, match=message):
            host.tflite.gemm(LHS, RHS, **factors)
