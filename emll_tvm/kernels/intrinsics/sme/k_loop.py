"""A tile's start and its K loop, as outer products into ZA.

An outer product takes a **word** from each of 16 rows and 16 columns: one float32, two float16 or
four bytes. The weights keep the layout of NEON's kernels, so that a product can run on either. For
the narrower types, one instruction turns two vectors of that layout into two of words.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from tvm import te, tirx
from tvm.ir import Expr

from emll_tvm.kernels.compute.arithmetic import Extent, wide
from emll_tvm.kernels.intrinsics.sme.streaming import emit_assembly
from emll_tvm.spec.limits import MATRIX_VECTOR
from emll_tvm.spec.paths import KernelPath
from emll_tvm.spec.types import size_of

LANES = MATRIX_VECTOR // 4
_WORDS = 4  # that one load takes from a group of rows or from a panel
_BYTES = _WORDS * MATRIX_VECTOR
_FIRST_REGISTERS = (16, 20, 24, 28, 0)  # of each load. z8 to z15 would have to be saved


class TileForm(NamedTuple):
    """Neighbouring rows take turns among the groups."""

    groups: int
    panels: int

    @property
    def rows(self) -> int:
        return self.groups * LANES

    @property
    def columns(self) -> int:
        return self.panels * LANES


SQUARE, LOW = TileForm(2, 2), TileForm(1, 4)


class LiveTile(NamedTuple):
    """Nothing is read for the rows and panels beyond those that exist. Their sums are arbitrary."""

    form: TileForm
    rows: Extent
    panels: Extent

    def each_panel(self, name: str, buffer: tirx.Buffer, axis: int) -> dict[str, Expr]:
        stride, last = buffer.ty.strides[axis], wide(self.panels) - wide(1)
        offsets = (te.min(wide(n), last) * stride for n in range(self.form.panels))
        return {f"{name}{n}": _pointer(buffer, offset) for n, offset in enumerate(offsets)}


def start_from_zero(_: tirx.Buffer) -> None:
    emit_assembly(["zero {za}"])


def start_from(tile: LiveTile, _: tirx.Buffer, start: tirx.Buffer) -> None:
    """If all rows start alike, one instruction fills each of the unit's tiles."""
    panels, is_float = tile.form.panels, "float" in str(start.ty.dtype)
    loads = [f"ld1w {{z{n}.s}}, p0/z, [{{start{n}}}, x9, lsl #2]" for n in range(panels)]
    name, ones = ("fmopa", "z4.s, ") if is_float else ("addha", "")
    fills = [f"{name} za{n}.s, p0/m, p0/m, {ones}z{n % panels}.s" for n in range(4)]
    lines = ["ptrue p0.b", "mov x9, #0", "cbnz {stride}, 1f", *loads, "zero {za}"]
    lines += ["fmov z4.s, #1.0"] * is_float + fills
    lines += ["b 3f", "1: mov x12, #0", "2:", *loads]
    lines += [f"mova za0h.b[w12, 0:{panels - 1}], {{z0.b-z{panels - 1}.b}}"]
    lines += ["add x9, x9, {stride}", f"add x12, x12, #{panels}", "cmp x12, {end}", "b.lt 2b", "3:"]
    sizes = {"stride": wide(start.ty.strides[0]), "end": wide(tile.rows) * wide(panels)}
    emit_assembly(lines, **tile.each_panel("start", start, 1), **sizes)


def multiply_tile(
    path: KernelPath,
    unroll: int,
    tile: LiveTile,
    group_bytes: Extent,
    _: tirx.Buffer,
    a: tirx.Buffer,
    b: tirx.Buffer,
) -> None:
    """One offset serves all the operands. `group_bytes` is where it ends."""
    loop, pass_bytes = _Loop(path, tile.form), unroll * _BYTES
    lines = ["ptrue p0.b", "ptrue pn8.b", "mov x9, #0"]
    lines += [f"subs x10, {{bytes}}, #{pass_bytes}", "b.lt 2f", "1:"]
    for _pass in range(unroll):
        lines += [*loop.loads("pn8"), f"add x9, x9, #{_BYTES}"]
        lines += [line for word in range(_WORDS) for line in loop.multiplies(word)]
    lines += ["cmp x9, x10", "b.le 1b"]
    lines += ["2: subs x10, {bytes}, x9", "b.le 3f", *loop.last_predicate("pn9")]
    lines += loop.loads("pn9")
    for word in range(_WORDS):
        lines += [f"cmp x10, #{loop.bytes_before(word)}", "b.le 3f"] if word else []
        lines += loop.multiplies(word)
    lines += [f"add x9, x9, #{_BYTES}", "b 2b", "3:"]
    groups = {f"a{n}": _pointer(a, a.ty.strides[0] * wide(n)) for n in range(tile.form.groups)}
    emit_assembly(lines, **groups, **tile.each_panel("b", b, 0), bytes=wide(group_bytes))


class _Loop:
    def __init__(self, path: KernelPath, form: TileForm) -> None:
        self._instruction, self._size = path.instruction, size_of(path.a_type)
        self._widens = size_of(path.product.weights) < self._size  # from float16
        self._a = _FIRST_REGISTERS[: form.groups]
        self._b = _FIRST_REGISTERS[form.groups :][: form.panels]

    def bytes_before(self, word: int) -> int:
        """A word is needed if a panel has more bytes than these left. Of four float16, the first
        word takes the first and the third."""
        half = MATRIX_VECTOR // 2 if self._size == 2 else MATRIX_VECTOR
        return word // 2 * 2 * MATRIX_VECTOR + word % 2 * half

    def last_predicate(self, name: str) -> list[str]:
        """The copy of a is padded, so only b needs one at the end of K."""
        if self._widens:
            return ["lsr x11, x10, #1", f"whilelt {name}.b, xzr, x11, vlx2"]
        return [f"whilelt {name}.b, xzr, x10, vlx4"]

    def loads(self, b_predicate: str) -> Iterator[str]:
        for n, z in enumerate(self._a):
            yield f"ld1b {{z{z}.b-z{z + 3}.b}}, pn8/z, [{{a{n}}}, x9]"
        yield from ["lsr x11, x9, #1"] * self._widens
        for n, z in enumerate(self._b):
            last, offset = (z + 1, "x11") if self._widens else (z + 3, "x9")
            yield f"ld1b {{z{z}.b-z{last}.b}}, {b_predicate}/z, [{{b{n}}}, {offset}]"
            yield from [f"uunpk {{z{z}.s-z{z + 3}.s}}, {{z{z}.h-z{z + 1}.h}}"] * self._widens

    def multiplies(self, word: int) -> Iterator[str]:
        for z in self._b if self._widens else ():
            yield f"fcvt z{z + word}.s, p0/m, z{z + word}.h"
        if self._size < 4 and word % 2 == 0:
            name, unit = ("zip", "h") if self._size == 2 else ("uzp", "s")
            for low, high in ((f"z{z + word}.{unit}", f"z{z + word + 1}.{unit}") for z in self._b):
                yield f"{name} {{{low}-{high}}}, {low}, {high}"
        kind = {1: "b", 2: "h", 4: "s"}[self._size]
        for tile, (a, b) in enumerate(product(self._a, self._b)):
            operands = f"z{a + word}.{kind}, z{b + word}.{kind}"
            yield f"{self._instruction} za{tile}.s, p0/m, p0/m, {operands}"


def _pointer(buffer: tirx.Buffer, offset: Expr) -> Expr:
    return buffer.access_ptr("r", offset=offset)
