"""Two small ONNX models, and their packs, each compiled once a run."""

import fcntl
import os

import numpy as np
import onnx
from onnx import numpy_helper, parser

import emll_tvm
from support.evaluated import run_onnxruntime

VOCABULARY, LONGEST = 100, 32
# The product is large enough to be shared among threads. Elsewhere, Softmax and Tanh need libm.
_TOKENS = """
tokens (int64[1, length] ids, float[1, length, 1] gain)
    => (float[1, length, 512] hidden, int64[1, length] best, float[1, 512] odds) {
  words = Gather(table, ids)
  scaled = Mul(words, gain)
  product = MatMul(scaled, weight)
  hidden = Add(product, bias)
  best = ArgMax<axis = 2, keepdims = 0>(hidden)
  mean = ReduceMean<axes = [1], keepdims = 0>(hidden)
  odds = Softmax(mean)
}"""
_PIXELS = """
pixels (float[1, 3, 8, 8] x) => (float[1, 5, 6, 6] y) {
  filtered = Conv(x, filters)
  y = Tanh(filtered)
}"""
_MODELS = {
    "tokens": (_TOKENS, {"table": (VOCABULARY, 128), "weight": (128, 512), "bias": (512,)}),
    "pixels": (_PIXELS, {"filters": (5, 3, 3, 3)}),
}


def model(name):
    text, constants = _MODELS[name]
    parsed = parser.parse_model('<ir_version: 8, opset_import: ["" : 17]>' + text)
    random = np.random.default_rng(0)
    for key, shape in constants.items():
        values = random.standard_normal(shape, np.float32) / 4
        parsed.graph.initializer.append(numpy_helper.from_array(values, key))
    return parsed


def expected(name, inputs):
    """ONNX Runtime's outputs, by name."""
    source = model(name)
    names = [output.name for output in source.graph.output]
    return dict(zip(names, run_onnxruntime(source, inputs), strict=True))


def token_inputs(length=LONGEST):
    ids, gain = (np.arange(length) * 7 + 3) % VOCABULARY, np.arange(length, dtype="f4") / 16 + 1
    return {"ids": ids.reshape(1, -1), "gain": gain.reshape(1, -1, 1)}


def model_pack(tmp_path_factory, name, device="host"):
    """Tests share it, so copy it before you change it."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    pack = folder / f"{name}-{device}"
    with pack.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not pack.exists():
            onnx.save(model(name), source := pack.with_suffix(".onnx"))
            shapes = {"ids": f"1x1..{LONGEST}"} if name == "tokens" else None
            emll_tvm.compile(source, device, pack, shapes=shapes)
    return pack


def lay_out(folder, **packs):
    """What c/model*.c read: a link to each pack, and a file for each input and output."""
    for name, pack in packs.items():
        (folder / name).symlink_to(pack)
    pixels = {"x": np.random.default_rng(0).standard_normal((1, 3, 8, 8), np.float32)}
    for name, inputs in {"tokens": token_inputs(), "pixels": pixels}.items():
        for port, array in (inputs | expected(name, inputs)).items():
            array.tofile(folder / port)
