"""Sizes with a range, against plain ints."""

import operator
from fractions import Fraction

from hypothesis import given, settings
from hypothesis import strategies as st

from emll_tvm.spec import sizes
from emll_tvm.spec.sizes import Symbol, bounds, counter, stride_of, substitute

M, N = Symbol("m", 0, 9), Symbol("n", 1, 40)
ROW, COLUMN, LANE = counter("row", M.size + 1), counter("column", N.size), counter("lane", 4)
m, n, row, column, lane = (symbol.size for symbol in (M, N, ROW, COLUMN, LANE))

# Each is a function of sizes, and the same function of ints.
OPERATIONS = [(each, each) for each in (operator.add, operator.sub, operator.mul)]
OPERATIONS += [(sizes.smaller, min), (sizes.larger, max)]
DIVISIONS = [(each, each) for each in (operator.floordiv, operator.mod)]
DIVISIONS += [(sizes.ceil_div, lambda x, y: -(-x // y))]
POSITIVE = [(operator.add, operator.add), (operator.mul, operator.mul)]


def joined(operations, left, right):
    return st.tuples(st.sampled_from(operations), left, right)


divisors = st.recursive(
    st.integers(1, 12) | st.just(N), lambda each: joined(POSITIVE, each, each), max_leaves=3
)
trees = st.recursive(
    st.integers(-9, 20) | st.sampled_from([M, N, ROW, COLUMN, LANE]),
    lambda each: joined(OPERATIONS, each, each) | joined(DIVISIONS, each, divisors),
    max_leaves=8,
)


@st.composite
def points(draw):
    values = {symbol: draw(st.integers(symbol.low, symbol.high)) for symbol in (M, N)}
    for symbol in (ROW, COLUMN, LANE):
        values[symbol] = draw(st.integers(0, substitute(symbol.extent, values) - 1))
    return values


def as_size(tree):
    if isinstance(tree, tuple):
        (function, _), left, right = tree
        return function(as_size(left), as_size(right))
    return tree.size if isinstance(tree, Symbol) else tree


def as_int(tree, values):
    if isinstance(tree, tuple):
        (_, function), left, right = tree
        return function(as_int(left, values), as_int(right, values))
    return values.get(tree, tree)


@settings(max_examples=400, deadline=None)
@given(trees, points())
def test_a_size_has_the_value_of_its_arithmetic_within_its_bounds(tree, values):
    size, expected = as_size(tree), as_int(tree, values)
    assert substitute(size, values) == expected
    low, high = bounds(size)
    assert low <= expected <= high


@settings(deadline=None)
@given(trees, points(), st.sets(st.sampled_from([ROW, COLUMN, LANE])))
def test_substituting_in_two_steps(tree, values, first):
    partly = substitute(as_size(tree), {symbol: values[symbol] for symbol in first})
    assert not sizes.symbols_in(partly) & first
    assert substitute(partly, values) == as_int(tree, values)


@settings(deadline=None)
@given(trees, points())
def test_a_stride_is_what_a_step_adds(tree, values):
    if (stride := stride_of(as_size(tree), LANE)) is not None:
        ends = [as_int(tree, values | {LANE: each}) for each in (0, 3)]
        assert ends[1] - ends[0] == 3 * substitute(stride, values)


@settings(deadline=None)
@given(trees, points(), st.fractions(-3, 3, max_denominator=12))
def test_rounding_fractions_down(tree, values, factor):
    size = sizes.rounded_down(as_size(tree) * factor + Fraction(1, 2))
    assert substitute(size, values) == (as_int(tree, values) * factor + Fraction(1, 2)) // 1


@settings(deadline=None)
@given(trees, trees)
def test_terms_cancel(first, second):
    x, y = as_size(first), as_size(second)
    assert x + y - x == y
    assert x * y == y * x
    assert hash(x + y) == hash(y + x)


def test_an_index_passes_through_a_reshape_unchanged():
    offset = (row * n + column) * 4 + lane
    assert (offset // (4 * n), offset // 4 % n, offset % 4) == (row, column, lane)


def test_strided_extents_stay_short():
    assert sizes.ceil_div(sizes.ceil_div(n, 2), 2) == (n + 3) // 4
    assert str(2 * n - (n + 3) // 4) == "-1*((n + 3) // 4) + 2*n"


def test_bounds_know_that_terms_depend_on_each_other():
    assert bounds(n - n // 4 * 4) == (0, 3)
    assert sizes.smaller(column, n) == column
    assert sizes.larger(n + m, n) == n + m
