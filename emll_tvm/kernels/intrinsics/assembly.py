"""Puts a generated K loop into a kernel, as inline assembly in an LLVM function.

Once that function is inlined, the tile's sums stay in registers before the loop and after it.
"""

import re
from collections.abc import Sequence
from zlib import crc32

from tvm import tirx
from tvm.script.ir_builder import tirx as T

from emll_tvm.kernels.compute.arithmetic import wide
from emll_tvm.kernels.intrinsics.neon.k_loop import KLoop
from emll_tvm.kernels.intrinsics.tile import TileLoop
from emll_tvm.spec.paths import IN_PLACE
from emll_tvm.spec.types import size_of

_ELEMENT = {"float32": "float", "float16": "half", "int32": "i32"}
_UNCHANGED = ("a_stride", "b_stride", "ahead")


def multiply_tile(
    generator: type[KLoop],
    tile: TileLoop,
    sums: tirx.Buffer,
    a: tirx.Buffer,
    b: tirx.Buffer,
    *streams: tirx.Buffer,
) -> None:
    _emit(_generated(generator, tile, pointed=False), tile, sums, a, b, *streams)


def multiply_pointed_tile(
    generator: type[KLoop], tile: TileLoop, sums: tirx.Buffer, *operands: tirx.Buffer
) -> None:
    """The operands are each row of a, and then b."""
    first, *others, b = operands
    _emit(_generated(generator, tile, pointed=True), tile, sums, first, b, *others)


def _generated(generator: type[KLoop], tile: TileLoop, *, pointed: bool) -> KLoop:
    known = tile.steps if isinstance(tile.steps, int) else None
    return generator(tile.path, tile.settings, tile.rows, pointed, known, tile.starts_alike)


def _emit(
    loop: KLoop,
    tile: TileLoop,
    sums: tirx.Buffer,
    a: tirx.Buffer,
    b: tirx.Buffer,
    *streams: tirx.Buffer,
) -> None:
    body = _direct_body(loop) if tile.path.reader.adds_lanes else _panel_body(loop)
    types = _typed(loop, _changed(loop) + _UNCHANGED)
    parameters = ", ".join(f"{kind} %{name}" for name, kind in types.items())
    name = f"k_loop_{crc32(''.join(body).encode()):x}"  # a kernel may hold several
    heading = f"define linkonce_odr void @{name}({parameters}, ptr %sums) alwaysinline {{"
    axes = (a, 0), (b, int(tile.path.reader == IN_PLACE))  # whose next row is along `depth`
    strides = [x.ty.strides[axis] * wide(size_of(str(x.ty.dtype))) for x, axis in axes]
    steps, *strides = (x.astype(f"int{loop.word[1:]}") for x in (wide(tile.steps), *strides))
    with T.attr(0, "pragma_import_llvm", "\n".join([heading, *body, "ret void", "}"])):
        # Any further operand lies within a, where the loop finds it.
        a0, b0, *others = (x.access_ptr("r") for x in (a, b, *streams[: len(_streams(loop))]))
        arguments = (a0, b0, steps, *others, *strides, tile.ahead, sums.access_ptr("rw"))
        T.evaluate(tirx.call_extern("void", name, *arguments))


def _panel_body(loop: KLoop) -> list[str]:
    sum_type = loop.path.product.sums
    vector = f"<{16 // size_of(sum_type)} x {_ELEMENT[sum_type]}>"
    stored = loop.rows * loop.sums_in_group // loop.path.row_group
    into_registers, out_of_registers = _exchange(loop, vector, stored)
    call = _call(loop, vector, loop.sum_registers, loop.given_sums)
    return _updating(vector, stored, [*into_registers, *call, *out_of_registers])


def _direct_body(loop: KLoop) -> list[str]:
    sum_type = loop.path.product.sums
    vector = f"<{loop.path.columns} x {_ELEMENT[sum_type]}>"
    add = "add" if sum_type == "int32" else "fadd nsz"  # so that adding to 0 folds away
    call = _call(loop, vector, loop.sum_registers[:: loop.sums_in_group], given=0)
    adds = [f"%new{n} = {add} {vector} %old{n}, %out{n}" for n in range(loop.rows)]
    return _updating(vector, loop.rows, [*call, *adds])


def _changed(loop: KLoop) -> tuple[str, ...]:
    return ("a0", "b0", "steps", *_streams(loop))


def _streams(loop: KLoop) -> tuple[str, ...]:
    return (*loop.row_pointers[1:],) if loop.pointed else loop.streams


def _typed(loop: KLoop, names: Sequence[str]) -> dict[str, str]:
    pointers = ("a0", "b0", "ahead", *_streams(loop))
    return {name: "ptr" if name in pointers else loop.word for name in names}


def _updating(vector: str, count: int, lines: list[str]) -> list[str]:
    """Loads the tile as %old0, %old1... before `lines`, and stores %new0, %new1... after them."""
    return [
        *(f"%at{n} = getelementptr {vector}, ptr %sums, i64 {n}" for n in range(count)),
        *(f"%old{n} = load {vector}, ptr %at{n}, align 2" for n in range(count)),
        *lines,
        *(f"store {vector} %new{n}, ptr %at{n}, align 2" for n in range(count)),
    ]


def _call(loop: KLoop, vector: str, results: Sequence[int], given: int) -> list[str]:
    """Defines %out0... as the registers `results`. The first `given` of them start as %in0..."""
    text = "\\0A".join(loop.assembly())
    used = dict.fromkeys(re.findall(r"{(\w+)}", text))
    written = _typed(loop, [*_changed(loop), *(name for name in used if name not in _UNCHANGED)])
    read = _typed(loop, [name for name in _UNCHANGED if name in used])
    numbers = {name: f"${n}" for n, name in enumerate([*written, *read], start=len(results))}

    constraints = [f"=&{{{loop.bank}{n}}}" for n in results] + ["=&r"] * len(written)
    tied = [*range(given), *range(len(results), len(results) + len(_changed(loop)))]
    constraints += ["r"] * len(read) + [str(n) for n in tied]
    clobbered = [n for n in (*loop.operand_registers, *loop.sum_registers) if n not in results]
    constraints += [*(f"~{{{loop.bank}{n}}}" for n in clobbered), "~{cc}", "~{memory}"]
    arguments = [f"{kind} %{name}" for name, kind in read.items()]
    arguments += [f"{vector} %in{n}" for n in range(given)]
    arguments += [f"{kind} %{name}" for name, kind in _typed(loop, _changed(loop)).items()]
    returned = "{" + ", ".join([vector] * len(results) + [*written.values()]) + "}"
    return [
        f'%all = call {returned} asm sideeffect "{text.format(**numbers)}",'
        f' "{",".join(constraints)}"({", ".join(arguments)})',
        *(f"%out{n} = extractvalue {returned} %all, {n}" for n in range(len(results))),
    ]


def _exchange(loop: KLoop, vector: str, stored: int) -> tuple[list[str], list[str]]:
    """Defines %in from the row-major %old, and %new from %out.

    The two orders agree, unless the loop pairs its rows.
    """
    count = len(loop.sum_registers)

    def scaled(name: str, source: str, factor: float) -> str:
        if factor == 1:
            return f"{name} = bitcast {vector} {source} to {vector}"
        return f"{name} = fmul {vector} {source}, splat (float {factor:e})"

    if not loop.pairs_rows:
        return (
            [scaled(f"%in{n}", f"%old{n}", loop.magnification(n)) for n in range(count)],
            [scaled(f"%new{n}", f"%out{n}", 1 / loop.magnification(n)) for n in range(count)],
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
