"""The runtime's files depend on each other in one direction, in their includes and their calls."""

import re
import subprocess
from collections import defaultdict
from graphlib import TopologicalSorter

from emll_tvm.spec.headers import RUNTIME

LAYERS = ["include", "base", "gemm", "gpu", "model", "front", "views", "compat", "agent"]


def module_of(file):
    """A source and the header of its name are one module."""
    return file.relative_to(RUNTIME).with_suffix("").as_posix()


def includes():
    for file in RUNTIME.rglob("*.[ch]"):
        for name in re.findall(r'#include "([\w/]+\.h)"', file.read_text()):
            places = (folder / name for folder in (file.parent, RUNTIME, RUNTIME / "include"))
            if header := next(filter(lambda path: path.exists(), places), None):
                yield module_of(file), module_of(header)


def calls(pack):
    listing = subprocess.check_output(["nm", "-A", "-g", pack / "lib/libemll.a"], text=True)
    symbols = re.findall(rf":({'|'.join(LAYERS)})_(\w+)\.o:\w* +(\w) (emll_\w+)", listing)
    homes = {name: f"{layer}/{stem}" for layer, stem, kind, name in symbols if kind != "U"}
    return [(f"{layer}/{stem}", homes[name]) for layer, stem, _, name in symbols if name in homes]


def test_no_file_depends_on_a_higher_layer_or_through_others_on_itself(gpu_pack):
    needs = defaultdict(set)
    for user, used in (*includes(), *calls(gpu_pack)):
        needs[user] |= {used} - {user}
    assert "gpu/product" in needs["front/gemm"] and "base/status" in needs["gemm/weights"]

    def layer(module):
        return LAYERS.index(module.partition("/")[0])

    assert [(x, y) for x in needs for y in needs[x] if layer(y) > layer(x)] == []
    TopologicalSorter(needs).prepare()  # which names a circle if it finds one
