"""ACL's AddMulAdd. Rows of COLUMNS reach both the vector loops and the scalar tail."""

from fractions import Fraction

import numpy as np
import pytest

import emll_tvm
from emll_tvm.reference import acl as reference
from emll_tvm.tools.check.case import COLUMNS, random_array

TENSORS = ("x1", "x2", "mul", "add", "sum", "out")
DTYPES = ("float32", "float16", "uint8", "int8")
ACTIVATIONS = (
    {},
    {"activation": "relu"},
    {"activation": "bounded_relu", "upper_bound": 0.7},
    {"activation": "lu_bounded_relu", "lower_bound": -0.3, "upper_bound": 0.9},
)
UNIT = dict.fromkeys(TENSORS, (1, 0))


def same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


def of_constants(pack, dtype, values, **options):
    """The sum and the result, from tensors that each hold one value."""
    inputs = [np.full(COLUMNS, value, dtype) for value in values]
    results = pack.acl.add_mul_add(*inputs, **options, return_sum=True)
    same(results, reference.add_mul_add(*inputs, **options))
    return tuple(result[0] for result in results)


def random_call(rng, dtype, *shape):
    inputs = [*random_array(rng, dtype, 2, *shape), *random_array(rng, dtype, 2, shape[-1])]
    if "float" in dtype:
        return inputs, {}
    zero_points = rng.integers(100, 156, 6) + np.iinfo(dtype).min
    pairs = zip(rng.uniform(0.005, 0.02, 6), zero_points, strict=True)
    return inputs, {"quantization": dict(zip(TENSORS, pairs, strict=True))}


def nearest(exact, dtype):
    """The float nearest to a fraction, with ties to even."""
    limits = np.finfo(dtype)
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, limits.minexp) - limits.nmant)
    return np.clip(float(round(exact / step) * step), float(limits.min), float(limits.max))


