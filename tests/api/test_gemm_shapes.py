"""Plain products of any shape and layout."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from support.products import Problem, kinds_on, problems

from emll_tvm import UnsupportedError, load


@given(problem=problems())
def test_any_shape_order_and_leading_dimension(pack, problem):
    problem.verify(pack)


def test_all_eight_orders_of_every_type(pack):
    for kind, orders in product(kinds_on(pack), product("CF", repeat=3)):
        Problem(kind, 19, 71, 37, "".join(orders), gaps=(2, 5, 3)).verify(pack)


def test_extents_of_zero_and_one(pack):
    for kind, shape, packed in product(kinds_on(pack), product((0, 1, 5), repeat=3), (False, True)):
        problem = Problem(kind, *shape, packed=packed)
        problem.verify(pack, bias=problem.bias())


def test_every_remainder_of_k(pack):
    for kind, k in product(kinds_on(pack), range(1, 70)):
        Problem(kind, 3, 5, k, gaps=(1, 0, 0)).verify(pack)


@pytest.mark.parametrize(
    "m, orders, packed", [(31, "CFC", False), (9, "CCC", False), (15, "CCC", True)]
)
def test_every_remainder_of_n(pack, m, orders, packed):
    for kind, n in product(kinds_on(pack), range(33, 64)):
        problem = Problem(kind, m, n, 11, orders, gaps=(0, 1, 2), packed=packed)
        problem.verify(pack, bias=problem.bias())


def test_dense_rows_that_end_within_a_step(pack):
    """All but the last strip are read in place, and beyond their ends."""
    for kind, k in product(kinds_on(pack), (3, 5, 10, 19, 2703)):
        Problem(kind, 37, 21, k).verify(pack)


def test_one_long_row(pack):
    for kind, n in product(kinds_on(pack), (32, 70, 167)):
        problem = Problem(kind, 1, n, 1027, packed=True)
        problem.verify(pack, bias=problem.bias())


def test_the_widest_and_deepest_layers_that_are_planned_as_one_pass(pack):
    shapes = (4, 1023, 130), (3, 130, 1023)
    for kind, shape, orders in product(kinds_on(pack), shapes, ("CCC", "FCF")):
        problem = Problem(kind, *shape, orders, packed=True)
        problem.verify(pack, bias=problem.bias())


@pytest.mark.parametrize("packed", [False, True])
def test_one_or_two_columns_with_a_bias(pack, packed):
    """In float32 they run transposed, and the bias then belongs to the rows."""
    for kind, shape, orders in product(kinds_on(pack), [(37, 1, 45), (9, 2, 4500)], ("CCC", "CFF")):
        problem = Problem(kind, *shape, orders, gaps=(1, 0, 2), packed=packed)
        problem.verify(pack, bias=problem.bias())


def test_few_rows_that_may_run_transposed(pack):
    for kind, m in product(kinds_on(pack), range(5, 18)):
        Problem(kind, m, 149, 68, "CFC", gaps=(1, 0, 3)).verify(pack)


def test_strides_that_are_multiples_of_16384(pack):
    """Such rows collide in the cache, so the runtime copies them."""
    n, k = 70, 67
    for kind, m, orders in product(kinds_on(pack), (3, 13), ("CCC", "CFC", "FFF")):
        lengths = {"CCC": (k, n, n), "CFC": (k, k, n), "FFF": (m, k, m)}[orders]
        Problem(kind, m, n, k, orders, tuple(16384 - length for length in lengths)).verify(pack)


@pytest.mark.parametrize(
    "view",
    [
        pytest.param(lambda x: x[::-1, ::-1], id="reversed"),
        pytest.param(lambda x: np.repeat(x, 2, axis=1)[:, ::2], id="every other element"),
        pytest.param(
            lambda x: np.frombuffer(bytearray(b"\0" + x.tobytes()), x.dtype, offset=1).reshape(
                5, 5
            ),
            id="misaligned",
        ),
    ],
)
def test_arrays_that_c_cannot_describe(pack, view):
    a, b, out = (view(x) for x in np.arange(75, dtype=np.float32).reshape(3, 5, 5))
    expected = a @ b + 2 * out
    pack.gemm(a, b, out=out, beta=2)
    np.testing.assert_array_equal(out, expected)


def test_half_precision_sums_are_refused_by_a_core_without_them(arm64_pack):
    ones = np.ones((1, 1), np.float16)
    with load(arm64_pack, on="qemu:cortex-a53") as pack:
        with pytest.raises(UnsupportedError, match="f16 sums"):
            pack.gemm(ones, ones, sums=np.float16)
        assert pack.gemm(ones, ones) == 1
