"""Moves between ZA and memory. Rows that go in and columns that come out are a transposition."""

from enum import Enum, auto

from tvm import tirx
from tvm.ir import Expr

from emll_tvm.kernels.compute.arithmetic import Extent, wide
from emll_tvm.kernels.intrinsics.sme.k_loop import LANES, TileForm
from emll_tvm.kernels.intrinsics.sme.streaming import emit
from emll_tvm.kernels.intrinsics.sme.vectors import COUNTER, ELEMENTS, Lines
from emll_tvm.spec.limits import MATRIX_VECTOR
from emll_tvm.spec.types import size_of

_AT_ONCE = 4  # the most vectors that an instruction moves


def write_row(form: TileForm, byte_count: Extent, za: tirx.Buffer, row: tirx.Buffer) -> None:
    """What lies beyond `byte_count` is not read, and counts as zeros."""
    lines, count = Lines(), form.panels
    limit = f"i64 0, i64 %bytes, i32 {count}"
    live = lines.value(COUNTER, f"call {COUNTER} @llvm.aarch64.sve.whilelt.c8({limit})")
    vectors = lines.call(f"sve.ld1.pn.x{count}", [live, "ptr %row"], "i8", count)
    lines.call(f"sme.write.hor.vg{count}", ["i32 0", _slice(lines), *vectors], "i8", 0)
    emit(lines, row=row.access_ptr("r"), bytes=wide(byte_count), slice=_slice_of(za))


def read_row(lanes: int, row: tirx.Buffer, za: tirx.Buffer) -> None:
    """Of up to 32 sums."""
    lines, element = Lines(), ELEMENTS[str(row.ty.dtype)]
    vectors = lines.call("sme.read.hor.vg2", ["i32 0", _slice(lines)], "i8", 2)
    value = lines.vector([lines.as_type(each, element) for each in vectors], lanes, element)
    emit(
        [*lines, f"store {value}, ptr %row, align 4"], row=row.access_ptr("w"), slice=_slice_of(za)
    )


class Pairing(Enum):
    """What becomes of each two words of a row as they are transposed."""

    APART = auto()
    TOGETHER = auto()  # as in the panels of `smmla`
    CROSSED = auto()  # each takes one float16 from either


def read_columns(form: TileForm, pairing: Pairing, target: tirx.Buffer, _: tirx.Buffer) -> None:
    """Each group's columns of words, one after the other."""
    lines = Lines()
    live = lines.value(COUNTER, f"call {COUNTER} @llvm.aarch64.sve.ptrue.c32()")
    for tile in range(4):
        group, part = divmod(tile, form.panels)
        for first in range(0, LANES, _AT_ONCE):
            words = lines.call("sme.read.ver.vg4", [f"i32 {tile}", f"i32 {first}"], "i32", _AT_ONCE)
            words = [*_paired(lines, pairing, words[:2]), *_paired(lines, pairing, words[2:])]
            step = f"<vscale x 4 x i32>, ptr %group{group}, i64 {part * LANES + first}"
            at = lines.value("ptr", f"getelementptr {step}")
            lines.call("sve.st1.pn.x4", [*words, live, at], "i32", 0)
    offsets = (target.ty.strides[0] * wide(n) for n in range(form.groups))
    emit(lines, **{f"group{n}": target.access_ptr("w", offset=x) for n, x in enumerate(offsets)})


def _paired(lines: Lines, pairing: Pairing, words: list[str]) -> list[str]:
    if pairing == Pairing.CROSSED:
        halves = [lines.as_type(each, "i16") for each in words]
        crossed = (lines.call(f"sve.trn{n}", halves, "i16", 1)[0] for n in (1, 2))
        return [lines.as_type(each, "i32") for each in crossed]
    return lines.call("sve.zip.x2", words, "i32", 2) if pairing == Pairing.TOGETHER else words


def _slice(lines: Lines) -> str:
    return lines.value("i32", "trunc i64 %slice to i32")


def _slice_of(za: tirx.Buffer) -> Expr:
    """The number of the buffer's first vector."""
    return za.ty.elem_offset // wide(MATRIX_VECTOR // size_of(str(za.ty.dtype)))
