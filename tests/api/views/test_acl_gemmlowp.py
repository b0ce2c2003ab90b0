"""ACL's GEMMLowp and its output stages."""

from dataclasses import replace

import numpy as np
import pytest

import emll_tvm
from emll_tvm.api.views.acl_stage import OutputStage
from emll_tvm.reference import acl as reference
from emll_tvm.tools.check.case import COLUMNS, random_array

DOWN, FIXEDPOINT, FLOAT = "quantize_down", "quantize_down_fixedpoint", "quantize_down_float"
LOWEST, HIGHEST = -(2**31), 2**31 - 1
PAIRS = [("uint8", "uint8"), ("int8", "int8"), ("uint8", "int8")]
A, B = np.uint8([[1, 2, 3], [4, 5, 6]]), np.uint8([[7, 8], [9, 10], [11, 12]])


def same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


def random_stage(rng, kind, dtype, shape):
    """Its results spread over the type. `shape` is that of its factors."""
    middle = int(np.iinfo(dtype).min + np.iinfo(dtype).max) // 2
    factors = {
        DOWN: {"multiplier": rng.integers(-3, 9, shape), "right_shift": rng.integers(9, 13, shape)},
        FIXEDPOINT: {
            "multiplier": rng.integers(2**30, 2**31, shape),
            "right_shift": rng.integers(*((-2, 3) if dtype == "int16" else (7, 11)), shape),
        },
        FLOAT: {"real_multiplier": rng.uniform(0.001, 0.004, shape)},
    }[kind]
    offset = 0 if dtype == "int16" else middle + int(rng.integers(-20, 20))
    bounds = {"min_bound": middle - 100, "max_bound": middle + 110} if dtype != "int16" else {}
    return OutputStage(kind, result_offset=offset, dtype=dtype, **factors, **bounds)


def test_offsets_are_added(pack):
    for offsets, expected in {
        (0, 0): [[58, 64], [139, 154]],
        (-1, -8): [[7, 10], [16, 28]],
        (1, 8): [[157, 166], [310, 328]],
    }.items():
        product = pack.acl.gemmlowp(a_added_offset=offsets[0], b_added_offset=offsets[1])
        same(product.run(A, B), np.int32(expected))


def test_the_extremes_of_each_type(pack):
    product, lowest = pack.acl.gemmlowp(), np.full((1, 16), -128, np.int8)
    assert product.run(np.uint8([[255]]), np.int8([[-128]])) == -32640
    assert product.run(lowest, lowest.T) == 262144
    doubling = OutputStage(FIXEDPOINT, multiplier=2**30, right_shift=-1)
    assert pack.acl.gemmlowp(stage=doubling).run(np.int8([[100]]), np.int8([[2]])) == 127


@pytest.mark.parametrize(
    ("stage", "sums", "expected"),
    [
        (
            OutputStage(DOWN, result_offset=2, multiplier=3, right_shift=2),
            [7, 10, -3, 400],
            [6, 9, 0, 255],
        ),
        (
            OutputStage(FIXEDPOINT, result_offset=10, multiplier=2**30, right_shift=1),
            [7, 10, -6, 5],
            [12, 13, 8, 12],
        ),
        (
            OutputStage(FLOAT, result_offset=10, real_multiplier=0.25),
            [7, 10, -6, 5],
            [12, 13, 9, 11],
        ),
    ],
    ids=[DOWN, FIXEDPOINT, FLOAT],
)
def test_the_stages_on_known_sums(pack, stage, sums, expected):
    alone = replace(stage, dtype="uint8")
    same(pack.acl.quantize_down(np.int32(sums), alone), np.uint8(expected))
    same(reference.quantize_down(np.int32(sums), alone), np.uint8(expected))
    fused = pack.acl.gemmlowp(bias=sums, stage=stage)
    same(fused.run(np.uint8([[0]]), np.ones((1, 4), np.uint8)), np.uint8([expected]))


@pytest.mark.parametrize(("a_type", "b_type"), PAIRS)
def test_fused_and_separate_stages_agree_with_the_reference(pack, a_type, b_type):
    rng = np.random.default_rng(1)
    for kind, dtype in (
        (DOWN, a_type),
        (FIXEDPOINT, a_type),
        (FLOAT, a_type),
        (FIXEDPOINT, "int16"),
    ):
        for per_channel in (False, True):
            m, n, k = map(int, rng.integers(1, (20, 70, 60)))
            a, b = random_array(rng, a_type, m, k), random_array(rng, b_type, k, n)
            offset = -128 - np.iinfo(a_type).min + int(rng.integers(-9, 9))
            bias = random_array(rng, "int32", n)
            offsets = {"a_added_offset": offset, "b_added_offset": offset * (a_type == b_type)}
            stage = random_stage(rng, kind, dtype, (n,) if per_channel else ())
            expected = reference.gemmlowp(a, b, **offsets, bias=bias, stage=stage)

            fused = pack.acl.gemmlowp(**offsets, bias=bias, stage=stage)
            fused.validate(a, b)
            same(fused.run(a, b), expected)
            fused.prepare(b)
            same(fused.run(a), expected)
            sums = pack.acl.gemmlowp(**offsets).run(a, b)
            same(pack.acl.quantize_down(sums, stage, bias=bias), expected)


