"""Products on SME2: when they run there, what they give, and what they leave as it was."""

import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import stress_cases
from numpy.testing import assert_array_equal
from support.c_programs import compiled, outcome
from support.chips import ARMV8_6, Core, cpuinfo, survey

from emll_tvm import BuildError, PlaceError, Requantize, load
from emll_tvm.compiler.devices import recipes_for, unit_recipes
from emll_tvm.places import qemu
from emll_tvm.places.description import parse_survey
from emll_tvm.spec.workloads import LAYER_TYPES
from emll_tvm.tools.layers import plan_for

RNG = np.random.default_rng(0)
ON_UNIT = {"f32": "f32_fmopa", "f32p": "f32_fmopa", "f16f32p": "f16_f32_fmopa", "q8p": "s8_smopa"}
ON_UNIT |= {"s8": "s8_smopa", "qu8p": "u8_umopa", "f32s8p": "f32_s8_smopa"}


@pytest.fixture(scope="module")
def unit(arm64_pack, sme2_cpu):
    with load(arm64_pack, on=f"qemu:{sme2_cpu}", threads=1) as pack:
        yield pack


@pytest.fixture(scope="module")
def neon(arm64_pack, sme2_cpu):
    with load(arm64_pack, on=f"qemu:{sme2_cpu}", threads=1, disable="sme2") as pack:
        yield pack


def path_of(pack, kind, *shape):
    return plan_for(pack, LAYER_TYPES[kind], *shape).path.decode()


@pytest.mark.parametrize("kind", ON_UNIT)
def test_only_products_that_repay_it_run_there(unit, neon, kind):
    assert path_of(unit, kind, 32, 64, 64) == ON_UNIT[kind]
    for shape in ((16, 16, 16), (3, 512, 512), (512, 15, 512)):
        assert path_of(unit, kind, *shape) == path_of(neon, kind, *shape)
    assert "mopa" not in path_of(neon, kind, 32, 64, 64)


# Both forms of tile, each way for the columns and K to end, and several blocks each way.
SHAPES = [(4, 129, 301), (17, 16, 515), (33, 48, 98), (49, 97, 64), (64, 81, 39), (70, 33, 4203)]
SHAPES += [(5, 4200, 131), (4200, 17, 5)]


@pytest.mark.parametrize(("m", "n", "k"), SHAPES)
def test_the_bits_are_those_of_neon(unit, neon, m, n, k):
    """Even for float32, since each sum takes the same fused steps in the same order."""
    x, w, bias = (RNG.standard_normal(shape, "f4") for shape in ((m, k), (n, k), n))
    stage = Requantize(RNG.uniform(1e-4, 2e-4, n), zero_point=7)
    layers = [(x, w, {"bias": bias, "clamp": (-9, 9)}), (x, w, {"weights": "int8", "bias": bias})]
    for a_type, b_type in (("i1", "i1"), ("u1", "i1"), ("u1", "u1")):
        a, b = RNG.integers(0, 256, x.shape).astype(a_type), (w * 40).astype("i4").astype(b_type)
        assert_array_equal(unit.gemm(a, b.T), a.astype("i4") @ b.T)
        layers.append((a, b, {"requantize": stage, "x_zero_point": 9, "weight_zero_point": 3}))
    for a, b, options in layers:
        assert_array_equal(unit.linear(b, **options)(a), neon.linear(b, **options)(a), strict=True)


@pytest.mark.parametrize("k", range(121, 130))
def test_float16_with_any_end_of_k(unit, k):
    """Whole numbers add up exactly. The second panel starts with NaN, which must not spread."""
    a, b = (RNG.integers(-9, 9, shape).astype("f2") for shape in ((21, k), (k, 35)))
    b[0, 16] = np.nan
    found = unit.gemm(a, unit.pack_weights(b), dtype="f4")
    assert_array_equal(found, a.astype("f8") @ b)


