"""NEON behind the definitions: a tile's K loop as inline assembly, and single instructions."""

from tvm import tirx
from tvm.ir import Expr
from tvm.script.ir_builder import tirx as T

from emll_tvm.compute.arithmetic import Arithmetic, wide
from emll_tvm.intrinsics.k_loop import STAGING, KLoop
from emll_tvm.intrinsics.paths import Path, size_of
from emll_tvm.intrinsics.tuning import Tuning

_VECTOR = {"float32": "<4 x float>", "float16": "<8 x half>", "int32": "<4 x i32>"}


class NeonArithmetic(Arithmetic):
    """Vectorize these to exactly one register: LLVM cannot select them at any other width."""

    def doubling_high_multiply(self, x: Expr, multiplier: Expr) -> Expr:
        return _instruction("int32", "sqdmulh", x, multiplier)

    def rounding_high_multiply(self, x: Expr, multiplier: Expr) -> Expr:
        return _instruction("int32", "sqrdmulh", x, multiplier)

    def rounding_shift(self, x: Expr, exponent: Expr) -> Expr:
        return _instruction("int32", "srshl", x, exponent)

    def round_to_even(self, x: Expr) -> Expr:
        return _instruction("int32", "fcvtns", x)

    def clamp_float(self, x: Expr, low: Expr, high: Expr) -> Expr:
        dtype = str(x.ty.dtype)
        return _instruction(dtype, "fmin", _instruction(dtype, "fmax", x, low), high)


def _instruction(dtype: str, name: str, *operands: Expr) -> Expr:
    return tirx.call_llvm_pure_intrin(dtype, f"llvm.aarch64.neon.{name}", *operands)


def multiply_tile(
    path: Path,
    tuning: Tuning,
    rows: int,
    steps: Expr,
    a: tirx.Buffer,
    b: tirx.Buffer,
    sums: tirx.Buffer,
) -> None:
    a_stride = a.ty.strides[0] * wide(size_of(path.a_type))
    with T.attr(0, "pragma_import_llvm", _llvm_function(KLoop(path, tuning, rows))):
        pointers = a.access_ptr("r"), b.access_ptr("r"), sums.access_ptr("rw")
        T.evaluate(tirx.call_extern("void", "k_loop", *pointers, steps, a_stride))


def _llvm_function(loop: KLoop) -> str:
    """Wraps the assembly. Once this is inlined the sums stay in registers, before and after."""
    vector, count = _VECTOR[loop.path.product.sums], len(loop.sum_registers)
    stored = loop.rows * count // (len(loop.row_pointers) * loop.path.row_group)
    text = "\\0A".join(loop.assembly())
    changed = {"a0": "ptr", "b": "ptr", "steps": "i64"}
    scratch = [name for name in (*loop.row_pointers[1:], *STAGING) if f"{{{name}}}" in text]
    outputs = [*changed, *scratch]
    numbers = {name: f"${count + n}" for n, name in enumerate(outputs)}
    numbers["a_stride"] = f"${count + len(outputs)}"

    constraints = [f"=&{{v{n}}}" for n in loop.sum_registers] + ["=&r"] * len(outputs) + ["r"]
    constraints += [str(n) for n in range(count + len(changed))]
    constraints += [f"~{{v{n}}}" for n in loop.operand_registers] + ["~{cc}", "~{memory}"]
    result = "{" + ", ".join([vector] * count + [*changed.values()] + ["i64"] * len(scratch)) + "}"
    arguments = ["i64 %a_stride", *(f"{vector} %in{n}" for n in range(count))]
    arguments += [f"{kind} %{name}" for name, kind in changed.items()]

    before, after = [], []
    for n in range(stored):
        before.append(f"%at{n} = getelementptr {vector}, ptr %sums, i64 {n}")
        before.append(f"%old{n} = load {vector}, ptr %at{n}, align 2")
    for n in range(count):
        after.append(f"%out{n} = extractvalue {result} %all, {n}")
    into_registers, out_of_registers = _exchange(loop, vector, stored)
    return "\n".join(
        [
            "define void @k_loop(ptr %a0, ptr %b, ptr %sums, i64 %steps, i64 %a_stride)"
            " alwaysinline {",
            *before,
            *into_registers,
            f'%all = call {result} asm sideeffect "{text.format(**numbers)}",'
            f' "{",".join(constraints)}"({", ".join(arguments)})',
            *after,
            *out_of_registers,
            *(f"store {vector} %new{n}, ptr %at{n}, align 2" for n in range(stored)),
            "ret void",
            "}",
        ]
    )


def _exchange(loop: KLoop, vector: str, stored: int) -> tuple[list[str], list[str]]:
    """Defines %in from the row-major %old, and %new from %out.

    The two orders agree, except that a register of smmla holds two columns of two rows.
    """
    count = len(loop.sum_registers)
    if loop.path.row_group == 1:
        return (
            [f"%in{n} = bitcast {vector} %old{n} to {vector}" for n in range(count)],
            [f"%new{n} = bitcast {vector} %out{n} to {vector}" for n in range(count)],
        )

    def halves(name: str, first: str, second: str, upper: int) -> str:
        mask = ", ".join(f"i32 {lane + 2 * upper}" for lane in (0, 1, 4, 5))
        return f"{name} = shufflevector {vector} {first}, {vector} {second}, <4 x i32> <{mask}>"

    into, out_of, in_row = [], [], stored // loop.rows
    for n in range(count):
        group, pair = divmod(n, 2 * in_row)
        top = 2 * group * in_row + pair // 2
        bottom = top + in_row if top + in_row < stored else top
        into.append(halves(f"%in{n}", f"%old{top}", f"%old{bottom}", pair % 2))
    for n in range(stored):
        row, column = divmod(n, in_row)
        left = row // 2 * 2 * in_row + 2 * column
        out_of.append(halves(f"%new{n}", f"%out{left}", f"%out{left + 1}", row % 2))
    return into, out_of
