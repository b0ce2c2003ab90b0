"""What the compiled kernels are made of, for each entry in the catalogue."""

import re
from functools import cache

import pytest
from support.elf import Binary, inner_loops
from support.hostile import is_streaming

from emll_tvm.compiler.catalogue import Catalogue
from emll_tvm.compiler.devices import recipes_for
from emll_tvm.compiler.tuned_plans import winners
from emll_tvm.spec.logs import choices_in, shipped_logs
from emll_tvm.spec.manifest import read_manifest


def catalogue_for(device):
    recipes = recipes_for([device])
    return Catalogue(recipes, choices=winners(choices_in(shipped_logs()), recipes))


CATALOGUES = {device: catalogue_for(device) for device in ("arm64", "armv7")}
LANES = {"float16": ".8h", "float32": ".4s", "int32": ".4s"}


def each_variant(condition=lambda _: True):
    variants = [v for each in CATALOGUES.values() for v in each.variants if condition(v)]
    variants = [v for v in variants if v.path.multiply]  # the others are LLVM's own loops
    assert variants
    return pytest.mark.parametrize(
        "variant", variants, ids=lambda v: f"{v.recipe.name}-{v.path.name}"
    )


@pytest.fixture(scope="module")
def kernels_of(built_pack):
    @cache
    def disassembled(device):
        agent = Binary(built_pack(device) / "bin/emll-agent")
        names = (name for name in CATALOGUES[device].kernels if not is_streaming(name))
        return {name: agent.instructions(name) for name in names}  # capstone knows no SME2

    return disassembled


@pytest.fixture
def code(kernels_of, variant):
    return kernels_of(variant.path.architecture)


def text_of(instructions):
    return "\n".join(f"{each.mnemonic} {each.op_str}" for each in instructions)


def multiplies(loop, path):
    pattern = rf"^{path.instruction}2? v\d+{re.escape(LANES[path.product.sums])},"
    if path.architecture == "armv7":
        pattern = rf"^{re.escape(path.multiply[0])} q\d+,"
    return len(re.findall(pattern, loop, re.MULTILINE))


def main_loops(code, variant):
    """By the kernel's name, the loop that multiplies most: the unrolled one."""
    return {
        kernel.name: max(
            map(text_of, inner_loops(code[kernel.name])),
            key=lambda loop: multiplies(loop, variant.path),
        )
        for kernel in variant.slots.values()
    }


@pytest.mark.parametrize("device", CATALOGUES)
def test_the_pack_holds_the_catalogue(built_pack, device):
    assert read_manifest(built_pack(device)).kernels == list(CATALOGUES[device].kernels)


@each_variant()
def test_inner_loops_multiply_with_the_intended_instruction(code, variant):
    for kernel in variant.slots.values():
        counts = [
            multiplies(text_of(loop), variant.path) for loop in inner_loops(code[kernel.name])
        ]
        groups = variant.path.row_groups(kernel.arguments["rows"])
        assert counts and min(counts) >= groups, kernel.name
        assert max(counts) >= groups * kernel.arguments["settings"].unroll, kernel.name


@each_variant()
def test_inner_loops_spill_nothing(code, variant):
    for kernel in variant.slots.values():
        has_frame = re.search(
            r"^(mov|add) (x29|fp|r11), sp", text_of(code[kernel.name]), re.MULTILINE
        )
        stack = r"\b(sp|x29|fp|r11)\b" if has_frame else r"\bsp\b"
        loops = inner_loops(code[kernel.name])
        assert loops, kernel.name
        for loop in map(text_of, loops):
            assert not re.search(rf"{stack}|^v?(st|push|pop)", loop, re.MULTILINE), (
                f"{kernel.name}:\n{loop}"
            )


@each_variant(lambda variant: "split" in (variant.settings.a_load, variant.settings.b_load))
def test_split_loads_pass_through_general_registers(code, variant):
    for name, loop in main_loops(code, variant).items():
        loaded = set(re.findall(r"^ld(?:r|ur) (\w+),", loop, re.MULTILINE))
        inserted = set(re.findall(r"^(?:mov|ins) v\d+\.d\[1\], (\w+)", loop, re.MULTILINE))
        is_narrow = variant.path.widen and (
            f"x{variant.path.columns}_" not in name or "in_place" in name
        )
        assert (inserted or is_narrow) and inserted <= loaded, f"{name}:\n{loop}"


@each_variant(
    lambda v: v.settings.a_load != "whole" and (v.settings.b_load != "whole" or v.path.widen)
)
def test_in_order_loops_have_no_128_bit_load(code, variant):
    whole_load = r"^ld(?!1r)\w+ (q\d|\{ ?v\d+\.(16b|8h|4s|2d))"
    for name, loop in main_loops(code, variant).items():
        assert not re.search(whole_load, loop, re.MULTILINE), f"{name}:\n{loop}"


@each_variant()
def test_loops_prefetch_where_the_recipe_says(code, variant):
    settings = variant.settings
    for name, loop in main_loops(code, variant).items():
        into_l1, into_l2 = settings.prefetch, settings.lookahead
        if "_in_place_" in name:
            into_l1, into_l2 = settings.order != "plain", True
        elif "_twin_" in name:
            into_l1, into_l2 = True, False
        elif f"x{variant.path.columns}_" not in name:  # an edge tile
            into_l1 = into_l1 and variant.path.b_step_bytes > 64  # it then skips whole lines
        assert ("pldl1" in loop or "pld [" in loop) == bool(into_l1), name
        assert ("pldl2" in loop) == bool(into_l2), name


def test_no_kernel_calls_anything_or_touches_the_platform_register(kernels_of):
    code = kernels_of("arm64")
    pattern = re.compile(r"^blr? |\b[xw]18\b", re.MULTILINE)
    assert [name for name, kernel in code.items() if pattern.search(text_of(kernel))] == []