def near_ties(rng, dtype, count):
    """Products that lie halfway between two floats, and addends far too small to be kept."""
    bits = np.finfo(dtype).nmant + 1
    x = 3 * 2.0 ** rng.integers(-1, 3, count) * rng.choice([-1, 1], count)
    mul = rng.integers(2**bits // 6 + 1, 2**bits // 3, count) * 2 + 1
    tiny = max(float(np.finfo(dtype).smallest_subnormal), 2.0**-126)  # ARMv7 flushes any less
    add = rng.integers(-3, 4, count) * tiny
    return [values.astype(dtype) for values in (x, mul, add)]


def test_known_floats(pack):
    for dtype in ("float32", "float16"):
        relu6 = {"activation": "bounded_relu", "upper_bound": 6}
        assert of_constants(pack, dtype, (1, 2, 3, -2), **relu6) == (3, 6)
    _, fused = of_constants(pack, "float32", (1, 2**-12, 1 + 2**-12, -1))
    assert fused == np.float32(0.00048834085)


def test_known_bytes(pack):
    known = UNIT | {"x1": (0.5, 10), "x2": (0.25, 20), "sum": (1, 100), "out": (0.5, 50)}
    known["add"] = (1, 1)
    for inputs, activation, expected in (
        ((15, 24), "identity", (104, 62)),
        ((5, 20), "identity", (97, 38)),
        ((5, 20), "relu", (97, 50)),
        ((255, 255), "identity", (255, 255)),
    ):
        options = {"quantization": known, "activation": activation}
        assert of_constants(pack, "uint8", (*inputs, 2, 0), **options) == expected


def test_bytes_saturate(pack):
    assert of_constants(pack, "uint8", (255, 255, 100, 0), quantization=UNIT) == (255, 255)
    assert of_constants(pack, "int8", (-128,) * 4, quantization=UNIT) == (-128, 127)
    for zero_point in (-128, 127):
        huge = UNIT | {"x1": (3e38, 0), "sum": (1, zero_point), "out": (1e-30, zero_point)}
        assert of_constants(pack, "int8", (99, 0, -1, 0), quantization=huge) == (127, -128)
        nan = of_constants(pack, "int8", (-99, 0, 0, 0), quantization=huge)
        assert nan == (-128, zero_point)


def test_quantized_bounds_round_ties_away_and_saturate(pack):
    options = {"quantization": UNIT, "activation": "lu_bounded_relu"}
    for bound, expected in ((2.5, 3), (-2.5, -3), (np.inf, 127), (-1e30, -128)):
        bounds = {"lower_bound": bound, "upper_bound": bound}
        assert of_constants(pack, "int8", (0,) * 4, **options, **bounds) == (0, expected)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_nan_passes_through_and_infinity_meets_a_bound(pack, dtype):
    largest, inf, nan = np.finfo(dtype).max, np.inf, np.nan
    unbounded = {"activation": "lu_bounded_relu", "lower_bound": -inf, "upper_bound": inf}
    assert of_constants(pack, dtype, (inf, 1, -1, 0)) == (inf, -largest)
    assert of_constants(pack, dtype, (largest, largest, 1, 0), activation="relu") == (inf, largest)
    assert of_constants(pack, dtype, (largest, 0, 2, -largest)) == (largest, largest)
    assert of_constants(pack, dtype, (1, 1, 1, -inf), **unbounded) == (2, -inf)
    for values in (
        (nan, 1, 1, 1),
        (1, 1, nan, 1),
        (1, 1, 1, nan),
        (inf, 0, 0, 0),
        (inf, -inf, 1, 1),
    ):
        assert np.isnan(of_constants(pack, dtype, values, **ACTIVATIONS[3])[1])


@pytest.mark.parametrize("dtype", DTYPES)
def test_random_tensors_match_the_reference(pack, dtype):
    rng = np.random.default_rng(1)
    for activation in ACTIVATIONS:
        for shape in ((2, 3, COLUMNS), (5, 3), (32,), (0, 4), (4, 0)):
            inputs, options = random_call(rng, dtype, *shape)
            options |= activation
            total, out = reference.add_mul_add(*inputs, **options)
            same(pack.acl.add_mul_add(*inputs, **options, return_sum=True), (total, out))
            same(pack.acl.add_mul_add(*inputs, **options), out)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_multiply_add_rounds_once(pack, dtype):
    rng = np.random.default_rng(2)
    x, mul, add = (v.ravel() for v in near_ties(rng, dtype, 20 * 15))
    exact = [[Fraction(float(value)) for value in values] for values in (x, mul, add)]
    expected = np.array([nearest(a * b + c, dtype) for a, b, c in zip(*exact, strict=True)], dtype)
    wider = np.float32 if dtype == "float16" else np.float64
    assert ((x.astype(wider) * mul + add).astype(dtype) != expected).any(), "no case is hard"
    same(reference.fma(x, mul, add), expected)
    for part in (slice(None), *(slice(n, n + 15) for n in range(0, 60, 15))):  # vectors, and tails
        same(pack.acl.add_mul_add(x[part], 0 * x[part], mul[part], add[part]), expected[part])


def test_halves_are_the_same_bits_with_and_without_the_feature(load_everywhere):
    rng = np.random.default_rng(3)
    every_half = np.arange(2**16, dtype=np.uint16).view(np.float16)
    inputs = [rng.permutation(every_half)[:-1] for _ in range(4)]
    inputs[1][::2], inputs[3][::7] = -0.0, -0.0
    expected = np.array(reference.add_mul_add(*inputs))
    for disable in ((), "fp16"):
        with load_everywhere(threads=1, disable=disable) as pack:
            assert not disable or "fp16" not in pack.features
            found = np.array(pack.acl.add_mul_add(*inputs, return_sum=True))
        same(found, expected)
        same(np.signbit(found) | np.isnan(found), np.signbit(expected) | np.isnan(expected))


@pytest.mark.parametrize("dtype", DTYPES)
def test_out_may_be_an_input(host_pack, dtype):
    inputs, options = random_call(np.random.default_rng(4), dtype, 1500, COLUMNS)
    expected = reference.add_mul_add(*inputs, **options)
    with emll_tvm.load(host_pack, threads=2) as pack:
        for n in (0, 1):
            copies, total = [x.copy() for x in inputs], np.empty_like(inputs[0], order="F")
            pack.acl.add_mul_add(*copies, **options, out=copies[n], sum_out=total)
            same((total, copies[n]), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"quantization": None}, "quantization must have the keys"),
        ({"quantization": UNIT | {"x2": 1}}, r"quantization\['x2'\] must be"),
        ({"quantization": UNIT | {"out": (0, 0)}}, "scale of out is 0"),
        ({"quantization": UNIT | {"sum": (np.nan, 0)}}, "scale of sum is nan"),
        ({"quantization": UNIT | {"mul": (np.inf, 0)}}, "scale of mul is inf"),
        ({"quantization": UNIT | {"add": (1, -1)}}, "zero point of add is -1"),
        ({"activation": "tanh"}, "activation is 'tanh'"),
        ({"activation": "bounded_relu"}, "needs upper_bound"),
        ({"lower_bound": 0}, "takes no lower_bound"),
        ({"activation": "bounded_relu", "upper_bound": -1}, "upper_bound -1"),
        ({"activation": "bounded_relu", "upper_bound": np.nan}, "upper_bound nan"),
        ({"x2": np.ones(3, np.int8)}, "x2 is int8"),
        ({"x2": np.ones(1, np.uint8)}, r"x2 \(1,\)"),
        ({"mul": np.ones(2, np.uint8)}, "mul has the shape"),
    ],
)
def test_bad_arguments_leave_the_outputs_alone(host, change, message):
    out, total = np.full((2, 3), 77, np.uint8)
    good = dict.fromkeys(TENSORS[:4], np.ones(3, np.uint8)) | {"quantization": UNIT}
    with pytest.raises((TypeError, ValueError), match=message):
        host.acl.add_mul_add(**good | change, out=out, sum_out=total)
    assert (out == 77).all() and (total == 77).all()


def test_a_finite_bound_beyond_fp16_gives_a_finite_result(pack):
    options = {"activation": "lu_bounded_relu", "lower_bound": -1e5, "upper_bound": 1e5}
    assert of_constants(pack, "float16", (6e4, 0, 2, 0), **options)[1] == 65504
    assert of_constants(pack, "float16", (6e4, 0, -2, 0), **options)[1] == -65504


def test_lists_are_converted_if_they_fit(host):
    x = np.uint8([1])
    same(host.acl.add_mul_add(x, x, [3], [4], quantization=UNIT), np.uint8([10]))
    with pytest.raises(ValueError, match="mul does not fit in uint8"):
        host.acl.add_mul_add(x, x, [256], [4], quantization=UNIT)
