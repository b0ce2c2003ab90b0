"""What a compiled model fuses, stores and holds, and how its precision can be lowered."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.evaluated import run_onnxruntime
from support.onnx_text import parsed

import emll_tvm
from emll_tvm.compiler.catalogue import Catalogue
from emll_tvm.compiler.devices import recipes_for
from emll_tvm.graph.compiling import plan_model
from emll_tvm.graph.planning.arena import Lifetime, lay_out, most_alive
from emll_tvm.graph.planning.cores import Cores
from emll_tvm.graph.planning.tiling import strips_of
from emll_tvm.reference.samples import relative_error
from emll_tvm.spec.manifest import read_manifest
from emll_tvm.spec.sizes import Symbol, substitute

RANDOM = np.random.default_rng(0)


def weights(*shape):
    return RANDOM.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))


BLOCK = parsed(
    """(float[1, 32, 9, 9] x) => (float[1, 32, 9, 9] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w)  b = BatchNormalization(a, g, g, g, g)  c = Relu(b)
        d = Conv<pads = [1, 1, 1, 1], group = 32>(c, each)  e = HardSwish(d)
        f = Conv(e, point)  y = Add(f, x)
    }""",
    w=weights(32, 32, 3, 3),
    g=RANDOM.uniform(0.5, 1, 32),
    each=weights(32, 1, 3, 3),
    point=weights(32, 32, 1, 1),
)
ENCODER = parsed(
    """(int64[1, n] ids) => (float[1, n, 64] y) {
        x = Gather(table, ids)  a = MatMul(x, up)  b = Add(a, bias)
        c = Div(b, root)  d = Erf(c)  e = Add(d, one)  f = Mul(b, e)  h = Mul(f, half)
        i = MatMul(h, down)  j = Add(i, x)  y = LayerNormalization(j, g)
    }""",
    table=RANDOM.standard_normal((1024, 64)),
    up=weights(100, 64).T,
    bias=weights(100),
    down=weights(64, 100).T,
    g=np.ones(64),
    root=np.sqrt(2),
    one=1.0,
    half=0.5,
)
LENGTHS = {"ids": "1x1..20"}


def planned(model, device, folder, shapes=None, precision=None):
    onnx.save(model, file := folder / "model.onnx")
    recipes = recipes_for([device])
    where = Cores(recipes, []), Catalogue(recipes, []), folder, lambda *_: None
    return plan_model(file, shapes or {}, precision, *where)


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
    [(None, ["f32_fmla"]), ("int8", ["s8_smmla", "s8_sdot", "s8_smlal"])],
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
