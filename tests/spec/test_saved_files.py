"""Recipes, logs and manifests as editors and other systems save them."""

import json
import re

import pytest
from support.tuning import line_of, plan, record

from emll_tvm import BuildError, PackError, load
from emll_tvm.spec.logs import read_log
from emll_tvm.spec.recipe_files import read_recipes
from emll_tvm.spec.recipes import shipped_recipes

RECIPE = shipped_recipes()["cortex-a55"]
LINE = line_of(record(("q8p", 23, 64, 128), plan("s8_sdot", 23, 16, 128)))


def test_a_recipe_from_windows_in_a_folder_from_macos(tmp_path):
    (tmp_path / "Mine.TOML").write_bytes(RECIPE.text.replace("\n", "\r\n").encode("utf-8-sig"))
    (tmp_path / "._Mine.toml").write_bytes(b"\0\5\26\7\0\2\0\0Mac OS X\xff")
    [found] = read_recipes([tmp_path])
    assert (found.name, found.settings, found.cores) == ("mine", RECIPE.settings, RECIPE.cores)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (RECIPE.text.encode("utf-16"), "is not UTF-8"),
        (RECIPE.text.encode("utf-16-le"), "is not UTF-8"),
        (f"# café\n{RECIPE.text}".encode("cp1252"), "is not UTF-8"),
        (
            RECIPE.text.replace("version = 1", 'version = "1"').encode(),
            "version is '1': only whole",
        ),
        (
            re.sub(r"a55 = \[(\w+).*", r"a55 = \1", RECIPE.text).encode(),
            "a55 is 269573: write a list",
        ),
        (
            re.sub("features = .*", "features = 3", RECIPE.text).encode(),
            "features is 3: write a list",
        ),
        (RECIPE.text.replace("rows = 6", "rows = 6.0").encode(), r"f32_fmla\.rows is 6\.0"),
        (RECIPE.text.replace("[blocks]", "[blocks").encode(), r"at line \d+"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_recipe_s_fault_is_named_with_its_file(tmp_path, data, cause):
    (tmp_path / "mine.toml").write_bytes(data)
    with pytest.raises(BuildError, match=rf"mine\.toml .*{cause}"):
        read_recipes([tmp_path])


def test_a_log_from_windows(tmp_path):
    (tmp_path / "log").write_bytes(f"{LINE}\n{LINE}".replace("\n", "\r\n").encode("utf-8-sig"))
    assert [each.plan.block_columns for each in read_log(tmp_path / "log")] == [16, 16]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (LINE.replace("}\n", "},\n"), "is damaged"),
        (LINE.replace("}\n", ",}\n"), "is damaged"),
        (LINE.replace('"core"', '{"core"'), "is damaged"),
        (LINE.replace("chosen", "Chosen"), "outcome is 'Chosen'"),
        (LINE.replace('"m":23', '"m":"23"'), r"workload\.m is '23'"),
    ],
    ids=["a comma after", "a comma within", "a stray brace", "a capital", "a quoted number"],
)
def test_a_whole_line_is_never_dropped(tmp_path, line, cause):
    (tmp_path / "log").write_text(LINE + line + LINE)
    with pytest.raises(ValueError, match=f"line 2 .*{cause}"):
        read_log(tmp_path / "log")


@pytest.mark.parametrize("key", ["plans", "variants", "kernels", "recipes", "architecture"])
def test_a_manifest_with_a_null(host_pack, tmp_path, key):
    fields = json.loads((host_pack / "manifest.json").read_text())
    (tmp_path / "manifest.json").write_text(json.dumps(fields | {key: None}))
    with pytest.raises(PackError, match=f"manifest.json is damaged: {key} is None"):
        load(tmp_path)
