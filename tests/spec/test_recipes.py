"""Reading recipes, and choosing them for a device."""

from collections import Counter

import pytest

from emll_tvm import BuildError
from emll_tvm.compiler.devices import recipes_for
from emll_tvm.spec.recipes import parse_recipe, shipped_recipes

GOOD = """
version = 1
architecture = "arm64"
features = ["dotprod"]

[cores]
my-core = [0x41fff]

[blocks]
tile_kib = 32
weights_kib = 128

[kernels]
s8_sdot = { rows = 4, unroll = 4, order = "plain", a_load = "whole", prefetch = 64 }
"""


def test_a_recipe_is_read_as_written():
    recipe = parse_recipe("mine", GOOD)
    assert (recipe.cores, recipe.tile_kib, recipe.weights_kib) == ({"my-core": [0x41FFF]}, 32, 128)
    assert (recipe.settings["s8_sdot"].rows, recipe.settings["s8_sdot"].prefetch) == (4, 64)


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        ("[blocks]", "[blocks", "line 9"),
        ("version = 1", "version = 99", "version 99"),
        ("version = 1", "", "has no 'version'"),
        ("[kernels]", "[kernel]", "has no 'kernels'"),
        ('["dotprod"]', '["dotprod", "warp"]', "warp is no feature; there are .*dotprod"),
        ('["dotprod"]', "[]", "s8_sdot needs the feature dotprod"),
        ("tile_kib = 32", "tile_kib = 0", "tile_kib"),
        ("weights_kib = 128", "weights_kib = 100000", "weights_kib"),
        ("weights_kib = 128", "", "weights_kib"),
        ("s8_sdot", "s8_dot", "s8_dot is no path; there are .*s8_sdot"),
        ("rows = 4", "rows = 0", "in s8_sdot, rows must be"),
        ("rows = 4", "rows = 8", "8 rows need more than 32 registers"),
        ("rows = 4", "rows = 4, colour = 1", "colour"),
        ("unroll = 4", "unroll = 0", "unroll must be"),
        ("unroll = 4", "unroll = 3", "unroll = 3"),
        ('"plain"', '"fast"', "order is 'fast'; it can be plain"),
        ('"whole"', '"double"', "a_load can be"),
        ("prefetch = 64", "prefetch = 65", "prefetch must be"),
    ],
)
def test_a_bad_recipe_is_named_with_its_fault(good, bad, message):
    with pytest.raises(BuildError, match=f"the recipe mine .*{message}"):
        parse_recipe("mine", GOOD.replace(good, bad))


def test_every_core_leads_to_the_recipe_that_lists_it():
    for recipe in shipped_recipes().values():
        for core in recipe.cores:
            assert recipes_for([core])[-1 if recipe.is_for_unit else 0] == recipe


def test_no_core_id_is_claimed_twice():
    cores = [ids for recipe in shipped_recipes().values() for ids in recipe.cores.values()]
    assert set(Counter(part for ids in cores for part in ids).values()) == {1}


def test_arm64_holds_the_tuned_cores_and_starts_with_one_that_any_cpu_runs():
    recipes = recipes_for(["arm64"])
    assert {f"cortex-{core}" for core in ("a53", "a55", "a72", "a76", "x2")} <= {
        recipe.name for recipe in recipes
    }
    assert recipes[0].features == ()
