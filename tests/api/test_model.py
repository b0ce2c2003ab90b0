"""load_model and run."""

import copy
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.servers import serving
from support.small_models import LONGEST, VOCABULARY, expected, model_pack, token_inputs

from emll_tvm import PackError, UnsupportedError, load, load_model

IDS, GAIN = token_inputs(5).values()
RUN = """
import emll_tvm
model = emll_tvm.load_model(sys.argv[1], threads=2)
def best():
    return model.run({"ids": [[7] * 32], "gain": [[[1]] * 32]})["best"][0, -1]
"""
FORK = f"""
import os, sys
{RUN}
first = best()
if not (child := os.fork()):
    os._exit(int(best() != first))
print(best(), os.waitpid(child, 0)[1])
"""
ONLY_NUMPY = f"""
import sys
sys.path[:0] = sys.argv[2:]
{RUN}
print(best(), emll_tvm.__file__)
try:
    emll_tvm.compile("model.onnx", "host", "another")
except emll_tvm.BuildError as error:
    print(error)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return model_pack(tmp_path_factory, "tokens")


@pytest.fixture(scope="module", params=["local", "qemu:cortex-a55"])
def model(request, tmp_path_factory):
    device = "host" if request.param == "local" else "cortex-a55"
    pack = model_pack(tmp_path_factory, "tokens", device)
    with load_model(pack, on=request.param, threads=2) as loaded:
        yield loaded


def assert_right(model, inputs):
    outputs, wanted = model.run(inputs), expected("tokens", inputs)
    assert list(outputs) == ["hidden", "best", "odds"]
    for name, output in outputs.items():
        np.testing.assert_allclose(output, wanted[name], 1e-4, 1e-5, strict=True)


def assert_same(outputs, others):
    assert all(np.array_equal(outputs[name], others[name]) for name in others)


def best_of_sevens():
    inputs = {"ids": np.array([[7]]), "gain": np.ones((1, 1, 1), "f4")}
    return str(expected("tokens", inputs)["best"].item())


def test_the_ports_are_listed_in_order(model):
    length = range(1, LONGEST + 1)
    assert [*model.inputs.items()] == [
        ("ids", ("i8", (1, length))),
        ("gain", ("f4", (1, length, 1))),
    ]
    assert list(model.outputs) == ["hidden", "best", "odds"]
    assert model.outputs["hidden"].shape == (1, length, 512)
    assert (model.outputs["best"].dtype, model.threads) == (np.int64, 2)


def test_each_length_agrees_with_onnxruntime(model):
    for length in (LONGEST, 1, 1, 7, 31):
        assert_right(model, token_inputs(length))


def test_inputs_may_be_lists_or_views_in_any_order(model):
    wanted = model.run({"ids": IDS, "gain": GAIN})
    unaligned = np.frombuffer(b"." + IDS.tobytes(), IDS.dtype, offset=1).reshape(IDS.shape)
    for ids, gain in (
        (IDS.tolist(), GAIN.tolist()),
        (IDS.repeat(2, 1)[:, ::2], GAIN[:, ::-1].copy()[:, ::-1]),
        (unaligned, np.broadcast_to(GAIN, GAIN.shape)),
    ):
        assert_same(model.run({"gain": gain, "ids": ids}), wanted)


def test_a_run_leaves_earlier_outputs_alone(model):
    first = model.run({"ids": IDS, "gain": GAIN})
    kept = copy.deepcopy(first)
    model.run({"ids": IDS + 1, "gain": GAIN})
    assert_same(first, kept)


def test_bad_inputs_are_named_and_do_no_harm(model):
    for change, error, message in (
        ({"mask": IDS}, ValueError, "no input 'mask'"),
        ({"ids": IDS.astype("i4")}, TypeError, "'ids'.*int64"),
        ({"gain": GAIN.astype("f8")}, TypeError, "'gain'.*float32"),
        ({"ids": None}, TypeError, "'ids'"),
        ({"ids": [["a"] * 5]}, (TypeError, ValueError), "'ids'"),
        ({"ids": [[1], [2, 3]]}, (TypeError, ValueError), "'ids'"),
        ({"ids": [[0.5] * 5]}, ValueError, "'ids' does not fit in int64"),
        ({"ids": [[2**63] * 5]}, ValueError, "'ids' does not fit in int64"),
        ({"ids": IDS[0]}, ValueError, "'ids' has 1 axes, and must have 2"),
        ({"ids": IDS.reshape([1] * 8 + [5])}, ValueError, "'ids' has 9 axes"),
        ({"ids": IDS[:, :4]}, ValueError, "the other extents need it to be"),
        (token_inputs(LONGEST + 1), ValueError, "is 33, and the pack was compiled for 1 to 32"),
        ({"ids": IDS[:, :0]}, ValueError, "is 0, and the pack was compiled for 1 to 32"),
        ({"ids": IDS + VOCABULARY}, ValueError, "index"),
    ):
        with pytest.raises(error, match=message):
            model.run({"ids": IDS, "gain": GAIN} | change)
    with pytest.raises(ValueError, match="'gain' is missing"):
        model.run({"ids": IDS})
    with pytest.raises(TypeError, match="a dict from names to arrays"):
        model.run([IDS, GAIN])
    assert_right(model, token_inputs(5))


def test_threads_share_a_model(model):
    inputs = [token_inputs(length) for length in range(1, LONGEST + 1, 2)]
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(model.run, inputs))
    for outputs, given in zip(together, inputs, strict=True):
        assert_same(outputs, model.run(given))


def test_the_weights_travel_to_a_remote_place(folder, tmp_path):
    with serving("ssh", tmp_path) as board, load_model(folder, on=board.place) as model:
        assert not model._session.shares_files
        assert_right(model, token_inputs())


def test_closing_waits_for_no_run_and_frees_the_weights(folder, tmp_path):
    def is_mapped():
        return f"{tmp_path}/pack/model.weights" in Path("/proc/self/maps").read_text()

    def run_until_closed():
        with pytest.raises(ValueError, match="is closed"):
            while True:
                assert_same(model.run(token_inputs()), wanted)

    model = load_model(shutil.copytree(folder, tmp_path / "pack"), threads=2)
    wanted = model.run(token_inputs())
    with ThreadPoolExecutor(3) as threads:
        running = [threads.submit(run_until_closed) for _ in range(3)]
        model.run(token_inputs())
        mapped = is_mapped()
        model.close()
    assert mapped and [each.result() for each in running] and not is_mapped()
    model.close()
    load_model(tmp_path / "pack")  # and dropped
    assert not is_mapped()


def test_a_model_cannot_be_copied(model):
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(model)


def test_a_model_runs_on_both_sides_of_a_fork(folder):
    output = subprocess.check_output([sys.executable, "-c", FORK, folder], text=True, timeout=120)
    assert output.split() == [best_of_sevens(), "0"]


def test_the_packs_own_loader_needs_only_numpy(folder, tmp_path):
    for part in Path(np.__file__).parents[1].glob("numpy*"):
        (tmp_path / part.name).symlink_to(part)
    command = [sys.executable, "-ISBc", ONLY_NUMPY, folder, folder / "python", tmp_path]
    result, refusal = subprocess.check_output(command, text=True).splitlines()
    assert result == f"{best_of_sevens()} {folder}/python/emll_tvm/__init__.py"
    assert "install emll-tvm to compile" in refusal


def test_damaged_weights_are_named(folder, tmp_path_factory, tmp_path):
    weights = shutil.copytree(folder, tmp_path / "pack") / "model.weights"
    foreign = model_pack(tmp_path_factory, "pixels") / weights.name
    for damage, message in (
        (lambda: os.truncate(weights, 5000), "cut short, at 5000"),
        (lambda: os.truncate(weights, 0), "is not a model's weights"),
        (lambda: shutil.copy(foreign, weights), "belong to other kernels"),
        (weights.unlink, "model.weights"),
    ):
        damage()
        with pytest.raises(PackError, match=message):
            load_model(weights.parent)


def test_a_models_pack_has_no_operators(folder):
    with load(folder) as pack, pytest.raises(UnsupportedError, match="gemm_f32"):
        pack.gemm(GAIN[0], GAIN[0].T)


def test_a_plain_pack_has_no_model(built_pack):
    with pytest.raises(PackError, match="holds no model: make one with emll-tvm compile"):
        load_model(built_pack("host", "--ops", "gemm_f32", name="host-f32"))
