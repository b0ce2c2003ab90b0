"""`emll-tvm tune --recipe-out`, and packs that are built from its recipes or from a user's."""

import json
import tomllib

import pytest
from support.command import output_of
from support.servers import KINDS, serving
from support.small_models import model_pack
from support.tuning import records_in, write_workloads

import emll_tvm
from emll_tvm.compiler.devices import recipes_for
from emll_tvm.spec.logs import Log
from emll_tvm.spec.manifest import read_manifest
from emll_tvm.spec.recipe_files import read_recipes, recipe_text
from emll_tvm.spec.recipes import parse_recipe, shipped_recipes
from emll_tvm.tools.tune import drafts

RECIPE = """
version = 2
architecture = "arm64"
features = ["fp16", "dotprod"]
[cores]
mine = [0x41d05]
[blocks]
tile_kib = 28
weights_kib = 256
[orders.odd]
width = 3
loads = 2
whole_load_cycles = 1
half_load_share = 2
insert_share = 0
lead = 4
[kernels]
f32_fmla = { rows = 5, unroll = 4, order = "odd", b_load = "split" }
"""


@pytest.fixture(autouse=True)
def short_search(monkeypatch):
    """Of fp32 alone, on small layers."""
    monkeypatch.setattr(drafts, "_EFFORTS", {"f32": 1})
    monkeypatch.setattr(drafts, "_PACKED_SHAPES", ((24, 32, 96),))
    monkeypatch.setattr(drafts, "_DIRECT_SHAPES", ((3, 32, 128),))
    monkeypatch.setattr(drafts, "_LARGE_LAYERS", (("f32p", 24, 32, 64),))


def test_a_recipe_is_found_for_an_in_order_core_and_builds_a_pack(tmp_path, a55_pack):
    folder, on = tmp_path / "my phone", ("--on", "model:a55")
    shown = output_of("tune", *on, "--recipe-out", folder, "--trials", 12)
    assert "order plain -> a55" in shown and "speed of our recipe cortex-a55" in shown
    file, log = folder / "tuned-cortex-a55.toml", (folder / "trials.jsonl").read_text()
    assert tomllib.loads(file.read_text())["cores"] == {"cortex-a55": [0x41D05]}

    file.write_text(edited := file.read_text() + "# mine")
    again = output_of("tune", *on, "--recipe-out", folder, "--trials", 12)
    assert again.splitlines()[-2:] == shown.splitlines()[-2:]
    assert (folder / "trials.jsonl").read_text() == log
    assert (folder / "tuned-cortex-a55.toml.1").read_text() == edited

    pack, report = tmp_path / "pack", tmp_path / "bench.json"
    output_of(
        "build", "--device", "cortex-a55", "--recipe", folder, "--ops", "gemm_f32", "--out", pack
    )
    assert "match the reference" in output_of("check", pack)

    def result(pack):
        layers = write_workloads(tmp_path, "f32p,48,64,128")
        output_of("bench", pack, *on, "--workloads", layers, "--json", report)
        return json.loads(report.read_text())["results"][0]

    found, hand_made = result(pack), result(a55_pack)
    assert found["origin"] == "recipe tuned-cortex-a55"
    assert hand_made["cycles"] / found["cycles"] > 0.97


@pytest.mark.parametrize("kind", KINDS)
def test_a_search_stops_when_unplugged_and_resumes(kind, tmp_path, monkeypatch):
    folder, append = tmp_path / "recipes", Log.append
    options = ["--recipe-out", folder, "--trials", 2]
    options += ["--device", "host"] if kind in ("rpc", "tracker") else []
    with serving(kind, tmp_path) as device, monkeypatch.context() as patch:
        patch.setattr(Log, "append", lambda *call: (append(*call), device.unplug()))
        output_of("tune", "--on", device.place, *options, status=1)
    finished = records_in(folder / "trials.jsonl")
    with pytest.raises(emll_tvm.BuildError, match="has tune finished there"):
        read_recipes([folder])
    (tmp_path / "again").mkdir()
    with serving(kind, tmp_path / "again") as device:
        assert "measured speed of our recipe" in output_of("tune", "--on", device.place, *options)
    assert finished and records_in(folder / "trials.jsonl")[: len(finished)] == finished
    assert recipes_for(["host"], given := read_recipes([folder])) == given


def test_a_user_s_recipe_takes_its_cores_from_ours(tmp_path):
    (file := tmp_path / "Mine.toml").write_text(RECIPE, encoding="utf-8-sig")
    pack = emll_tvm.build("mine,cortex-a55", tmp_path / "pack", ops="gemm_f32", recipe=file)
    assert "emll_gemm_f32_fmla_5x16_sums_o321204_u4ws_p0l0" in read_manifest(pack).kernels
    with emll_tvm.load(pack, on="qemu:cortex-a55") as loaded:
        assert loaded.recipes == ("mine",)
    assert "match the reference" in output_of("check", pack)


def test_a_model_is_compiled_with_a_user_s_recipe(tmp_path, tmp_path_factory):
    (tmp_path / "mine.toml").write_text(RECIPE)
    source = read_manifest(model_pack(tmp_path_factory, "pixels")).model
    shapes = [f"--shape={x.name}={'x'.join(map(str, x.highest))}" for x in source.inputs]
    options = ("--device", "mine", "--recipe", tmp_path, "--out", tmp_path / "pack")
    output_of("compile", source.source, *shapes, *options)
    assert read_manifest(tmp_path / "pack").recipes == {"mine": RECIPE}
    output_of("check", tmp_path / "pack")


@pytest.mark.parametrize("name", shipped_recipes())
def test_a_written_recipe_reads_the_same(name):
    recipe = shipped_recipes()[name]
    read = parse_recipe(name, recipe_text(recipe, ["a remark"]))
    assert vars(read) | {"text": "", "peaks": {}} == vars(recipe) | {"text": "", "peaks": {}}


@pytest.mark.parametrize(
    ("before", "after", "device", "message"),
    [
        (
            "lead = 4",
            "lead = 5",
            "mine",
            "mine.toml is wrong: the order's lead is 5; it can be 0, 2",
        ),
        ("lead = 4", "", "mine", "an order needs just these keys"),
        ('"odd"', '"even"', "mine", "order is 'even'"),
        ("rows = 5", "rows = 5.0", "mine", "kernels.f32_fmla.rows is 5.0"),
        ("[0x41d05]", '["a55"]', "mine", "cores.mine.0 is 'a55'"),
        ("version = 2", "version = 3", "mine", "it has version 3"),
        ("", "", "cortex-a76", "--recipe is for mine, and the pack for cortex-a76"),
    ],
)
def test_a_bad_recipe_is_named(tmp_path, before, after, device, message):
    (file := tmp_path / "mine.toml").write_text(RECIPE.replace(before, after))
    options = ("--device", device, "--recipe", file, "--out", tmp_path / "pack")
    assert message in output_of("build", *options, status=1)


def test_tune_needs_layers_or_a_folder(tmp_path):
    assert "or else --recipe-out" in output_of("tune", "--on", "local", status=2)
    both = ("--recipe-out", tmp_path, "--workloads", write_workloads(tmp_path, "f32,4,4,4"))
    assert "tunes no layer" in output_of("tune", "--on", "local", *both, status=2)
