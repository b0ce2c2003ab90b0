"""Compiles the C runtime, and links it and the kernels into a pack's libraries and its agent."""

import shlex
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from emll_tvm.compiler.agent_table import dispatch_source
from emll_tvm.compiler.targets import Architecture
from emll_tvm.errors import BuildError

RUNTIME = Path(__file__).parents[1] / "runtime"
ZIG = (sys.executable, "-m", "ziglang")
C_FLAGS = (
    "-std=c11",
    "-D_GNU_SOURCE",
    "-O2",
    "-g0",
    "-ffp-contract=off",  # scales must come out the same on every CPU
    "-fPIC",
    "-fvisibility=hidden",
    "-ffunction-sections",
    "-Werror=incompatible-pointer-types",  # a kernel that disagrees with kernel_table.h
    f"-I{RUNTIME}",
    f"-I{RUNTIME / 'include'}",
)
# Android 15 has pages of 16 KiB.
LINK_FLAGS = ("-Wl,--gc-sections", "-Wl,-z,max-page-size=16384", "-Wl,-z,noexecstack")


class Linker:
    """Works in `folder`, which holds the kernels' objects and table.c."""

    def __init__(self, architecture: Architecture, cc: str | None, folder: Path) -> None:
        self._folder = folder
        self._c_flags = (*C_FLAGS, *architecture.c_flags)
        self._shared_cc, self._static_cc = (
            shlex.split(cc) if cc else [*ZIG, "cc", "-target", target]
            for target in (architecture.shared_target, architecture.static_target)
        )

    def check_compiler(self) -> None:
        self._run(*self._shared_cc, "--version")

    def link(self, kernels: Sequence[str], pack: Path) -> None:
        objects = [f"{name}.o" for name in kernels]
        (pack / "lib").mkdir()
        (pack / "bin").mkdir()
        _together(partial(self._libraries, objects, pack), partial(self._agent, objects, pack))

    def _libraries(self, kernels: list[str], pack: Path) -> None:
        runtime = [self._compile(source) for source in _runtime_sources()]
        kernels = [self._compile(Path("table.c")), *kernels]
        shared_loader, static_loader = (
            self._compile(RUNTIME / f"loader_{kind}.c") for kind in ("shared", "static")
        )
        # With no libc to link against, a kernel that calls anything is an error here.
        self._shared_library(pack, "libemll_kernels.so", "emll_kernel_table", *kernels, "-nostdlib")
        shared = [*runtime, shared_loader, "-pthread", "-ldl"]
        static = [*runtime, static_loader, *kernels]
        self._shared_library(pack, "libemll.so", "emll_*", *shared)
        self._run(*ZIG, "ar", "rcsD", pack / "lib/libemll.a", *static)
        # These hold the runtime too, so that a program written for EMLL names one library.
        # Its context's threads never end, so dlclose must not unmap their code.
        compat = [self._compile(source) for source in sorted(RUNTIME.glob("compat/*.c"))]
        self._shared_library(
            pack, "libemll_compat.so", "[a-z]*", *compat, *shared, "-Wl,-z,nodelete"
        )
        self._run(*ZIG, "ar", "rcsD", pack / "lib/libemll_compat.a", *compat, *static)

    def _compile(self, source: Path) -> str:
        name = f"{source.parent.name}_{source.stem}.o"
        self._run(*self._shared_cc, *self._c_flags, "-c", source, "-o", name)
        return name

    def _shared_library(self, pack: Path, name: str, exported: str, *inputs: str) -> None:
        (self._folder / f"{name}.map").write_text(f"{{ global: {exported}; local: *; }};\n")
        flags = ["-shared", "-s", "-Wl,-z,defs", f"-Wl,-soname,{name}", *LINK_FLAGS]
        flags.append(f"-Wl,--version-script={name}.map")
        self._run(*self._shared_cc, *flags, *inputs, "-o", pack / "lib" / name)

    def _agent(self, kernels: list[str], pack: Path) -> None:
        """A static program cannot dlopen, so it holds the kernels. It keeps their names."""
        sources = [
            *_runtime_sources(),
            RUNTIME / "loader_static.c",
            *sorted(RUNTIME.glob("agent/*.c")),
        ]
        (self._folder / "dispatch.c").write_text(
            dispatch_source(sorted(RUNTIME.glob("include/*.h")))
        )
        flags = [*self._c_flags, *LINK_FLAGS, "-static", "-pthread"]
        self._run(
            *self._static_cc,
            *flags,
            *sources,
            "dispatch.c",
            "table.c",
            *kernels,
            "-o",
            pack / "bin/emll-agent",
        )

    def _run(self, *command: str | Path) -> None:
        try:
            subprocess.run(
                command,
                cwd=self._folder,
                check=True,
                capture_output=True,
                text=True,
                errors="replace",
            )
        except OSError as error:
            raise BuildError(f"cannot run the compiler {command[0]}: {error.strerror}") from None
        except subprocess.CalledProcessError as error:
            raise BuildError(f"the C compiler failed:\n{error.stderr.strip()}") from None


def _runtime_sources() -> list[Path]:
    sources = sorted([*RUNTIME.glob("*.c"), *RUNTIME.glob("gemm/*.c"), *RUNTIME.glob("views/*.c")])
    return [source for source in sources if not source.name.startswith("loader_")]


def _together(*jobs: Callable[[], None]) -> None:
    with ThreadPoolExecutor() as threads:
        for started in [threads.submit(job) for job in jobs]:
            started.result()
