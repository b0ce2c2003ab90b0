"""Compiles the C runtime, and links it and the kernels into a pack's libraries and its agent."""

import os
import weakref
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from emll_tvm.compiler import bionic
from emll_tvm.compiler.agent_table import dispatch_source
from emll_tvm.compiler.facts import write_facts
from emll_tvm.compiler.operators import FLOAT_GEMMS
from emll_tvm.compiler.targets import Target
from emll_tvm.compiler.toolchain import checked_compiler
from emll_tvm.compiler.views import refusals_source, unused_views
from emll_tvm.drafts import cached_file
from emll_tvm.processes import Command, run_together, run_zig, zig
from emll_tvm.spec.headers import RUNTIME
from emll_tvm.spec.manifest import GPU_AGENT, shared_folder
from emll_tvm.spec.recipes import Recipe

LAYERS = ("base", "gemm", "model", "front")  # the folders of the runtime that every pack holds
ANDROID_START = RUNTIME / "agent/dynamic/android_start.c"
C_FLAGS = (
    *("-std=c11", "-D_GNU_SOURCE", "-O2", "-g0"),
    *("-fPIC", "-fvisibility=hidden", "-ffunction-sections"),
    "-ffp-contract=off",  # scales must come out the same on every CPU
    *("-fomit-frame-pointer", "-fno-asynchronous-unwind-tables", "-funwind-tables"),
    "-fno-builtin-bcmp",  # Android has none
    "-Werror=incompatible-pointer-types",  # such as a kernel in a slot for another kind
    f"-I{RUNTIME}",
    f"-I{RUNTIME / 'include'}",
)
NO_UNWIND_TABLES = ("-fno-unwind-tables", "-fno-asynchronous-unwind-tables")
# Every pack favours size in what runs once. A trimmed one does in all but what every call runs.
COLD_SOURCES = ["front/*weight*.c", "lifetime.c", "front/requantize.c", "model/*.c"]
COLD_SOURCES += ["cpu.c", "quota.c", "recipes.c", "features.c", "matrix_units.c", "affinity.c"]
COLD_SOURCES += ["loader_*.c", "replacing.c", "mapping.c", "status.c", "context.c", "thread_pool.c"]
COLD_SOURCES += ["gemm/weights.c", "tuned_plans.c", "scratch.c", "script.c", "wide.c"]
COLD_SOURCES += ["views/acl*.c", "views/meta.c", "views/onnx*.c", "views/tflite.c"]
COLD_SOURCES += ["views/layers_sums.c", "views/layers_products.c"]
HOT_SOURCES = ["blocks.c", "calls.c", "descriptor.c", "tiles.c", "front/gemm.c"]
HOT_SOURCES += ["prepared.c", "steps.c", "workers.c"]
TRIMMED_FLAGS = (*NO_UNWIND_TABLES, "-fdata-sections")
# Android 15 has pages of 16 KiB.
LINKER_OPTIONS = ("--gc-sections", "-z", "max-page-size=16384", "-z", "noexecstack")
LINK_FLAGS = (",".join(("-Wl", *LINKER_OPTIONS)),)
# zig's own option would drop the functions' names too.
NO_DEBUG_SCRIPT = "SECTIONS { /DISCARD/ : { *(.debug*) } } INSERT AFTER .bss;\n"


def _by_content(header: Path) -> Path:
    """A lasting folder with a copy of it. zig's cache knows a header by its path, so it can then
    reuse the runtime's objects, and never takes another build's header for this one."""
    text = header.read_bytes()
    return cached_file(header.name, text, lambda draft: draft.write_bytes(text)).parent