@pytest.mark.parametrize(("a_type", "b_type"), PAIRS)
def test_any_offset_is_taken_and_sums_wrap(pack, a_type, b_type):
    rng = np.random.default_rng(2)
    a, b = random_array(rng, a_type, 9, 37), random_array(rng, b_type, 37, 21)
    for a_offset, b_offset in ((LOWEST, HIGHEST), (HIGHEST, LOWEST), (1000003, -777), (0, 300)):
        options = {"a_added_offset": a_offset, "b_added_offset": b_offset * (a_type == b_type)}
        options["bias"] = np.resize(np.int32([LOWEST, HIGHEST]), 21)
        same(pack.acl.gemmlowp(**options).run(a, b), reference.gemmlowp(a, b, **options))


def test_stages_take_extreme_sums_and_factors(pack):
    edges = np.int32([LOWEST, LOWEST + 1, -(2**30), -32769, -1, 0, 1, 32767, 2**30, HIGHEST])
    sums = np.repeat(edges[:, None], COLUMNS, axis=1)
    shifts = np.arange(COLUMNS)
    stages = [
        OutputStage(DOWN, multiplier=LOWEST + 1, right_shift=shifts % 32, result_offset=HIGHEST),
        OutputStage(FIXEDPOINT, multiplier=HIGHEST, right_shift=shifts % 62 - 30, result_offset=1),
        OutputStage(FIXEDPOINT, multiplier=0, right_shift=31, min_bound=7, max_bound=7),
        OutputStage(FLOAT, real_multiplier=1e20, result_offset=LOWEST),
        OutputStage(FLOAT, real_multiplier=0, result_offset=3),
    ]
    stages = [replace(stage, dtype=dtype) for stage in stages for dtype in ("uint8", "int8")]
    for stage in [*stages, replace(stages[2], dtype="int16", result_offset=0)]:
        same(pack.acl.quantize_down(sums, stage), reference.quantize_down(sums, stage))


def test_batches_share_b_or_each_have_their_own(pack):
    rng = np.random.default_rng(3)
    a, b = random_array(rng, "uint8", 2, 3, 5, 19), random_array(rng, "uint8", 2, 3, 19, 18)
    stage = random_stage(rng, FIXEDPOINT, "uint8", (18,))
    options = {"a_added_offset": -120, "b_added_offset": -131, "stage": stage}
    product = pack.acl.gemmlowp(**options)
    product.prepare(b[0, 0])
    same(product.run(a, b), reference.gemmlowp(a, b, **options))
    same(product.run(a, b[1, 1]), reference.gemmlowp(a, b[1, 1], **options))
    same(product.run(a), reference.gemmlowp(a, b[0, 0], **options))


def test_only_a_prepared_b_is_remembered(host):
    b, product = B.copy(), host.acl.gemmlowp()
    product.prepare(b)
    b[:] = 0
    assert product.run(A)[0, 0] == 58
    assert not product.run(A, b).any() and not product.run(A * 0).any()


def test_empty_tensors(pack):
    stage = OutputStage(DOWN, multiplier=1, right_shift=1, dtype="uint8")
    for batch, m, n, k in ((0, 2, 3, 4), (1, 0, 3, 4), (1, 2, 0, 4), (2, 2, 3, 0)):
        a, b = np.ones((batch, m, k), np.uint8), np.ones((k, n), np.uint8)
        product = pack.acl.gemmlowp(a_added_offset=5, b_added_offset=6, bias=[8] * n, stage=stage)
        product.prepare(b)
        for found in (product.run(a, b), product.run(a)):
            same(found, np.full((batch, m, n), 4, np.uint8))
    assert pack.acl.quantize_down(np.ones((3, 0), np.int32), stage).shape == (3, 0)


