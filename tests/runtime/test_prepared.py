"""Prepared calls for every kind of descriptor. c/prepared.c tries their C interface."""

import numpy as np
from stress_cases.draw import Draw
from stress_cases.gemm import gemm
from support.prepared import prepare_every_product


def test_a_prepared_call_is_right_and_gives_the_bits_of_a_plain_one(load_everywhere):
    with load_everywhere(threads=2) as plain, load_everywhere(threads=2) as prepared:
        prepare_every_product(prepared)
        for seed in range(1000, 1120):
            (found, expected), (usual, _) = (gemm(Draw(seed, p, 0), p) for p in (prepared, plain))
            assert not expected.mismatches(found).any(), seed
            np.testing.assert_array_equal(found, usual, f"seed {seed}")