def test_random_products_stray_nowhere(hostile_agent, sme2_cpu, monkeypatch):
    monkeypatch.setattr(stress_cases, "OPERATORS", [stress_cases.gemm.gemm])
    shape = stress_cases.Draw.product_shape
    larger = lambda *call: tuple(n % 90 + 36 for n in shape(*call))  # noqa: E731
    monkeypatch.setattr(stress_cases.Draw, "product_shape", larger)
    for flush_at, seeds in (("start", range(40)), ("end", range(40, 80))):
        with hostile_agent("arm64").load(flush_at, cpu=sme2_cpu) as pack:
            assert [x for seed in seeds if (x := stress_cases.mismatch(seed, pack))] == []
    assert any("mopa" in name for name in hostile_agent("arm64").take_reached())


@pytest.mark.parametrize("options", ["sme-default-vector-length=32", "sme=off"])
def test_other_cpus_keep_to_neon_and_run_no_sme(arm64_pack, sme2_cpu, qemu_log, options):
    a = np.ones((64, 64), "f4")
    with load(arm64_pack, on=f"qemu:{sme2_cpu},{options}") as pack:
        assert "sme2" not in pack.features
        assert_array_equal(pack.linear(a)(a) + pack.gemm(a, a.T), 128)
    assert not re.search(r"^IN: .*(mopa|matrix_unit)", qemu_log(), re.MULTILINE)


@pytest.mark.parametrize("condition", ["registers", "dormant", "signals", "length"])
def test_the_calling_convention(arm64_pack, sme2_cpu, tmp_path, condition):
    program = compiled("matrix_unit", arm64_pack, tmp_path, compiler="aarch64-linux-gnu-gcc")
    assert outcome(*qemu.qemu_command(sme2_cpu), program, condition) == (0, "")


@pytest.mark.parametrize(
    ("ids", "threads"),
    [(["", ""], 1), (["0x41006001"] * 2, 1), (["0x41006000", "0x41006001"], 2), (["0x0"] * 2, 2)],
    ids=["unknown", "shared", "one for each cluster", "one for each core"],
)
def test_a_unit_gets_one_thread(
    arm64_pack, sme2_cpu, two_cpus, describe_chip, tmp_path, ids, threads
):
    chip = dict.fromkeys(two_cpus, Core(0x41D8C, ARMV8_6))
    describe_chip(chip, cpuinfo(chip))
    for cpu, text in zip(two_cpus, ids, strict=True):
        (folder := tmp_path / f"root/sys/devices/system/cpu/cpu{cpu}/regs/identification").mkdir(
            parents=True
        )
        (folder / "smidr_el1").write_text(text)
    with load(arm64_pack, on=f"qemu:{sme2_cpu}", threads=2) as pack:
        assert plan_for(pack, LAYER_TYPES["f32p"], 512, 512, 512).threads == threads
        assert plan_for(pack, LAYER_TYPES["f16p"], 512, 512, 512).threads == 2
        assert_array_equal(pack.gemm(np.ones((170, 170), "f4"), np.ones((170, 170), "f4")), 170)


def test_the_unit_s_recipe_goes_with_the_cores_that_have_it():
    def names(device):
        return [recipe.name for recipe in recipes_for([device])]

    assert [names(core) for core in ("c1-nano", "c1-ultra", "cortex-x2")] == [
        ["cortex-a520", "sme2"],
        ["cortex-x2", "sme2"],
        ["cortex-x2"],
    ]
    phone = parse_survey("adb", survey([Core(0x41D8C, f"{ARMV8_6} sme sme2")]))
    assert unit_recipes(phone) == ["sme2"] and not unit_recipes(replace(phone, features=()))
    with pytest.raises(BuildError, match="name a core too"):
        names("sme2")


def test_an_old_qemu_gets_advice(arm64_pack, monkeypatch):
    monkeypatch.setattr(qemu, "_version", lambda _: (10, 0))
    with pytest.raises(PlaceError, match=r"needs qemu 10\.1 or later.*conda-forge"):
        load(arm64_pack, on="qemu:c1-ultra")


def test_no_call_in_streaming_mode_can_go_through_the_dynamic_linker(arm64_pack):
    listing = subprocess.check_output(["readelf", "-sW", arm64_pack / "lib/libemll.a"], text=True)
    bodies = [line for line in listing.splitlines() if line.endswith("_streaming")]
    assert bodies and all(" HIDDEN " in line for line in bodies)
