"""Checks that the C compiler which a user named suits the pack."""

import os
import re
import shlex

from emll_tvm.compiler.targets import Target
from emll_tvm.errors import BuildError
from emll_tvm.processes import run_together

ARCHITECTURE_MACROS = {"arm64": "__aarch64__", "armv7": "__arm__", "x86-64": "__x86_64__"}


def checked_compiler(cc: str, target: Target) -> list[str]:
    """Splits `cc` into words, having asked the compiler what it makes code for."""
    try:
        program, *options = shlex.split(cc)
    except ValueError:
        raise BuildError(f"cc is {cc!r}; write a compiler and its options as in a shell") from None
    command = [os.path.expanduser(program), *options]
    [macros] = run_together([[*command, "-dM", "-E", "-x", "c", os.devnull]], None)
    found = _target_of(set(re.findall(r"#define (\w+)", macros)))
    wanted = _describe(target.architecture, target.os, target.float_abi)
    if found != wanted:
        raise BuildError(
            f"{cc} compiles for {found}, and this pack is for {wanted}: name a compiler for that, "
            "or leave --cc out"
        )
    return command


def _target_of(macros: set[str]) -> str:
    system = "android" if "__ANDROID__" in macros else "linux"
    for architecture, macro in ARCHITECTURE_MACROS.items():
        if {macro, "__linux__"} <= macros:
            return _describe(architecture, system, "hard" if "__ARM_PCS_VFP" in macros else "soft")
    return "another system"


def _describe(architecture: str, system: str, float_abi: str) -> str:
    return f"{architecture} {system}" + (f" ({float_abi}-float)" if architecture == "armv7" else "")
