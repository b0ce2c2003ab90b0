"""A pack follows the plans in a log, says so, and gives the same bits as without them."""

import os
import re
from itertools import product

import numpy as np
import pytest
from support.chips import A55, A76, cpuinfo, write_chip
from support.command import output_of
from support.products import assert_matches
from support.tuning import plan, record, write_log

from emll_tvm import Requantize, load
from emll_tvm.reference.gemm import gemm

HUGE = 2**31 - 1
ON_A76 = {"recipe": "cortex-a76", "part": 0x41D0B}
A55_ORDER = {"order": "a55", "a_load": "half", "b_load": "split", "prefetch": 128, "lookahead": 2}


def special(workload, plan, *switches):
    return record(workload, plan | dict.fromkeys(switches, True)) | {"version": 2}


# With blocks that no scratch holds, blocks of one element, and paths that floats must not take.
CHOICES = [
    record(("q8p", 23, 80, 200), plan("s8_sdot", 12, 32, 128, True, rows=4, unroll=8)),
    record(("q8p", 23, 80, 200), plan("s8_sdot", 23, 48, 200, rows=5), modelled=True, **ON_A76),
    record(("f32p", 40, 70, 300), plan("f32_fmla", 10, 16, 64, rows=5, unroll=8)),
    record(("f32p", 40, 70, 300, 2), plan("f32_fmla", 20, 48, 192, threads=2, rows=3)),
    record(("f32p", 9, 33, 130), plan("f32_fmla", 1, 1, 1)),
    record(("f32", 90, 50, 9000), plan("f32_fmla", HUGE, HUGE, HUGE, True)),
    record(("f32", 3, 50, 5000), plan("f32_fmla_direct", 3, 8, 64, rows=2, up_to=1)),
    record(("f32", 4, 50, 100), plan("f32_fmla", 4, 16, 64)),
    record(("s8", 4, 50, 100), plan("s8_sdot", 4, 16, 64)),
    record(("q8", 90, 50, 100), plan("s8_sdot_direct", 30, 16, 64, rows=3, up_to=1)),
    # Kernels for one K: unrolled whole, with a remainder, with rows that end in a step, and long.
    special(("q8p", 41, 56, 24), plan("s8_sdot", 41, 64, 24, **A55_ORDER), "fixed"),
    special(("q8p", 41, 56, 61), plan("s8_sdot", 41, 64, 61, **A55_ORDER), "fixed", "panels_first"),
    special(("f32p", 19, 40, 23), plan("f32_fmla", 19, 48, 23, unroll=16), "fixed", "narrow"),
    special(("f32p", 19, 40, 303), plan("f32_fmla", 8, 16, 303, order="o421128"), "fixed"),
    special(("s8", 60, 70, 40), plan("s8_sdot", 70, 64, 40), "fixed", "transposed"),
]
LOG = 'my "phone" ??= é\\.jsonl'


@pytest.fixture(scope="module")
def tuned(built_pack, tmp_path_factory):
    log = write_log(tmp_path_factory.mktemp("logs") / LOG, *CHOICES)
    options = ("--ops", "gemm_f32,gemm_s8", "--log", str(log))
    return built_pack("cortex-a55,cortex-a76", *options, name="tuned")


def plan_of(pack, kind, shape, *options, on="qemu:cortex-a55"):
    shown = output_of("inspect", pack, "--type", kind, "--shape", shape, "--on", on, *options)
    return dict(re.findall(r"^(\w+) +(.*)$", shown, re.MULTILINE))


def test_inspect_shows_each_plan_and_where_it_came_from(tuned):
    little = plan_of(tuned, "q8p", "23x80x200")
    assert little["kernel"] == "emll_gemm_s8_sdot_4x16_fused_plain_u8ww_p0l0"
    assert (little["block"], little["packs"]) == ("12x32x128", "a")
    assert little["origin"] == f"measured on cortex-a55, in {LOG}"
    big = plan_of(tuned, "q8p", "23x80x200", on="qemu:cortex-a76")
    assert (big["block"], big["origin"]) == ("23x48x200", f"modelled on cortex-a76, in {LOG}")
    listing = output_of("inspect", tuned)
    assert re.search(r"q8p 23x80x200 +plain_u8ww_p0l0 +1.25x +measured on cortex-a55", listing)
    assert "sdot" in output_of("inspect", tuned, "--asm", little["kernel"])


