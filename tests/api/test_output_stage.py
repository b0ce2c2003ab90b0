"""`Pack.requantize`, against plain Python integers and against the same stage inside a product."""

import numpy as np
import pytest

from emll_tvm import Requantize

LOWEST, HIGHEST = -(2**31), 2**31 - 1
# Each value meets the vector loop and the scalar tail.
SUMS = np.array([LOWEST, LOWEST + 1, -70000, -6, -1, 0, 5, 32767, 2**30, HIGHEST] * 3, np.int32)


def wrapped(value):
    return (value + 2**31) % 2**32 - 2**31


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
@pytest.mark.parametrize(("multiplier", "shift"), [(3, -2), (-5120, -12), (2**30, 0), (1, -31)])
def test_floor_wraps_its_product_and_then_saturates(pack, dtype, multiplier, shift):
    how = Requantize(multiplier=multiplier, shift=shift, offset=2, rounding="floor", dtype=dtype)
    limits = np.iinfo(dtype)
    scaled = [wrapped((int(x) + 2) * multiplier) >> -shift for x in SUMS]
    assert pack.requantize(SUMS, how).tolist() == [
        min(max(x, limits.min), limits.max) for x in scaled
    ]


@pytest.mark.parametrize("rounding", ["single", "double", "float", "float_away"])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
def test_a_separate_stage_agrees_with_the_fused_one(pack, rounding, dtype):
    random = np.random.default_rng(1)
    a, b = (random.integers(-128, 128, shape, np.int8) for shape in ((2, 9, 40), (40, 37)))
    options = {"bias": random.integers(-9999, 9999, 37, np.int32), "clamp": (3, 120)}
    how = Requantize(random.uniform(1e-4, 2e-3, 37), zero_point=60, rounding=rounding, dtype=dtype)
    sums = (a.astype(np.int64) @ b).astype(np.int32)
    separate = pack.requantize(sums, how, **options)
    assert len(np.unique(separate)) > 50
    np.testing.assert_array_equal(separate, pack.gemm(a, b, requantize=how, **options), strict=True)


def test_out_may_have_any_strides(host):
    out = np.full((3, 8), 99, np.int8)
    host.requantize(
        np.arange(12, dtype=np.int32).reshape(3, 4) * 4, Requantize(0.5), out=out[:, ::2]
    )
    assert out[1].tolist() == [8, 99, 10, 99, 12, 99, 14, 99]


def test_empty_sums(pack):
    assert pack.requantize(np.empty((0, 5), np.int32), Requantize(0.5)).shape == (0, 5)


@pytest.mark.parametrize(
    ("how", "message"),
    [
        (Requantize(0.5, zero_point=200), "zero point of c is 200"),
        (Requantize(0.5, offset=1), "takes no offset"),
        (Requantize([0.5, 0.5]), "requantize.scale has the shape"),
    ],
)
def test_a_bad_stage_leaves_out_alone(host, how, message):
    out = np.full(SUMS.shape, 7, np.int8)
    with pytest.raises(ValueError, match=message):
        host.requantize(SUMS, how, out=out)
    assert (out == 7).all()
