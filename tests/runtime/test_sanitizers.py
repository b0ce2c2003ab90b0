"""The runtime's sources, compiled with gcc's sanitizers, against the host pack's kernels."""

import subprocess
from pathlib import Path

import pytest
from stress_cases import mismatch
from support.c_programs import SOURCES, outcome
from support.emll_records import RECORDS, statement
from support.prepared import prepare_every_product
from support.saved_layers import VERSION_1, check_layers
from support.small_models import lay_out, model_pack

import emll_tvm
from emll_tvm.compiler.agent_table import dispatch_source
from emll_tvm.compiler.facts import write_facts
from emll_tvm.compiler.linking import LAYERS
from emll_tvm.places.agent import Agent
from emll_tvm.spec.headers import RUNTIME
from emll_tvm.spec.manifest import read_manifest
from emll_tvm.tools.check.check import check_pack

SANITIZERS = {"address": "address,undefined,float-cast-overflow", "thread": "thread"}
# gcc 12's sanitizers cannot start where the kernel randomizes many bits of an address.
LAUNCHER = ("setarch", "-R")
# The programs in c/, with their arguments and what else they link.
PROGRAMS = {
    "statuses": ((), ()),
    "bounds": ((), ()),
    "prepared": ((), ()),
    "weights_file": ((), ()),
    "acl": ((), ()),
    "meta_onnx": ((), ()),
    "tflite": ((), ("-Wl,--wrap=emll_gemm,--wrap=emll_pack_weights",)),
    "compat": (("fp16",), tuple(RUNTIME.glob("compat/*.c"))),
    "oversize": ((), ()),
    "concurrent": ((), ()),
}
# The seeds of stress cases, and the share of them that is large enough for threads.
SLICES = {"address": (range(800), 0.02), "thread": (range(30), 1)}


class SanitizedRuntime:
    """libemll.so, but linked into each program, which finds the kernels beside itself."""

    def __init__(self, name: str, pack: Path, folder: Path) -> None:
        self.name, self.pack, self._folder = name, pack, folder
        sources = [s for layer in (*LAYERS, "views") for s in RUNTIME.glob(f"{layer}/*.c")]
        (folder / "records.h").write_text("".join(map(statement, RECORDS)))
        write_facts(folder)
        (folder / "dispatch.c").write_text(dispatch_source(RUNTIME.glob("include/*.h")))
        self._gcc("-c", *sources)
        self._objects = [f"{s.stem}.o" for s in sources if s.stem != "loader_static"]
        (folder / "libemll_kernels.so").symlink_to(pack / "lib/libemll_kernels.so")

    def link(self, name: str, *inputs: object) -> list[object]:
        """Gives the command that runs the program."""
        self._gcc(*inputs, *self._objects, "-o", name)
        return [*LAUNCHER, self._folder / name]

    def _gcc(self, *arguments: object) -> None:
        command = ["gcc", "-std=c11", "-D_GNU_SOURCE", "-g1", "-ffp-contract=off", "-pthread"]
        command += [f"-fsanitize={SANITIZERS[self.name]}", "-fno-sanitize-recover=all"]
        command += [f"-I{RUNTIME}", f"-I{self.pack}/include", "-I.", "-w"]
        subprocess.run([*command, *arguments], cwd=self._folder, check=True)


class WatchedAgent(Agent):
    """Is left to end by itself, since that is when leaks are looked for."""

    def close(self) -> None:
        if self._requests.closed:
            return
        self._requests.close()
        status = self._process.wait(60)
        self._errors.seek(0)
        report = self._errors.read().decode()
        super().close()
        assert (status, report) == (0, "")


def check_that_faults_are_seen(runtime):
    _, report = outcome(*runtime.link("faulty", SOURCES / "faulty.c"))
    assert {"address": "detected memory leaks", "thread": "data race"}[runtime.name] in report


def run_programs(runtime):
    for name, (arguments, inputs) in PROGRAMS.items():
        program = runtime.link(name, SOURCES / f"{name}.c", *inputs)
        assert outcome(*program, *arguments) == (0, ""), name


def run_models(runtime, pack, folder):
    """From here on, the programs find this pack's kernels."""
    lay_out(folder, tokens=pack)
    (folder / "libemll_kernels.so").unlink()
    (folder / "libemll_kernels.so").symlink_to(pack / "lib/libemll_kernels.so")
    for name in ("model_calls", "model_threads"):
        assert outcome(*runtime.link(name, SOURCES / f"{name}.c")) == (0, ""), name


def run_cases(runtime, monkeypatch):
    agent = runtime.link("agent", "dispatch.c", *RUNTIME.glob("agent/*.c"))
    monkeypatch.setattr("emll_tvm.api.session.open_place", lambda *_: WatchedAgent("host", agent))
    if runtime.name == "address":  # these cases are too small for threads
        outcomes = list(check_pack(read_manifest(runtime.pack), "local"))
        assert sum(o.cases for o in outcomes) > 100 and not any(o.failures for o in outcomes)
    seeds, large_share = SLICES[runtime.name]
    with emll_tvm.load(runtime.pack, threads=2) as pack:
        assert list(filter(None, (mismatch(seed, pack, large_share) for seed in seeds))) == []
        prepare_every_product(pack)
        assert list(filter(None, (mismatch(seed, pack, large_share) for seed in seeds[::3]))) == []
        check_layers(pack.load_layers(VERSION_1))  # which are repacked


@pytest.mark.parametrize("sanitizer", SANITIZERS)
def test_the_runtime_is_clean(sanitizer, host_pack, tmp_path_factory, tmp_path, monkeypatch):
    """One test for each, since every worker of pytest would compile the runtime again."""
    for name in ("ASAN_OPTIONS", "LSAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"):
        monkeypatch.delenv(name, raising=False)
    runtime = SanitizedRuntime(sanitizer, host_pack, tmp_path)
    check_that_faults_are_seen(runtime)
    run_programs(runtime)
    run_cases(runtime, monkeypatch)
    monkeypatch.chdir(tmp_path)
    run_models(runtime, model_pack(tmp_path_factory, "tokens"), tmp_path)