def test_lent_scratch_needs_no_alignment_and_no_contents(pack):
    rng = np.random.default_rng(4)
    a, b = random_array(rng, "uint8", 7, 33), random_array(rng, "int8", 33, 40)
    options = {"a_added_offset": -128, "stage": random_stage(rng, FIXEDPOINT, "uint8", (40,))}
    product = pack.acl.gemmlowp(**options)
    scratch = np.full(product.scratch_size(a, b) + 1, 0xFF, np.uint8)[1:]
    same(product.run(a, b, scratch=scratch), reference.gemmlowp(a, b, **options))
    with pytest.raises(ValueError, match=f"needs at least {len(scratch)}"):
        product.run(a, b, scratch=scratch[1:])


def test_threads_work_within_the_lent_scratch(host_pack):
    rng = np.random.default_rng(5)
    a, b = random_array(rng, "int8", 380, 301), random_array(rng, "int8", 301, 302)
    options = {"b_added_offset": 3, "stage": random_stage(rng, DOWN, "int8", (302,))}
    with emll_tvm.load(host_pack, threads=3) as pack:
        product = pack.acl.gemmlowp(**options)
        assert product.scratch_size(a, b) > 3 << 21
        memory = np.full(product.scratch_size(a, b) + 2 * 99, 0xA5, np.uint8)
        same(product.run(a, b, scratch=memory[99:-99]), reference.gemmlowp(a, b, **options))
    assert (memory[:99] == 0xA5).all() and (memory[-99:] == 0xA5).all()
    assert (memory[: 1 << 21] != 0xA5).any() or (memory[1 << 21 : 3 << 21] != 0xA5).any()


@pytest.mark.parametrize(
    ("kind", "fields", "message"),
    [
        (DOWN, {"right_shift": -1}, "right_shift is -1"),
        (DOWN, {"right_shift": [0, 32]}, "right_shift is 32"),
        (DOWN, {"right_shift": [0, 1, 2]}, "2 columns"),
        (DOWN, {"dtype": "int16"}, "QSYMM16, which this stage cannot give"),
        (DOWN, {"min_bound": 9, "max_bound": 8}, "min_bound is 9"),
        (DOWN, {"min_bound": 256}, "leave some of u8"),
        (FIXEDPOINT, {"right_shift": LOWEST}, "right_shift is -2147483648"),
        (FIXEDPOINT, {"multiplier": [1, -1]}, "multiplier is -1"),
        (FIXEDPOINT, {"result_offset": 256}, "result_offset is 256"),
        (FIXEDPOINT, {"result_offset": 1, "dtype": "int16"}, "takes no result_offset"),
        (FLOAT, {"real_multiplier": np.nan}, "scale is nan"),
        (FLOAT, {"real_multiplier": [1, np.inf]}, "scale is inf"),
    ],
)
def test_a_bad_stage_leaves_the_output_alone(host, kind, fields, message):
    factors = {} if kind == FLOAT else {"multiplier": 1, "right_shift": 0}
    stage = OutputStage(kind, **{"dtype": "uint8"} | factors | fields)
    product, out = host.acl.gemmlowp(stage=stage), np.full((2, 2), 77, stage.dtype)
    for call in (
        lambda: product.validate(A, B),
        lambda: product.run(A, B, out=out),
        lambda: host.acl.quantize_down(np.ones((2, 2), np.int32), stage, out=out),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    assert (out == 77).all()


def test_errors_name_the_argument(host):
    acl, product = host.acl, host.acl.gemmlowp()
    stage = OutputStage(FLOAT, real_multiplier=1)
    for message, call in {
        "b is QASYMM8; with this a": lambda: product.run(A.view(np.int8), B),
        "b_added_offset is 1": lambda: acl.gemmlowp(b_added_offset=1).run(A, B.view(np.int8)),
        "has a's type": lambda: acl.gemmlowp(stage=stage).run(A, B, out=np.empty((2, 2), "i1")),
        "a is int64": lambda: product.run([[1]], B),
        "b is missing": lambda: product.run(A),
        r"a is \(2, 3\) and b \(2, 3\)": lambda: product.run(A, A),
        "b has the batch axes": lambda: product.run(A, B[None]),
        "only a shared": lambda: product.prepare(B[None]),
        "out is uint8": lambda: product.run(A, B, out=np.empty((2, 2), "u1")),
        "scratch overlaps a": lambda: product.run(A, B, scratch=A.ravel()),
        "a_added_offset must hold integers": lambda: acl.gemmlowp(a_added_offset=0.5),
        "stage must be": lambda: acl.gemmlowp(stage=FLOAT),
        "needs a dtype": lambda: acl.quantize_down(np.int32([1]), stage),
        "kind is 'down'": lambda: OutputStage("down"),
        "takes multiplier and right_shift": lambda: OutputStage(DOWN, real_multiplier=1),
    }.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()
