"""A pack's libemll.a, made into an agent that runs under the conditions of c/hostile/."""

import subprocess
from collections.abc import Iterable
from pathlib import Path

from emll_tvm import Pack
from emll_tvm.api.session import Session
from emll_tvm.compiler.agent_table import dispatch_source
from emll_tvm.compiler.facts import write_facts
from emll_tvm.places.agent import Agent
from emll_tvm.places.qemu import qemu_command, qemu_with_sme2
from emll_tvm.spec.headers import RUNTIME
from emll_tvm.spec.manifest import ListedVariant, read_manifest
from emll_tvm.spec.recipes import parse_recipe

SOURCES = Path(__file__).parents[1] / "c/hostile"
TOOLS = {"arm64": "aarch64-linux-gnu-", "armv7": "arm-linux-gnueabihf-", "x86-64": ""}
# Those with every feature that a kernel uses.
BEST_CPUS = {"arm64": "c1-ultra" if qemu_with_sme2() else "max", "armv7": "cortex-a7"}
WRAPPED = ("main", "posix_memalign", "free", "emll_dispatch")


def is_streaming(kernel: str) -> bool:
    return "mopa" in kernel or "matrix_unit" in kernel


def link_wrapped(pack: Path, kernels: list[str], program: Path, *arguments: object) -> None:
    """Links statically, with calls of each kernel going to its __wrap_ function instead."""
    architecture = read_manifest(pack).architecture
    lines = (f"KERNEL({number}, {name})\n" for number, name in enumerate(kernels))
    (program.parent / "kernels.h").write_text("".join(lines))
    command = [f"{TOOLS[architecture]}gcc", "-O1", "-Wall", "-Werror", "-D_GNU_SOURCE", "-static"]
    command += ["-march=native"] if architecture == "x86-64" else []
    command += [f"-I{program.parent}", f"-I{pack}/include", *map(str, arguments)]
    command += [f"-Wl,--wrap={name}" for name in kernels]
    subprocess.run([*command, pack / "lib/libemll.a", "-pthread", "-o", program], check=True)


class HostileAgent:
    def __init__(self, pack: Path, folder: Path) -> None:
        self.manifest, self.program = read_manifest(pack), folder / "agent"
        self._nans, self._reached = folder / "nans", folder / "reached"
        self._nans.write_bytes(b"\xff" * (2 << 20))
        self._reached.write_bytes(bytes(len(self.manifest.kernels)))
        write_facts(folder, [parse_recipe(*each) for each in self.manifest.recipes.items()])
        (folder / "dispatch.c").write_text(dispatch_source(sorted(pack.glob("include/*.h"))))
        sources = [*SOURCES.iterdir(), *RUNTIME.glob("agent/*.c"), folder / "dispatch.c"]
        wraps = (f"-Wl,--wrap={name}" for name in WRAPPED)
        link_wrapped(pack, self.manifest.kernels, self.program, f"-I{RUNTIME}", *sources, *wraps)
        with self.load() as pack:
            self.features = set(pack.features)
        self.optional_features = self.features - set(self.manifest.features)

    def load(
        self,
        flush_at: str = "end",
        recipe: str | None = None,
        disable: Iterable[str] = (),
        cpu: str = "",
    ) -> Pack:
        architecture = self.manifest.architecture
        command = ["env", f"FLUSH_AT={flush_at}", f"NANS={self._nans}", f"REACHED={self._reached}"]
        if architecture in BEST_CPUS:
            command += qemu_command(cpu or BEST_CPUS[architecture], architecture)
        pointer_bytes = 4 if architecture == "armv7" else 8
        agent = Agent(architecture, [*command, str(self.program)], pointer_bytes)
        return Pack(Session(agent, recipe, disable, threads=1))

    def load_variant(self, variant: ListedVariant, flush_at: str = "end") -> Pack:
        """Without the features for which the runtime would choose a faster instruction."""
        return self.load(flush_at, variant.recipe, self.optional_features - set(variant.features))

    @property
    def runnable_kernels(self) -> set[str]:
        """All of them, unless no qemu here has SME2."""
        lacks_unit = "sme2" not in self.features
        return {x for x in self.manifest.kernels if not (lacks_unit and is_streaming(x))}

    def take_reached(self) -> set[str]:
        """The kernels that have been called since the last time."""
        with self._reached.open("r+b") as file:  # which a running agent has mapped
            marks = file.read()
            file.seek(0)
            file.write(bytes(len(marks)))
        return {name for name, mark in zip(self.manifest.kernels, marks, strict=True) if mark}
