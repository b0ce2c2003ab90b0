"""The cache of packed weights, from Python. tests/c/tflite.c tries it with addresses."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.tflite import Matrix

ONES = np.ones((16, 2), "f4")


@pytest.fixture
def tflite(pack):
    pack.tflite.clear_cache()
    yield pack.tflite
    pack.tflite.set_cache_limit(None)


def constant(value, policy="always"):
    return Matrix(np.full((24, 16), value, "f4"), cache_policy=policy)


def entries_after(tflite, lhs, rhs):
    tflite.clear_cache()
    tflite.gemm(lhs, rhs)
    return tflite.cache_info().entries


def test_each_policy(pack, tflite):
    weights = np.ones((64, 32), "i1")

    def cached(policy, cols, order="C", zero_point=0):
        lhs = Matrix(np.asarray(weights, order=order), cache_policy=policy)
        return entries_after(tflite, lhs, Matrix(np.ones((32, cols), "i1"), zero_point))

    assert [cached("never", cols) for cols in (1, 32, 33)] == [0, 0, 0]
    assert [cached("always", cols) for cols in (1, 32, 33)] == [1, 1, 1]
    always_packs = "neon" in pack.features  # ARMv7 has no direct kernels
    assert [cached("if_large_speedup", cols) for cols in (1, 33)] == [always_packs, 0]
    for gain in ({"order": "F"}, {"zero_point": 3}):
        assert [cached("if_large_speedup", cols, **gain) for cols in (1, 32, 33)] == [1, 1, 0]
    assert entries_after(tflite, weights, Matrix(weights.T, cache_policy="always")) == 0


def test_one_entry_serves_every_call_and_ends_with_its_matrix(tflite):
    lhs = constant(2)
    for cols in (1, 2, 40):
        assert (tflite.gemm(lhs, np.ones((16, cols), "f4")) == 32).all()
    entries, size, limit = tflite.cache_info()
    assert (entries, limit) == (1, 256 << 20) and size >= lhs.data.nbytes
    del lhs
    assert tflite.cache_info() == (0, 0, limit)


def test_new_weights_at_an_old_address_are_new(tflite):
    for value in range(20):
        assert (tflite.gemm(constant(value), ONES) == 16 * value).all()


def test_unmarked_weights_may_change_and_marked_ones_cannot(tflite):
    weights = np.ones((24, 16), "f4")
    unmarked, marked = Matrix(weights), Matrix(weights, cache_policy="always")
    for value in (1, 5):
        weights[...] = value
        assert (tflite.gemm(marked, ONES) == 16).all()
        assert (tflite.gemm(unmarked, ONES) == 16 * value).all()
    for twin in (
        marked,
        copy.copy(marked),
        copy.deepcopy(marked),
        pickle.loads(pickle.dumps(marked)),
    ):
        assert_array_equal(twin.data, 1)
        with pytest.raises(ValueError, match="WRITEABLE"):
            twin.data.setflags(write=True)


def test_int8_weights_meet_both_widths_of_input(tflite):
    lhs = Matrix(np.arange(-60, 60, dtype="i1").reshape(8, 15), cache_policy="always")
    for dtype in ("i1", "i2", "u1", "i2"):
        assert_array_equal(tflite.gemm(lhs, np.ones(15, dtype)), lhs.data.sum(axis=1))
    assert tflite.cache_info().entries == 2


def test_the_limit_holds(tflite):
    matrices = [constant(value) for value in range(5)]
    tflite.gemm(matrices[0], ONES)
    size = tflite.cache_info().bytes
    for room in (3, 1, 0):
        tflite.set_cache_limit((room + 1) * size - 1)
        for value, lhs in enumerate(matrices):
            assert tflite.cache_info().entries <= room
            assert (tflite.gemm(lhs, ONES) == 16 * value).all()
        assert tflite.cache_info()[:2] == (room, room * size)


def test_threads_share_the_cache_while_it_evicts_and_is_cleared(tflite):
    matrices = [constant(value) for value in range(6)]
    tflite.gemm(matrices[0], ONES)
    tflite.set_cache_limit(3 * tflite.cache_info().bytes)

    def work(n):
        if n % 17 == 0:
            tflite.clear_cache()
        lhs = matrices[n % 6] if n % 5 else constant(n % 6)
        return (tflite.gemm(lhs, ONES) == 16 * (n % 6)).all()

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(work, range(200)))