class Linker:
    """Works in `folder`, which holds the kernels' objects and table.c.

    `trimmed_to` names the operators of a pack that should be as small as they allow.
    """

    def __init__(
        self,
        target: Target,
        cc: str | None,
        folder: Path,
        gpu: bool = False,
        trimmed_to: Sequence[str] | None = None,
        is_model: bool = False,
        recipes: Sequence[Recipe] = (),
    ) -> None:
        self.is_model = is_model
        self.target, self._folder, self._trimmed_to = target, folder, trimmed_to
        self._gpu, self._uses_zig = gpu, cc is None
        integers = is_model or trimmed_to is None or not FLOAT_GEMMS.issuperset(trimmed_to)
        write_facts(folder, recipes, integers)
        headers = _by_content(folder / "facts.h") if self._uses_zig else folder
        opencl = f"-DEMLL_OPENCL={gpu:d}"
        self._c_flags: Command = (*C_FLAGS, *target.c_flags, opencl, "-I", headers)
        self._compiled: set[Path] = set()
        if cc is None:
            self._cc = [zig(), "cc", "-target", target.library_triple, *target.zig_flags]
            self._agent_cc = [zig(), "cc", "-target", target.agent_triple]
        else:
            self._cc = self._agent_cc = checked_compiler(cc, target)

    def link(self, kernel_names: Sequence[str], pack: Path) -> None:
        shared_libraries = pack / shared_folder(self.target.architecture, self.target.os)
        for folder in (pack / "lib", shared_libraries):
            folder.mkdir(parents=True, exist_ok=True)
        kernels = self.link_agents(kernel_names, pack)
        runtime = self._compile(self._runtime_sources)
        shared = [*self._compile(self._shared_sources), *self._libc]
        static = [*runtime, *self._compile([RUNTIME / "base/loader_static.c"]), *kernels]

        def library(name: str, exported: str, *inputs: str | Path) -> Command:
            versions = f"-Wl,{self._exporting(name, exported)}"
            return self._shared_library(name, shared_libraries / name, versions, *inputs)

        commands: list[Command] = [
            self._kernel_library(shared_libraries / "libemll_kernels.so", *kernels),
            library("libemll.so", "emll_*", *shared),
            [zig(), "ar", "rcsD", pack / "lib/libemll.a", *static],
        ]
        if self.is_model:  # for a program that links another pack's libemll.a
            further = self._write("further.c", '#define EMLL_FURTHER_MODEL\n#include "table.c"\n')
            objects = [*self._compile([further]), *kernels[1:]]
            self._run(*commands, [zig(), "ld.lld", "-r", *objects, "-o", pack / "lib/model.o"])
            return
        compat = self._compile(sorted(RUNTIME.glob("compat/*.c")))
        self._run(
            *commands,
            # These hold the runtime too, so that a program written for EMLL names one library.
            # Its context's threads never end, so dlclose must not unmap their code.
            library("libemll_compat.so", "[a-z]*", *compat, *shared, "-Wl,-z,nodelete"),
            [zig(), "ar", "rcsD", pack / "lib/libemll_compat.a", *compat, *static],
        )

    def link_agents(self, kernel_names: Sequence[str], pack: Path) -> list[Path]:
        """All that the tuner needs of a pack. Returns the objects of the kernels and the table."""
        (pack / "bin").mkdir(parents=True, exist_ok=True)
        main, rpc, modelled, substitutes, *agent, table = self._agent_objects()
        kernels = [table, self._merge(kernel_names)]
        dynamic = [substitutes, *agent, *kernels]
        self._run(
            self._agent(pack / "bin/emll-agent", main, modelled, *agent, *kernels),
            self._rpc_agent(pack / "bin/emll-agent.so", rpc, *dynamic),
            *([self._gpu_agent(pack / GPU_AGENT, main, *dynamic)] if self._gpu else []),
        )
        return kernels

    def link_gpu_agent_alone(self, pack: Path) -> None:
        """For a table that names no kernel of the CPU."""
        (pack / "bin").mkdir(parents=True, exist_ok=True)
        main, _rpc, _modelled, *rest = self._agent_objects()
        self._run(self._gpu_agent(pack / GPU_AGENT, main, *rest))

    def _agent_objects(self) -> list[Path]:
        """Those that only some agents hold come first, and that of the table last."""
        dispatch = self._write("dispatch.c", dispatch_source(sorted(RUNTIME.glob("include/*.h"))))
        table = self._folder / "table.c"
        self._compiled.discard(table)
        names = ("main.c", "rpc.c", "modelled.c", "dynamic/substitutes.c")
        entries = [RUNTIME / "agent" / name for name in names]
        common = sorted(set(RUNTIME.glob("agent/*.c")) - set(entries))
        sources = [*entries, *common, dispatch, *self._runtime_sources]
        return self._compile([*sources, RUNTIME / "base/loader_static.c", table])

    @cached_property
    def _runtime_sources(self) -> list[Path]:
        unused = unused_views(self._trimmed_to) if self._trimmed_to is not None else []
        views = [s for s in RUNTIME.glob("views/*.c") if s.stem.partition("_")[0] not in unused]
        found = sorted([*(s for layer in LAYERS for s in RUNTIME.glob(f"{layer}/*.c")), *views])
        found += sorted(RUNTIME.glob("gpu/*.c")) if self._gpu else []
        sources = [source for source in found if not source.name.startswith("loader_")]
        if unused:
            sources.append(self._write("refusals.c", refusals_source(unused, RUNTIME / "include")))
        return sources

    @property
    def _shared_sources(self) -> list[Path]:
        """A program takes only what it calls from an archive, but all of a shared library."""
        sources = [*self._runtime_sources, RUNTIME / "base/loader_shared.c"]
        if self._trimmed_to is None or self.is_model:
            return sources
        refusals = self._write("no_model.c", refusals_source(["model"], RUNTIME / "include"))
        return [*(source for source in sources if source.parent.name != "model"), refusals]

    def _size_flags(self, source: Path) -> Sequence[str]:
        small = "-Oz" if self._uses_zig else "-Os"  # which is all that an older gcc knows
        if self._trimmed_to is None:
            return (small, *NO_UNWIND_TABLES) if any(map(source.match, COLD_SOURCES)) else ()
        flags = (*TRIMMED_FLAGS, *(self.target.small_zig_flags if self._uses_zig else ()))
        return flags if any(map(source.match, HOT_SOURCES)) else (*flags, small)

    def _compile(self, sources: Iterable[Path]) -> list[Path]:
        objects = {source: self._folder / _object_name(source) for source in sources}
        compile_: Command = [*self._cc, *self._c_flags, "-c"]
        new = objects.keys() - self._compiled
        self._run(*([*compile_, *self._size_flags(s), s, "-o", objects[s]] for s in new))
        self._compiled |= new
        return list(objects.values())

    def _merge(self, kernel_names: Sequence[str]) -> Path:
        """Into one object, less TVM's debug information, which is most of their size."""
        merged, objects = self._folder / "kernels.o", (f"{name}.o" for name in kernel_names)
        command = ["ld.lld", "-r", "--strip-debug", "--unique", *objects, "-o", merged.name]
        run_zig([command], self._folder)
        return merged

    @cached_property
    def _libc(self) -> list[str | Path]:
        if self.target.os == "linux":
            return ["-pthread", "-ldl"]
        if not self._uses_zig:
            return ["-ldl"]
        return self._bionic_stubs("stub", bionic.LIBRARIES)

    @cached_property
    def _program_libc(self) -> list[str | Path]:
        """With what starts a dynamically linked program."""
        if self.target.os == "linux" or not self._uses_zig:
            return self._libc
        libc = f"{bionic.LIBRARIES['libc.so']} {bionic.AGENT_FUNCTIONS}"
        stubs = self._bionic_stubs("agent_stub", bionic.LIBRARIES | {"libc.so": libc})
        loader = f"-Wl,--dynamic-linker,{bionic.INTERPRETERS[self.target.architecture]}"
        return [*self._compile([ANDROID_START]), "-dynamic", "-pie", loader, *stubs]

    def _bionic_stubs(self, prefix: str, libraries: Mapping[str, str]) -> list[str | Path]:
        stubs = {name: self._folder / f"{prefix}_{name}" for name in libraries}
        for name, stub in stubs.items():
            source = self._write(f"{stub.stem}.c", bionic.stub_source(libraries[name]))
            # On ARMv7, unwind tables would import a routine of the program's own.
            flags = ("-fno-builtin", "-w", "-nostdlib", "-rtlib=none", *NO_UNWIND_TABLES)
            self._run(self._shared_library(name, stub, source, *flags))
        return ["-nostdlib", *stubs.values()]

    def _shared_library(self, name: str, file: Path, *inputs: str | Path) -> Command:
        # Without -O2, zig would build its sanitizer's runtime first.
        flags = ["-shared", "-O2", "-s", "-Wl,-z,defs", f"-Wl,-soname,{name}", *LINK_FLAGS]
        return [*self._cc, *flags, *inputs, "-o", file]

    def _kernel_library(self, file: Path, *objects: Path) -> Command:
        """With no libc, a kernel that calls anything is an error. Equal kernels are folded.

        A model's kernels may call memcpy, and on ARMv7 the compiler's routines for 64 bits.
        """
        flags = ["-shared", "-s", "--icf=all", "-z", "defs", "-soname", file.name, *LINKER_OPTIONS]
        exports = self._exporting(file.name, "emll_kernel_table")
        if self.is_model:
            return self._shared_library(file.name, file, f"-Wl,{exports}", *objects, *self._libc)
        return [zig(), "ld.lld", *flags, exports, *objects, "-o", file]

    def _agent(self, file: Path, *objects: Path) -> Command:
        """It holds the very objects of libemll.a, and keeps their names."""
        flags = [*self._c_flags, *LINK_FLAGS, "-pthread"]
        if self.target.static_agent:
            flags.append("-static")
        script = self._write("no_debug.ld", NO_DEBUG_SCRIPT)
        return [*self._agent_cc, *flags, "-T", script, *objects, "-o", file]

    def _gpu_agent(self, file: Path, *objects: Path) -> Command:
        """A driver needs the device's own libc and loader, which a static program cannot use."""
        return [*self._cc, "-O2", "-s", *LINK_FLAGS, *objects, *self._program_libc, "-o", file]

    def _rpc_agent(self, file: Path, *objects: Path) -> Command:
        # Its threads may outlive the server's hold on it.
        flags = [f"-Wl,{self._exporting('rpc', '__tvm_ffi_emll_serve')}", "-Wl,-z,nodelete"]
        if self.target.os == "android":
            flags.append("-Wl,-z,undefs")  # the stubs have only what the runtime may call
        return self._shared_library(file.name, file, *flags, *objects, *self._libc)

    def _exporting(self, name: str, symbols: str) -> str:
        """The linker's option that hides all but these."""
        script = self._write(f"{name}.map", f"{{ global: {symbols}; local: *; }};\n")
        return f"--version-script={self._plain(script)}"

    def _write(self, name: str, text: str) -> Path:
        (self._folder / name).write_text(text)
        return self._folder / name

    def _run(self, *commands: Command) -> None:
        """The user's compiler runs where the user is, since its options may name relative paths."""
        plain = [[self._plain(word) for word in command] for command in commands]
        run_together(plain, self._folder if self._uses_zig else None, {"TMPDIR": self._alias})

    def _plain(self, word: str | Path) -> str:
        is_ours = isinstance(word, Path) and word.is_relative_to(self._folder)
        return f"{self._alias}/{Path(word).relative_to(self._folder)}" if is_ours else str(word)

    @cached_property
    def _alias(self) -> str:
        """Another name for the folder. Linkers take % and the comma for their own syntax."""
        if self._uses_zig:
            return "."
        descriptor = os.open(self._folder, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        alias = f"/proc/{os.getpid()}/fd/{descriptor}"
        return alias if os.path.isdir(alias) else str(self._folder)


def _object_name(source: Path) -> str:
    """An archive records it, so it must not depend on where the build runs."""
    group = source.parent.name if source.is_relative_to(RUNTIME) else "generated"
    return f"{group}_{source.stem}.o"
