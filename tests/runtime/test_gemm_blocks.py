"""Products too large for one cache block, or for one thread. The planner says how large that is."""

from dataclasses import replace

import numpy as np
import pytest
from support.products import FLOATS, INTEGERS, Problem, kinds_on

from emll_tvm import load
from emll_tvm.places.place import Descriptor
from emll_tvm.spec.structs import TYPES, GemmDesc, GemmPlan, Layout

KINDS = [*FLOATS, INTEGERS[0], INTEGERS[1]]  # each type of weights, and a mixed pair


def plan_of(pack, problem):
    """With a bias, as in these tests. Without one, the runtime may exchange rows and columns."""
    kind = problem.kind
    gemm = GemmDesc(m=problem.m, n=problem.n, k=problem.k, batch=1, alpha=1)
    gemm.clamp_min, gemm.clamp_max, gemm.sum_type = -np.inf, np.inf, TYPES[np.dtype(kind.sums)]
    for name, dtype, order in zip(
        "abc", (kind.a, kind.b, kind.result), problem.orders, strict=True
    ):
        setattr(gemm, f"{name}_layout", Layout(TYPES[np.dtype(dtype)], "CF".index(order)))
    if problem.packed:
        weights = pack.pack_weights(np.zeros((problem.k, problem.n), kind.b), sums=kind.sums)
        gemm.packed_b = weights._weights.handle
    plan, bias = GemmPlan(), np.zeros(problem.n, kind.result)
    pack._session.call("emll_plan_gemm", Descriptor(gemm, {"bias": bias}), plan)
    return plan


def grown(pack, problem, axes, blocks):
    """The problem, enlarged until it has that many blocks along each of the axes."""
    for _ in range(60):
        plan = plan_of(pack, problem)
        block = {"m": plan.block_rows, "n": plan.block_columns, "k": plan.block_depth}
        short = [axis for axis in axes if getattr(problem, axis) <= (blocks - 1) * block[axis]]
        if not short:
            return problem
        problem = replace(problem, **{short[0]: getattr(problem, short[0]) * 3 // 2 | 1})
    pytest.fail(f"{problem} still has fewer than {blocks} blocks")


def verify_plain_and_staged(pack, problem):
    if problem.kind in FLOATS:
        # Sums of small integers are exact even in float16, whose error bound would hide a lot.
        for operand in (problem.a, problem.b):
            operand[...] = np.rint(operand)
        a, b, bias = problem.a.astype("f8"), problem.b.astype("f8"), np.rint(problem.bias())
        found = problem.verify(pack, bias=bias, clamp=(-9, None))
        np.testing.assert_array_equal(found, np.maximum(a @ b + bias, -9))
        problem.verify(pack, alpha=-1, beta=2, bias=bias)
        return
    options = {"bias": problem.bias() >> 6, **problem.zero_points(per_column=True)}
    options["wrap_around"] = True  # a few blocks of K may be more than the runtime can vouch for
    problem.verify(pack, **options)
    rounding = "single" if problem.packed else "double"
    requantize = problem.requantize("int8", rounding, per_column=True)
    problem.verify(pack, problem.out("int8"), requantize=requantize, **options)


@pytest.mark.parametrize(("orders", "packed"), [("CCC", True), ("FCF", False), ("CFC", False)])
@pytest.mark.parametrize(("axes", "blocks"), [("m", 3), ("n", 3), ("k", 3), ("kn", 2)])
def test_several_blocks(pack, axes, blocks, orders, packed):
    for kind in kinds_on(pack, KINDS):
        small = Problem(kind, 9, 7, 5, orders, gaps=(1, 2, 3), packed=packed)
        verify_plain_and_staged(pack, grown(pack, small, axes, blocks))


@pytest.mark.parametrize("kind", [FLOATS[0], FLOATS[1], INTEGERS[2]], ids="-".join)
@pytest.mark.parametrize(("orders", "packed"), [("CFC", True), ("FFF", False)])
def test_several_blocks_along_every_axis_at_once(host, kind, orders, packed):
    small = Problem(kind, 101, 37, 5, orders, packed=packed)
    verify_plain_and_staged(host, grown(host, small, "knm", 2))


@pytest.mark.parametrize("orders", ["FFC", "CFF", "FCC"])
def test_lines_that_share_a_set_of_the_cache(pack, orders):
    """They are copied apart before they are transposed."""
    stride = 16384
    for kind in kinds_on(pack, KINDS):
        m, n, k = 37, 45, 70
        lengths = (k if orders[0] == "C" else m), (n if orders[1] == "C" else k)
        gaps = (*(stride - length for length in lengths), 0)
        verify_plain_and_staged(pack, Problem(kind, m, n, k, orders, gaps=gaps))


@pytest.mark.parametrize("k", [255, 256, 257, 700])
@pytest.mark.parametrize(("dtype", "value"), [("int8", -128), ("uint8", 255)])
def test_rows_of_the_largest_values_are_summed_exactly(pack, dtype, value, k):
    """Runs of a row are summed in 16 bits."""
    a, b = np.full((30, k), value, dtype), np.full((k, 40), value, dtype)
    found = pack.gemm(a, b, a_zero_point=3, b_zero_point=5)
    np.testing.assert_array_equal(found, np.full((30, 40), (value - 3) * (value - 5) * k))


def test_one_row_through_long_packed_weights(pack):
    """A single strip has blocks of K of its own size."""
    problem = grown(pack, Problem(FLOATS[0], 1, 70, 5, packed=True), "k", 3)
    verify_plain_and_staged(pack, problem)


def verify_threaded(alone, threaded, problem):
    while plan_of(threaded, problem).threads < min(threaded.threads, 3):
        problem = replace(problem, n=problem.n * 3 // 2)
    options = {"bias": problem.bias()}
    if problem.kind in INTEGERS:
        options |= problem.zero_points(per_column=True)
    one, many = (problem.verify(pack, **options).tobytes() for pack in (alone, threaded))
    assert one == many, problem


@pytest.mark.parametrize("threads", [2, 5])
@pytest.mark.parametrize(("m", "packed"), [(2, True), (3, False), (301, True), (301, False)])
def test_the_bits_do_not_depend_on_the_threads(host, host_pack, threads, m, packed):
    with load(host_pack, threads=threads) as threaded:
        for kind in kinds_on(host, [*FLOATS, INTEGERS[2]]):
            verify_threaded(host, threaded, Problem(kind, m, 99, 1001, "CFC", packed=packed))


@pytest.mark.parametrize(("m", "orders"), [(3, "CFC"), (61, "CCC")])
def test_the_bits_do_not_depend_on_the_threads_anywhere(load_everywhere, pack, m, orders):
    with load_everywhere(threads=2) as threaded:
        verify_threaded(pack, threaded, Problem(FLOATS[0], m, 99, 801, orders))


def test_threads_share_a_batch(load_everywhere):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-9, 9, (2, 72, 50, 50)).astype(np.float32)
    with load_everywhere(threads=3) as pack:
        np.testing.assert_array_equal(pack.gemm(a, b), a @ b)
