"""What a compiled model fuses, stores and holds, and how its precision can be lowered."""

import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.evaluated import run_onnxruntime
from support.onnx_text import parsed
from support.typical_models import BLOCK, ENCODER, RANDOM, weights

import emll_tvm
from emll_tvm.compiler.catalogue import Catalogue
from emll_tvm.compiler.devices import recipes_for
from emll_tvm.compiler.lowering import define, machine_code
from emll_tvm.graph.compiling import plan_model
from emll_tvm.graph.planning.arena import Lifetime, lay_out, most_alive
from emll_tvm.graph.planning.cores import Cores
from emll_tvm.graph.planning.tiling import strips_of
from emll_tvm.reference.samples import relative_error
from emll_tvm.spec.manifest import read_manifest
from emll_tvm.spec.sizes import Symbol, substitute

LENGTHS = {"ids": "1x1..20"}


def planned(model, device, folder, shapes=None, precision=None, catalogue=None):
    onnx.save(model, file := folder / "model.onnx")
    recipes = recipes_for([device])
    where = Cores(recipes, []), catalogue or Catalogue(recipes, []), folder, lambda *_: None
    return plan_model(file, shapes or {}, precision, *where).listed


def computing(route):
    layers = (layer for layer in route.layers if layer.kind not in ("copy", "check"))
    return [(layer.kind, layer.operators) for layer in layers]


def test_convolutions_take_what_follows_them_as_their_epilogue(tmp_path):
    (route,) = planned(BLOCK, "cortex-a55", tmp_path).routes
    assert [layer for layer in computing(route) if layer[0] != "elementwise"] == [
        ("f32_fmla", ["Conv", "Relu"]),
        ("f32_fmla_depthwise", ["Conv", "HardSwish"]),
        ("f32_fmla", ["Conv", "Add"]),
    ]
    padded = 4 * 11 * 11 * 32  # whereas all the windows would take 9 x 9 x 9 x 32 floats
    assert route.arena_bytes == 2 * padded


def test_an_encoder_has_a_layer_for_each_product_and_each_normalization(tmp_path):
    (route,) = planned(ENCODER, "cortex-a55", tmp_path, LENGTHS).routes
    assert [kind for kind, _ in computing(route)] == ["elementwise", *["f32_fmla"] * 2, "reduction"]


@pytest.mark.parametrize(
    ("precision", "kinds"),
    [(None, ["f32_fmopa", "f32_fmla"]), ("int8", ["s8_smmla", "s8_sdot", "s8_smlal"])],
)
def test_a_pack_for_many_cores_has_a_route_for_each_instruction(precision, kinds, tmp_path):
    routes = planned(ENCODER, "arm64", tmp_path, LENGTHS, precision).routes
    assert [next(x.kind for x in route.layers if x.multiplies) for route in routes] == kinds


def test_a_product_whose_values_are_near_the_end_of_float16_stays_float32(tmp_path):
    text = "(float[4, 8] x) => (float[4, 8] y) { a = MatMul(x, w)  b = Relu(a)  y = MatMul(b, v) }"
    model = parsed(text, w=weights(8, 8), v=weights(8, 8) * 10_000)
    (route,) = planned(model, "cortex-a55", tmp_path, precision="fp16").routes
    assert [layer.kind for layer in route.layers if layer.multiplies] == ["f16_fmla", "f32_fmla"]


@pytest.mark.parametrize(
    ("model", "precision", "device", "places", "low", "high"),
    [
        (ENCODER, "fp16", "arm64", ["cortex-a53", "cortex-a55"], 1e-4, 3e-3),
        (ENCODER, "int4", "cortex-a55", ["cortex-a55"], 0.01, 0.1),
        (ENCODER, "int8", "armv7", ["cortex-a7", "cortex-a9"], 1e-3, 0.02),
        (BLOCK, "fp16", "cortex-a55", ["cortex-a55"], 1e-4, 3e-3),
        (BLOCK, "int8", "cortex-x2", ["cortex-x2"], 5e-4, 0.02),
    ],
)
def test_lower_precisions(model, precision, device, places, low, high, tmp_path):
    """The bounds follow from each format's step: 2^-11, 1/255 and 1/15."""
    onnx.save(model, file := tmp_path / "model.onnx")
    shapes = LENGTHS if model is ENCODER else {}
    pack = emll_tvm.compile(file, device, tmp_path / "pack", shapes=shapes, weights=precision)
    assert low < read_manifest(pack).model.moved["y"] < high
    feeds = [{"ids": RANDOM.integers(0, 1024, (1, n))} for n in (1, 6, 11, 20)]
    feeds = feeds if shapes else [{"x": RANDOM.standard_normal((1, 32, 9, 9), "float32")}]
    for place in places:
        with emll_tvm.load_model(pack, on=f"qemu:{place}") as loaded:
            for feed in feeds:
                assert relative_error(loaded.run(feed)["y"], *run_onnxruntime(model, feed)) < high


