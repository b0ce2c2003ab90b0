"""Makes a kernel run in streaming mode, where it has the matrix unit and no NEON.

LLVM compiles the whole kernel for that mode. An entry in assembly switches the mode on and off,
because LLVM's own would call libraries that a kernel cannot link with.
"""

import re
import tempfile
from collections.abc import Mapping, Sequence
from zlib import crc32

import tvm
from tvm import tirx
from tvm.ir import Expr, StringImm
from tvm.script.ir_builder import tirx as T

from emll_tvm.spec.limits import MATRIX_VECTOR

_SYSTEM_CALL = "mov x8, #167; svc #0"  # prctl, whose options 63 and 64 set and get the length
_ENTRY = f"""
    stp x29, x30, [sp, #-112]!; mov x29, sp
    stp d8, d9, [sp, #16]; stp d10, d11, [sp, #32]  // changing the mode clears them
    stp d12, d13, [sp, #48]; stp d14, d15, [sp, #64]
    mrs x9, fpsr; stp x9, xzr, [sp, #80]  // and it sets every flag of floats
    mrs x9, tpidr2_el0; cbnz x9, 4f
1:  rdsvl x9, #1; cmp x9, #{MATRIX_VECTOR}; b.ne 7f
2:  smstart; bl {{body}}; smstop
    ldp x9, x1, [sp, #80]; msr fpsr, x9; cbnz x1, 8f
3:  ldp d8, d9, [sp, #16]; ldp d10, d11, [sp, #32]
    ldp d12, d13, [sp, #48]; ldp d14, d15, [sp, #64]
    ldp x29, x30, [sp], #112; ret

    // A caller has left ZA dormant. Arm's calling convention has us save it into the caller's
    // buffer, and clear the register to say so.
4:  ldr x10, [x9]; ldrh w11, [x9, #8]; mov w12, #0; cbz x10, 6f
5:  cmp w12, w11; b.hs 6f
    str za[w12, 0], [x10]; addsvl x10, x10, #1; add w12, w12, #1; b 5b
6:  msr tpidr2_el0, xzr; smstop za; b 1b

    // This thread has changed the length of its vectors since the runtime looked. We borrow ours.
7:  stp x0, x1, [sp, #96]; mov x0, #64; {_SYSTEM_CALL}; str x0, [sp, #88]
    mov x0, #63; mov x1, #{MATRIX_VECTOR}; {_SYSTEM_CALL}; ldp x0, x1, [sp, #96]
    rdsvl x9, #1; cmp x9, #{MATRIX_VECTOR}; b.eq 2b; brk #1
8:  mov x0, #63; {_SYSTEM_CALL}; b 3b
"""


def for_streaming_mode(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """It leaves its name to the entry."""
    body = tirx.AttrStmt(0, "pragma_aarch64_pstate_sm", StringImm("enabled"), function.body)
    name = f"{function.attrs['global_symbol']}_streaming"
    return function.with_body(body).with_attr("global_symbol", name)


def with_entry(module: tvm.runtime.Module, name: str) -> tvm.runtime.Module:
    """Also tells LLVM how long the vectors are, which TVM has no option for. LLVM then puts 16
    floats into one register."""
    scale, source = MATRIX_VECTOR // 16, module.inspect_source("ll")
    source = re.sub(r"vscale_range\(.*?\)", f"vscale_range({scale},{scale})", source)
    # Hidden, or the call could go through the dynamic linker, which uses NEON.
    source = re.sub(rf"define [\w ]*void (@{name}_streaming)", r"define hidden void \1", source)
    lines = re.sub("//.*", "", _ENTRY.format(body=f"{name}_streaming")).replace("\n", ";")
    source += f'define void @{name}() naked nounwind "target-features"="+sme" {{\n'
    source += f'call void asm "{lines}", ""()\nunreachable\n}}\n'
    with tempfile.NamedTemporaryFile("w", suffix=".ll") as file:  # TVM reads it from nowhere else
        print(source, file=file, flush=True)
        return tvm.runtime.load_module(file.name)


def imported(source: str, body: tirx.Stmt) -> tirx.Stmt:
    return tirx.AttrStmt(0, "pragma_import_llvm", StringImm(source), body)


def inlined(result: str, parameters: Sequence[str], lines: Sequence[str]) -> tuple[str, str]:
    """The name and the source of a function in LLVM's language. It declares what it calls."""
    text = "\n".join(lines)
    name = f"sme_{crc32(f'{result}{parameters}{text}'.encode()):x}"
    heading = f"define linkonce_odr {result} @{name}({', '.join(parameters)})"
    return name, f'{heading} alwaysinline "aarch64_pstate_sm_enabled" {{\n{text}\n}}'


def emit(lines: Sequence[str], **arguments: Expr) -> None:
    """Puts lines of LLVM's language into an intrinsic. They have each argument as %name."""
    name, source = inlined("void", _typed(arguments), [*lines, "ret void"])
    with T.attr(0, "pragma_import_llvm", source):
        T.evaluate(tirx.call_extern("void", name, *arguments.values()))


def emit_assembly(lines: Sequence[str], **arguments: Expr) -> None:
    """The lines have each argument as {name}, and may not change it. They may change x9 to x12, the
    predicates that they name, and the vector registers."""
    text = "\\0A".join(lines)
    vectors = {int(n) for n in re.findall(r"\bz(\d+)", text)}
    for first, last in re.findall(r"z(\d+)\.\w-z(\d+)", text):
        vectors |= {*range(int(first), int(last))}
    changed = [*(f"z{n}" for n in sorted(vectors)), "x9", "x10", "x11", "x12", "cc", "memory"]
    changed += (f"p{n}" for n in sorted({*re.findall(r"\bpn?(\d+)", text)}))
    for number, name in enumerate(arguments):
        text = text.replace(f"{{{name}}}", f"${number}")
    constraints = ",".join(["r"] * len(arguments) + [f"~{{{name}}}" for name in changed])
    operands = ", ".join(_typed(arguments))
    emit([f'call void asm sideeffect "{text}", "{constraints}"({operands})'], **arguments)


def _typed(arguments: Mapping[str, Expr]) -> list[str]:
    return [f"{'i64' if str(x.ty) == 'int64' else 'ptr'} %{name}" for name, x in arguments.items()]
