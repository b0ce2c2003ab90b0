"""Kernels under all the conditions of c/hostile/ at once.

Others have read past a short tensor (google/XNNPACK#4190, #1003, #9982), changed a register that
was not theirs (OpenMathLib/OpenBLAS#3383), and summed what an earlier call left in one
(OpenMathLib/OpenBLAS#5917).
"""

import copy
import sys
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import cache
from itertools import cycle

import numpy as np
import pytest
import stress_cases
from support.elf import Binary
from support.prepared import prepare_every_product

from emll_tvm import PlaceError
from emll_tvm.places.place import Descriptor
from emll_tvm.spec.structs import PACK_BIAS, TYPES, GemmDesc, Layout
from emll_tvm.tools.check.check import ELEMENTWISE, check_elementwise, distinct_variants, products
from emll_tvm.tools.check.dynamic_cases import dynamic_case
from emll_tvm.tools.check.gemm_cases import DEPTHS, gemm_cases

at_each_end = pytest.mark.parametrize("flush_at", ["start", "end"])
ONES = np.ones((4, 4), np.float32)


def around(*sizes):
    return sorted({1, 3, 9} | {size + step for size in sizes for step in (-1, 0, 1)} - {0})


def failures(pack, cases):
    return [failure for case in cases if (failure := case.mismatch(pack))]


def elementwise_failures(agent, load):
    outcomes = list(check_elementwise(agent.manifest, load, agent.optional_features))
    assert outcomes
    return [failure for outcome in outcomes for failure in outcome.failures]


def test_no_kernel_strays_loses_a_register_or_uses_what_it_did_not_write(agent):
    for subject, variant, cases, _ in products(agent.manifest):
        with agent.load_variant(variant) as pack:
            assert failures(pack, cases) == [], subject
    assert elementwise_failures(agent, agent.load) == []
    assert agent.runnable_kernels - agent.take_reached() == set()


def cut_down(case, m, n, k):
    """The case with dense operands of a shape no larger than its own."""

    def dense(array):
        return array.copy("F" if array.strides[0] < array.strides[1] else "C")

    options = dict(case.options)
    for name in options.keys() & {"bias", "b_zero_point"}:
        options[name] = options[name][:n]
    if "out" in options:
        options["out"] = dense(options["out"][:m, :n])
    if how := options.get("requantize"):
        factor = "multiplier" if how.scale is None else "scale"
        options["requantize"] = replace(how, **{factor: getattr(how, factor)[:n]})
    return replace(case, a=dense(case.a[:m, :k]), b=dense(case.b[:k, :n]), options=options)


@at_each_end
def test_no_product_strays_from_operands_that_end_beside_a_tile(agent, flush_at):
    """Each variant meets each height, width, depth and kind of call, in random company."""
    rng = np.random.default_rng(list(flush_at.encode()))
    for variant in distinct_variants(agent.manifest):
        if variant.layer_type.dynamic:
            sizes = around(variant.rows), around(variant.columns), around(4, 8, 16, 32, 64)
            shapes = zip(*map(cycle, sizes[:2]), sizes[2], strict=False)
            with agent.load_variant(variant, flush_at) as pack:
                cases = (dynamic_case(variant.layer_type.weights, *shape) for shape in shapes)
                assert failures(pack, cases) == [], variant
            continue
        kinds = [
            case for case in gemm_cases(variant, agent.manifest) if len(case.a) >= variant.rows
        ]
        kinds = [case for case in kinds if len(case.b) >= max(DEPTHS)]
        axes = [kinds, around(variant.rows), around(variant.columns), around(4, 8, 16, 32, 64)]
        count = max(map(len, axes))
        turns = [[axis[n % len(axis)] for n in rng.permutation(count)] for axis in axes]
        cases = map(cut_down, *turns)
        with agent.load_variant(variant, flush_at) as pack:
            assert failures(pack, cases) == [], variant


