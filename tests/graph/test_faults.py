"""The ways in which model compilers have failed their users, on compiled packs."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.compiled import run_compiled
from support.evaluated import run_graph, run_onnxruntime
from support.onnx_text import parsed

import emll_tvm
from emll_tvm.graph.importer.conversion import import_model

F32, LOWEST = np.float32, np.finfo("float32").min
SQUARE = np.arange(9, dtype=F32).reshape(1, 1, 3, 3)
ROWS = np.arange(12, dtype=F32).reshape(4, 3)
MASKS = np.array([[0, 0, -np.inf], [0, LOWEST, LOWEST], [LOWEST] * 3, [-np.inf] * 3], F32)
THIRD, EDGES = 1 / 3, np.array([7, -7, 5, -(2**31)], "int32")

# A graph and its constants, its inputs, and its first output.
CASES = {
    "a shape from Shape, Cast and Concat": (
        """(float[4, 3] x) => (float[6, 2] y) {
            s = Shape(x)  n = Cast<to = 6>(s)  first = Slice(n, zero, one)  half = Div(first, two)
            both = Concat<axis = 0>(rest, half)  wide = Cast<to = 7>(both)  y = Reshape(x, wide)
        }""",
        {"zero": [0], "one": [1], "two": np.int32(2), "rest": np.int32([-1])},
        {"x": ROWS},
        ROWS.reshape(6, 2),
    ),
    "a last window that would start in the padding": (
        """(float[1, 1, 3, 3] x) => (float[1, 1, 2, 2] y) {
            y = MaxPool<kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1>
                (x)
        }""",
        {},
        {"x": SQUARE},
        [[[[0, 2], [6, 8]]]],
    ),
    "Softmax and Squeeze before opset 13": (
        "(float[1, 2, 2] x) => (float[2, 2] y) { s = Softmax(x)  y = Squeeze<axes = [0]>(s) }",
        {},
        {"x": np.zeros((1, 2, 2), F32)},
        np.full((2, 2), 0.25),
    ),
    "a slice to the largest int64": (
        "(float[4, 3] x) => (float[3, 3] y) { y = Slice(x, one, end) }",
        {"one": [1], "end": [2**63 - 1]},
        {"x": ROWS},
        ROWS[1:],
    ),
    "a slice whose negative ends are data": (
        "(float[4, 3] x, int64[1] a, int64[1] b) => (float[2, 3] y) { y = Slice(x, a, b) }",
        {},
        {"x": ROWS, "a": np.array([-3]), "b": np.array([-1])},
        ROWS[-3:-1],
    ),
    "negative indices that are data": (
        "(float[4, 3] x, int64[3] i) => (float[3, 3] y) { y = Gather(x, i) }",
        {},
        {"x": ROWS, "i": np.array([-1, 0, -4])},
        ROWS[[3, 0, 0]],
    ),
    "Expand to more axes": (
        "(float[1] x) => (float[1, 1] y) { y = Expand(x, shape) }",
        {"shape": [1, 1]},
        {"x": F32([5])},
        [[5]],
    ),
    "Min with one element": (
        "(float[3] x, float[1] z) => (float[3] y) { y = Min(x, z) }",
        {},
        {"x": F32([1, 2, 3]), "z": F32([2])},
        [1, 2, 2],
    ),
    "a float16 layer norm whose squares overflow": (
        """(float16[1, 2] x) => (float16[1, 2] y) {
            mean = ReduceMean<axes = [1]>(x)  d = Sub(x, mean)  square = Mul(d, d)
            variance = ReduceMean<axes = [1]>(square)  root = Sqrt(variance)  y = Div(d, root)
        }""",
        {},
        {"x": np.float16([[300, -300]])},
        [[1, -1]],
    ),
    "masks of infinity and of the lowest float": (
        "(float[4, 3] x, float[4, 3] m) => (float[4, 3] y) { s = Add(x, m)  y = Softmax(s) }",
        {},
        {"x": np.zeros((4, 3), F32), "m": MASKS},
        [[0.5, 0.5, 0], [1, 0, 0], [THIRD] * 3, [np.nan] * 3],
    ),
    "integer divisors on which a CPU would trap": (
        "(int32[4] x, int32[4] z) => (int32[4] y) { y = Div(x, z) }",
        {},
        {"x": EDGES, "z": np.int32([2, 2, 0, -1])},
        [3, -3, 0, -(2**31)],
    ),
    "a remainder of a negative number plus its divisor": (
        """(int32[4] x) => (int32[4] y) {
            r = Mod<fmod = 1>(x, six)  s = Add(r, six)  y = Mod(s, six)
        }""",
        {"six": np.int32(6)},
        {"x": EDGES},
        [1, 5, 5, 4],
    ),
    "a quantized bias so large that the sums would wrap": (
        """(int8[1, 4] x) => (float[1, 1] y) {
            a = DequantizeLinear(x, one)  b = DequantizeLinear(w, one)  c = DequantizeLinear(n, one)
            y = Gemm(a, b, c)
        }""",
        {"one": F32(1), "w": np.full((4, 1), 127, "int8"), "n": np.int32([2**31 - 1])},
        {"x": np.full((1, 4), 127, "int8")},
        [[2**31 - 1 + 4 * 127 * 127]],
    ),
    "integer sums that are multiplied and then divided": (
        """(int8[1, 2] x) => (int64[1, 1] y) {
            s = MatMulInteger(x, w)  wide = Cast<to = 7>(s)  m = Mul(wide, three)  y = Div(m, two)
        }""",
        {"w": np.int8([[2], [3]]), "three": 3, "two": 2},
        {"x": np.int8([[1, 1]])},
        [[7]],
    ),
    "many transposes between reshapes": (
        "(float[4, 3] t0) => (float[4, 3] t21) {"
        + " ".join(f"u{n} = Transpose(t{n})  t{n + 1} = Reshape(u{n}, shape)" for n in range(21))
        + "}",
        {"shape": [4, 3]},
        {"t0": ROWS},
        ROWS.T.reshape(4, 3),  # since five of these shuffles restore the order
    ),
    "the largest of float64s": (
        """(double[2, 3] x, double[1] z) => (double[2, 1] y) {
            larger = Max(x, z)  y = ReduceMin<axes = [1]>(larger)
        }""",
        {},
        {"x": np.array([[4, 1, 3], [5, np.nan, 6]]), "z": np.array([2.0])},
        [[2], [np.nan]],
    ),
}


@pytest.mark.parametrize(("device", "place"), [("host", "local"), ("arm64", "qemu:cortex-a55")])
def test_results(device, place, tmp_path):
    jobs = [(parsed(text, 11, **fixed), {}, [feed]) for text, fixed, feed, _ in CASES.values()]
    results = run_compiled(jobs, device, place, tmp_path)
    for (name, case), runs in zip(CASES.items(), results, strict=True):
        assert runs[0][0].shape == np.shape(case[3]), name
        assert_allclose(runs[0][0], case[3], rtol=1e-6, err_msg=name)


def test_masks_give_what_onnxruntime_gives():
    text, _, feed, expected = CASES["masks of infinity and of the lowest float"]
    assert_allclose(run_onnxruntime(parsed(text, 11), feed)[0], expected, atol=1e-7)


def test_statistics_stay_float32_with_fp16_weights(tmp_path):
    text = "(float[1, 2] x) => (float[1, 2] y) { h = MatMul(x, w)  y = LayerNormalization(h, g) }"
    onnx.save(parsed(text, w=np.eye(2), g=np.ones(2)), file := tmp_path / "norm.onnx")
    pack = emll_tvm.compile(file, "cortex-a55", tmp_path / "pack", weights="fp16")
    with emll_tvm.load_model(pack, on="qemu:cortex-a55") as model:
        assert_allclose(model.run({"x": F32([[300, -300]])})["y"], [[1, -1]], rtol=1e-6)


def test_external_weights_of_over_2_gb_and_a_token_beyond_them(tmp_path):
    """Two sparse tables, which have a number only in their last rows."""
    rows, width = 270_000, 1024
    text = """(int64[1] i) => (float[1, 1024] y) {
        a = Gather(first, i)  b = Gather(second, i)  y = Add(a, b)
    }"""
    model, size = parsed(text), 4 * rows * width
    with (tmp_path / "tables.bin").open("wb") as data:
        for number, name in enumerate(("first", "second")):
            data.seek((number + 1) * size - 4)
            data.write(F32(10**number).tobytes())
            tensor = model.graph.initializer.add(name=name, dims=[rows, width], data_type=1)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="tables.bin")
            tensor.external_data.add(key="offset", value=str(number * size))
    (file := tmp_path / "large.onnx").write_bytes(model.SerializeToString())
    pack = emll_tvm.compile(file, "host", tmp_path / "pack")
    try:
        assert (pack / "model.weights").stat().st_size > 2**31
        with emll_tvm.load_model(pack) as loaded:
            assert_array_equal(loaded.run({"i": [-1]})["y"], [[0] * (width - 1) + [11]])
            for token in (rows, -rows - 1, 2**62):
                with pytest.raises(ValueError, match=r"\(Gather\): an index is out of range"):
                    loaded.run({"i": [token]})
    finally:
        (pack / "model.weights").unlink()


def test_large_biases_and_weights_give_what_real_numbers_give(tmp_path):
    """The first two channels are nearly dead, and the float layer has its weights quantized."""
    text = """(int8[1, 1, 1, 1] x, float[1, 64] small) => (int8[1, 2, 1, 1] y, float[1, 2] z) {
        y = QLinearConv(x, one, zero, w, one, zero, large, zero, b)  z = MatMul(small, huge)
    }"""
    constants = {"one": F32(1), "zero": np.int8(0), "large": F32(2**25)}
    constants |= {"w": np.int8([3, -3]).reshape(2, 1, 1, 1), "huge": np.full((64, 2), 1e36)}
    model = parsed(text, b=np.int32([2**31 - 1, 1 - 2**31]), **constants)
    onnx.save(model, file := tmp_path / "large.onnx")
    pack = emll_tvm.compile(file, "host", tmp_path / "pack", weights="int8")
    with emll_tvm.load_model(pack) as loaded:
        found = loaded.run({"x": np.int8([[[[2]]]]), "small": np.full((1, 64), 1e-30, F32)})
    assert found["y"].ravel().tolist() == [64, -64]
    assert_allclose(found["z"], [[6.4e7] * 2], rtol=1e-3)
    weights = (pack / "model.weights").read_bytes()
    (pack / "model.weights").write_bytes(weights[: len(weights) // 2].ljust(len(weights), b"\0"))
    with pytest.raises((emll_tvm.PackError, ValueError), match="weights end in zeros"):
        emll_tvm.load_model(pack)


@pytest.mark.parametrize("operator", ["QLinearMatMul", "QLinearConv"])
def test_a_requantized_sum_beyond_int32(operator, tmp_path):
    """40,000 * 255 * 255 / 2^24 is 155."""
    x, w, y = (1, 40_000), (40_000, 1), (1, 1)
    if operator == "QLinearConv":
        x, w, y = (1, 40_000, 1), (1, 40_000, 1), (1, 1, 1)
    text = f"""(uint8{[*x]} x) => (uint8{[*y]} y) {{
        y = {operator}(x, one, zero, w, one, zero, large, zero)
    }}"""
    model = parsed(text, w=np.full(w, 255, "u1"), one=1.0, zero=np.uint8(0), large=2.0**24)
    onnx.save(model, file := tmp_path / "long.onnx")
    [found] = run_graph(import_model(file, {}), {"x": np.full(x, 255, "u1")})
    assert found.ravel().tolist() == [155]
