"""A pack on a board: an arm64 CPython with numpy and the pack's python/ folder, and no more."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

SCRIPT = Path(__file__).parents[2] / "scripts/arm64_python.sh"
ON_THE_BOARD = """
import importlib.util, json, platform, sys
import numpy as np
import emll_tvm

given = np.load("operands.npz")
x, weight, bias = given["x"], given["weight"], given["bias"]
with emll_tvm.load(sys.argv[1], threads=2) as pack:
    wide = np.full((len(x), len(weight) + 3), -1, np.float32)
    pack.gemm(x.astype("f4"), weight.T.astype("f4"), out=wide[:, :-3])
    np.savez("results.npz", wide=wide, layer=pack.linear(weight, bias, x_zero_point=3)(x))
try:
    emll_tvm.build("arm64", "another")
except emll_tvm.BuildError as error:
    refusal = str(error)
has_tvm = importlib.util.find_spec("tvm") is not None
print(json.dumps([platform.machine(), emll_tvm.__file__, has_tvm, refusal]))
"""


def test_a_pack_needs_only_numpy_on_the_device(arm64_pack, tmp_path):
    rng = np.random.default_rng(0)
    x, weight = rng.integers(0, 256, (9, 50), "u1"), rng.integers(-128, 128, (37, 50), "i1")
    bias = rng.integers(-999, 999, 37, "i4")
    np.savez(tmp_path / "operands.npz", x=x, weight=weight, bias=bias)

    python = arm64_pack / "python"
    settings = {"PYTHONPATH": str(python), "PYTHON": sys.executable, "QEMU_CPU": "cortex-a76"}
    command = [SCRIPT, "-B", "-c", ON_THE_BOARD, arm64_pack]
    output = subprocess.check_output(command, cwd=tmp_path, env=os.environ | settings)

    machine, loader, has_tvm, refusal = json.loads(output)
    assert (machine, loader, has_tvm) == ("aarch64", str(python / "emll_tvm/__init__.py"), False)
    assert "install emll-tvm to build" in refusal
    x = x.astype(np.int64)
    with np.load(tmp_path / "results.npz") as results:
        np.testing.assert_array_equal(results["layer"], (x - 3) @ weight.T + bias)
        np.testing.assert_array_equal(results["wide"][:, :-3], x @ weight.T)
        np.testing.assert_array_equal(results["wide"][:, -3:], -1)