@at_each_end
def test_no_random_product_strays(agent, flush_at, monkeypatch):
    """Their orders, strides, batches and stages take each route, with each kind of edge."""
    monkeypatch.setattr(stress_cases, "OPERATORS", [stress_cases.gemm.gemm])
    with agent.load(flush_at) as pack:
        assert list(filter(None, (stress_cases.mismatch(seed, pack) for seed in range(200)))) == []
        prepare_every_product(pack)
        assert list(filter(None, (stress_cases.mismatch(seed, pack) for seed in range(100)))) == []


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_packed_float_bias_is_read_no_further_than_its_end(agent, dtype):
    """Only C callers can pack one. A float16 bias is widened on the way."""
    m, k, layout = 2, 3, Layout(TYPES[np.dtype(dtype)])
    with agent.load() as pack:
        for n in (1, 7, 9, 16, 35):
            a, b, c = (np.ones(shape, dtype) for shape in ((m, k), (k, n), (m, n)))
            bias = np.arange(n, dtype=dtype)
            gemm = GemmDesc(m=m, n=n, k=k, batch=1, alpha=1, clamp_min=-np.inf, clamp_max=np.inf)
            gemm.a_layout = gemm.b_layout = gemm.c_layout = layout
            gemm.flags = PACK_BIAS
            packing = Descriptor(GemmDesc.from_buffer_copy(gemm), {"b": b, "bias": bias})
            gemm.packed_b = pack._session.create("emll_pack_weights", packing, pack)
            pack._session.call("emll_gemm", Descriptor(gemm, {"a": a}, {"c": c}))
            np.testing.assert_array_equal(c, a @ b + bias)


@at_each_end
def test_no_elementwise_operator_strays_from_a_short_row(agent, flush_at, monkeypatch):
    with ExitStack() as stack:
        packs = cache(lambda unused: stack.enter_context(agent.load(flush_at, disable=unused)))
        for columns in (1, 3, 9, 15, 17, 63, 65):
            for listed in ELEMENTWISE.values():
                if hasattr(module := sys.modules[listed.__module__], "COLUMNS"):
                    monkeypatch.setattr(module, "COLUMNS", columns)
            assert (
                elementwise_failures(agent, lambda disable: nullcontext(packs(frozenset(disable))))
                == []
            ), columns


@pytest.mark.parametrize(
    ("device", "flush_at", "code", "complaint"),
    [
        ("arm64", "end", "130080d2 c0035fd6", "changed a register"),  # mov x19, 0; ret
        ("arm64", "end", "0fe4002f c0035fd6", "changed a register"),  # movi d15, 0; ret
        ("arm64", "end", "20004139 c0035fd6", "touched memory"),  # ldrb w0, [x1, 64]; ret
        ("arm64", "start", "20f05f38 c0035fd6", "touched memory"),  # ldurb w0, [x1, -1]; ret
        ("armv7", "end", "00b0a0e3 1eff2fe1", "changed a register"),  # mov r11, 0; bx lr
        ("armv7", "end", "108080f2 1eff2fe1", "changed a register"),  # vmov.i32 d8, 0; bx lr
        ("armv7", "end", "4000d1e5 1eff2fe1", "touched memory"),  # ldrb r0, [r1, 64]; bx lr
    ],
)
def test_the_conditions_expose_a_bad_kernel(
    hostile_agent, tmp_path, device, flush_at, code, complaint
):
    agent = copy.copy(hostile_agent(device))
    binary = Binary(agent.program)
    binary.path = agent.program = tmp_path / "agent"
    agent.program.touch(0o755)
    for kernel in agent.manifest.kernels:
        if kernel.startswith("emll_gemm_f32") and "_4x" in kernel:
            binary.patch(binary.address_of(kernel), bytes.fromhex(code))
    with agent.load(flush_at) as pack, pytest.raises(PlaceError, match=rf"_f32\w+ {complaint}"):
        pack.gemm(ONES, ONES)
