"""Instructions that a CPU or an operating system does not allow, wherever they may hide."""

import re
import subprocess
from collections import defaultdict

import pytest
from support.hostile import TOOLS

from emll_tvm.compiler.catalogue import Catalogue
from emll_tvm.compiler.devices import recipes_for

ARMV7_BASELINE = ".syntax unified\n.arch armv7-a\n.fpu {}\n"
# Leaves out data, and what has a label among its operands, all of which is in the baseline.
UNLABELLED = re.compile(r"^ +\w+:\t([a-z][^<;@\n]*?)(?:\s*(?://|[;@]\s).*)?$", re.MULTILINE)


def disassembly(file, architecture):
    command = [f"{TOOLS[architecture]}objdump", "-d", "--no-show-raw-insn", file]
    return subprocess.check_output(command, text=True)


def directives(architecture, features):
    """`features` is None for the runtime, which must get as far as refusing a CPU without NEON."""
    if architecture == "arm64":
        return "+".join([".arch armv8.2-a", *features]) + "\n" if features else ".arch armv8-a\n"
    fpu = "vfpv3-d16" if features is None else "neon-vfpv4" if "vfpv4" in features else "neon"
    return ARMV7_BASELINE.format(fpu)


def refusals(architecture, features, instructions):
    """The assembler knows which instruction belongs to which extension."""
    source = directives(architecture, features) + "\n".join(sorted(instructions)) + "\n"
    # It cannot read back how objdump writes ARMv7's float constants and alignment hints.
    source = re.sub(r"(vmov\w*\.f\d+\t\w+, )#-?\d+\n", r"\1#1.0\n", source)
    source = re.sub(r" :\d+\]", "]", source)
    command = [f"{TOOLS[architecture]}as", "-o", "/dev/null"]
    errors = subprocess.run(command, input=source, capture_output=True, text=True).stderr
    return re.findall(r"Error: (.*)", errors)


@pytest.mark.parametrize("device", ["arm64", "armv7"])
def test_only_kernels_that_name_a_feature_use_its_instructions(built_pack, tmp_path, device):
    """alibaba/MNN#4431 trapped in initialisation, and leehack/llamadart#95 in packing."""
    pack, kernels = built_pack(device), Catalogue(recipes_for([device])).kernels
    # This archive has all the C code. objdump finds the kernels far sooner in the agent.
    subprocess.run(
        [f"{TOOLS[device]}ar", "x", pack / "lib/libemll_compat.a"], cwd=tmp_path, check=True
    )
    (tmp_path / "kernels.o").unlink()
    runtime = "".join(disassembly(file, device) for file in tmp_path.iterdir())
    by_features = defaultdict(set, {None: set(UNLABELLED.findall(runtime))})
    listing = disassembly(pack / "bin/emll-agent", device)
    _, *parts = re.split(r"^\w+ <(\S+)>:$", listing, flags=re.MULTILINE)
    functions = dict(zip(parts[::2], parts[1::2], strict=True))
    for name, kernel in kernels.items():
        if "sme2" not in kernel.features:  # which objdump shows as .inst
            assert device != "arm64" or "\t.inst" not in functions[name], name
            by_features[kernel.features].update(UNLABELLED.findall(functions[name]))
    assert device != "arm64" or "\t.inst" not in runtime
    assert len(by_features[None]) > 1000 and len(by_features[()]) > 1000
    for features, instructions in by_features.items():
        assert refusals(device, features, instructions) == [], features
        assert not features or refusals(device, (), instructions), f"nothing needs {features}"


@pytest.mark.parametrize("pack_name", ["arm64_pack", "a55_pack"])
def test_no_library_touches_the_platform_register(request, pack_name):
    """OpenMathLib/OpenBLAS#3383, whose first fix overlooked w18."""
    libraries = list(request.getfixturevalue(pack_name).glob("lib/*.so"))  # they hold all the code
    assert len(libraries) >= 2
    for library in libraries:
        listing = disassembly(library, "arm64")
        assert "x19," in listing
        assert re.findall(r"[xw]18\b(?<!0x18).*", listing) == [], library