def test_the_fingerprint_tells_models_apart_by_which_buffers_their_steps_take(tmp_path):
    def header(operands):
        text = f"(float[2] a, float[2] b) => (float[2] y) {{ y = Sub({operands}) }}"
        planned(parsed(text), "host", tmp_path)
        return (tmp_path / "model.weights").read_bytes()

    assert header("a, b") == header("a, b") != header("b, a")


def test_an_index_is_checked_before_any_step_uses_it(tmp_path):
    """The first and the last Gather share a check, and the second one's reads through the first."""
    text = """(int64[2] i) => (float[2] y, float[2] z) {
        j = Gather(places, i)  y = Gather(long, j)  z = Gather(short, i)
    }"""
    model = parsed(text, places=[6, 0, 1], long=weights(7), short=weights(3))
    (route,) = planned(model, "host", tmp_path).routes
    assert [layer.name for layer in route.layers if layer.kind == "check"] == ["j", "y"]


@pytest.mark.parametrize(
    ("turn", "count"),
    [
        ("@ = Add(#, row)", 1100),
        ("@a = Slice(#, zero, one)  @b = Slice(#, one, end)  @ = Concat<axis = 0>(@b, @a)", 30),
        ("@a = Transpose(#)  @b = Neg(@a)  @ = Reshape(@b, shape)", 20),
    ],
)
def test_long_chains_take_neither_deep_recursion_nor_exponential_time(turn, count, tmp_path):
    chain = " ".join(turn.replace("@", f"t{n + 1}").replace("#", f"t{n}") for n in range(count))
    text = f"(float[4, 6] t0) => (float[4, 6] y) {{ {chain}  z = Div(t{count}, two)"
    fixed = {"zero": [0], "one": [1], "end": [4], "shape": [4, 6], "two": 2.0, "row": weights(6)}
    ending = f"p = MatMul(t{count}, w)  y = Add(p, z) }}"
    assert planned(parsed(f"{text} {ending}", w=weights(6, 6), **fixed), "host", tmp_path).routes


def test_armv7_has_code_for_the_larger_of_two_float64s(tmp_path):
    model = parsed("(double[4] a, double[4] b) => (double[4] y) { y = Max(a, b) }")
    catalogue = Catalogue(recipes_for(["cortex-a9"]), [])
    planned(model, "cortex-a9", tmp_path, catalogue=catalogue)
    (kernel,) = catalogue.kernels.values()
    assert machine_code(define(kernel, "armv7"), kernel)


def test_a_model_whose_outputs_are_all_empty_is_refused(tmp_path):
    with pytest.raises(ValueError, match="it computes nothing"):
        planned(parsed("(float[0] x) => (float[0] y) { y = Relu(x) }"), "host", tmp_path)


@pytest.mark.parametrize("columns", [1, 256])
def test_a_table_that_is_not_read_by_rows_keeps_its_precision(columns, tmp_path):
    text = f"(int64[2, {columns}] i) => (float[2, {columns}] y) {{ y = GatherElements(table, i) }}"
    model = parsed(text, table=weights(256, 256))
    assert planned(model, "host", tmp_path, precision="int8").moved == {"y": 0}


def test_a_sample_whose_indices_are_out_of_range(tmp_path):
    text = """(int64[9] i) => (float[9, 4] y) {
        square = Mul(i, i)  j = Add(square, first)  x = Gather(table, j)  y = MatMul(x, w)
    }"""
    fixed = {"table": weights(5, 40), "w": weights(40, 4)}
    assert planned(parsed(text, first=4, **fixed), "host", tmp_path, None, "int8").moved["y"] > 0
    with pytest.raises(ValueError, match=r"need a sample input.*an index is out of range"):
        planned(parsed(text, first=5, **fixed), "host", tmp_path, None, "int8")


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 9), st.integers(0, 5)), max_size=20))
def test_buffers_that_are_alive_together_do_not_overlap(buffers):
    lives = {
        n: Lifetime(size, first, first + more) for n, (size, first, more) in enumerate(buffers)
    }
    offsets, size = lay_out(lives)
    fullest = 0
    for step in range(15):
        alive = [n for n, life in lives.items() if life.first <= step <= life.last]
        used = [at for n in alive for at in range(offsets[n], offsets[n] + lives[n].size)]
        assert len(set(used)) == len(used) and max(used, default=-1) < size
        fullest = max(fullest, len(used))
    assert most_alive(lives) == fullest


@given(st.integers(0, 120), st.integers(1, 30), st.sampled_from([(4, 1), (6, 2), (8, 1)]))
def test_strips_cover_each_row_once(low, more, tile):
    symbol = Symbol("n", low, low + more)
    for rows in range(max(low, 1), low + more + 1):
        for extent in (rows, symbol.size):
            runs = [
                [substitute(x, {symbol: rows}) for x in run] for run in strips_of(extent, *tile)
            ]
            covered = [first + n for height, count, first, _ in runs for n in range(height * count)]
            numbers = [first + n for _, count, _, first in runs for n in range(count)]
            assert covered == list(range(rows)) and numbers == list(range(len(numbers)))
