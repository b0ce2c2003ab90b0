"""Arrays that the C interface can describe are used where they lie."""

import tracemalloc

import numpy as np
import pytest

SIDE = 256
LAYOUTS = {
    "rows": lambda: np.ones((SIDE, SIDE), "f4"),
    "columns": lambda: np.ones((SIDE, SIDE), "f4", order="F"),
    "part of wider rows": lambda: np.ones((SIDE, SIDE + 9), "f4")[:, 3:-6],
    "every other column": lambda: np.ones((SIDE, 2 * SIDE), "f4", order="F")[:, ::2],
    "batch": lambda: np.ones((2, SIDE, SIDE), "f4"),
    "reversed batch": lambda: np.ones((2, SIDE, SIDE), "f4")[::-1],
    "heads": lambda: np.ones((2, SIDE, 2, SIDE), "f4").swapaxes(1, 2),
}


def allocates_a_matrix(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] >= 4 * SIDE**2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_operand_is_copied(host, layout):
    a, b, out = (LAYOUTS[layout]() for _ in range(3))
    a.flags.writeable = b.flags.writeable = False
    assert not allocates_a_matrix(lambda: host.gemm(a, b, out=out, beta=1))
    assert (out == SIDE + 1).all()


def test_a_broadcast_operand_is_not_repeated(host):
    b, out = LAYOUTS["batch"](), LAYOUTS["batch"]()
    a = np.broadcast_to(LAYOUTS["rows"](), b.shape)
    assert not allocates_a_matrix(lambda: host.gemm(a, b, out=out))


def test_a_layer_copies_neither_its_weight_in_python_nor_its_input(host):
    weight, x, out = (LAYOUTS["rows"]() for _ in range(3))
    assert not allocates_a_matrix(lambda: host.linear(weight)(x, out=out))


def test_a_copy_would_be_noticed(host):
    a, b, out = (LAYOUTS["rows"]() for _ in range(3))
    assert allocates_a_matrix(lambda: host.gemm(a[:, ::-1], b, out=out))