@pytest.mark.parametrize(
    ("kind", "shape"),
    [("q8p", "24x80x200"), ("q8", "23x80x200"), ("s8p", "23x80x200"), ("f32", "4x50x100")],
)
def test_other_layers_and_a_change_to_the_order_of_float_sums_get_the_recipe(tuned, kind, shape):
    assert plan_of(tuned, kind, shape)["origin"] == "recipe cortex-a55"


def test_integers_may_change_between_packing_and_reading_in_place(tuned):
    assert plan_of(tuned, "s8", "4x50x100")["packs"] == "b"
    assert plan_of(tuned, "q8", "90x50x100")["packs"] == "nothing"


def test_kernels_for_one_layer_serve_only_calls_that_suit_them(tuned):
    assert plan_of(tuned, "q8p", "41x56x24")["kernel"].endswith("_a55_u4hs_p128l2_6_24")
    assert plan_of(tuned, "s8", "60x70x40")["layer"].endswith("transposed")
    rng = np.random.default_rng(0)
    wide, weight = (rng.integers(-128, 128, shape, np.int8) for shape in ((41, 30), (56, 24)))
    with load(tuned, on="qemu:cortex-a55", threads=1) as pack:
        packed, how = pack.pack_weights(weight.T), {"requantize": Requantize(1e-3)}
        for x, more in product(
            (wide[:, :24], wide[:, :24].copy()), ({}, {"a_zero_point": 3}, {"b_zero_point": 5})
        ):
            assert_matches(pack.gemm(x, packed, **how, **more), gemm(x, weight.T, **how, **more))


def test_a_call_takes_the_plan_with_the_most_threads_that_it_allows(tuned):
    plans = [plan_of(tuned, "f32p", "40x70x300", "--threads", n) for n in (1, 2, 3)]
    assert [each["block"] for each in plans] == ["10x16x64", "20x48x192", "20x48x192"]
    assert [each["threads"] for each in plans[:2]] == ["1", "2"]


def run_layer(pack, workload):
    kind, m, n, k = (workload[name] for name in ("type", "m", "n", "k"))
    rng, dtype = np.random.default_rng(0), np.float32 if "f32" in kind else np.int8
    x, weight = (rng.uniform(-100, 100, (rows, k)).astype(dtype) for rows in (m, n))
    options = {"requantize": Requantize(1e-3)} if "q" in kind else {}
    if "p" in kind:
        return pack.linear(weight, **options)(x).tobytes()
    return pack.gemm(x, weight.T, **options).tobytes()


@pytest.mark.parametrize("threads", [1, 2])
def test_no_plan_changes_a_bit(tuned, arm64_pack, threads):
    with (
        load(tuned, on="qemu:cortex-a55", threads=threads) as pack,
        load(arm64_pack, on="qemu:cortex-a55", threads=1) as untuned,
    ):
        for workload in (choice["workload"] for choice in CHOICES):
            assert run_layer(pack, workload) == run_layer(untuned, workload), workload


def test_floats_have_the_same_bits_on_the_big_cores_as_on_all(tuned, tmp_path, monkeypatch):
    """The two recipes read weights in place up to different numbers of rows."""
    cpus = sorted(os.sched_getaffinity(0))
    chip = {cpu: A55 if cpu == cpus[0] else A76 for cpu in cpus}
    write_chip(tmp_path, chip, cpuinfo(chip))
    monkeypatch.setenv("QEMU_LD_PREFIX", str(tmp_path))
    layers = [{"type": "f32", "m": m, "n": 20, "k": 4500} for m in (3, 13, 23, 40)]
    # The rows of this b share a set of the A55's cache, and two of the A76's.
    random = np.random.default_rng(0).random
    a, b, bias = (random(shape, np.float32) for shape in ((8, 64), (64, 2048), 2048))
    results = []
    for cores in ("all", "big"):
        with load(tuned, on="qemu:cortex-a76", cores=cores) as pack:
            clamped = pack.gemm(a, b, bias=bias, clamp=(0, None)).tobytes()
            results.append([clamped, *(run_layer(pack, layer) for layer in layers)])
    assert results[0] == results[1]


def test_check_passes_on_a_tuned_pack(tuned):
    assert "failed" not in output_of("check", tuned, "--on", "qemu:cortex-a55").replace(
        "0 failed", ""
    )
