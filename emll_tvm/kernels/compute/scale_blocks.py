"""Products whose K is cut into blocks. Each block is summed in integers, and then scaled.

A panel has eight columns. An 8-bit weight v is stored as v - 128. With 4 bits, the weights of the
columns c and c + 4 share a byte, which holds low + 16 * high - 128. A dot product with the whole
bytes and one with their low halves then give both sums, so unpacking takes a single instruction.

A block's zero points take a byte for each column. Each is stored as the weights are in the dot
product that it corrects: with 4 bits, the first four are plain, and the others are whole bytes.

Before each block of a group of rows of a comes a header of eight words:

  START     four of MAGIC - start_factor * the row's sum, shared evenly among the group's rows
  SUM       each row's negated sum
  SCALE     each row's scale, as a float
"""

from tvm import te, tirx
from tvm.ir import Expr

from emll_tvm.kernels.compute.arithmetic import real, signed, type_of, wide
from emll_tvm.kernels.compute.gemm import Index, Term
from emll_tvm.spec.limits import SCALE_BLOCK_COLUMNS
from emll_tvm.spec.products import ScaleBlocks

# The bits of the float 1.5 * 2^23. An integer sum that starts from them is that float plus the sum,
# so one subtraction both converts it and removes the start.
MAGIC = 0x4B400000
START, SUM, SCALE, HEADER_WORDS = 0, 4, 6, 8
HALF_PANEL = SCALE_BLOCK_COLUMNS // 2
STORED_SCALES = {"float32": "float32", "float16": "uint16"}  # not every ARMv7 core has float16


def term(blocks: ScaleBlocks) -> Term:
    """Takes a, b, and then those of the zero point, the scale and a's scale that the form has."""

    def multiplied(index: Index, a: Expr, b: Expr, *factors: Expr) -> Expr:
        given, is_low = iter(factors), index["column"] < wide(HALF_PANEL)
        weight, zero_point = b.astype("int32") + 128, tirx.const(blocks.middle, "int32")
        if blocks.zero_points:
            zero_point = next(given).astype("int32") + 128
        if blocks.bits == 4:
            weight = tirx.Select(is_low, weight & 15, weight >> 4)
        if blocks.bits == 4 and blocks.zero_points:
            zero_point = tirx.Select(is_low, zero_point & 15, zero_point >> 4)
        product = (a.astype("int32") * (weight - zero_point)).astype("float32")
        if blocks.scales:
            product *= from_half(next(given)) if blocks.scales == "float16" else next(given)
        if blocks.input_scales:
            product *= tirx.reinterpret("float32", next(given))
        return product

    return multiplied


def stored(bits: int, low: Expr, high: Expr) -> Expr:
    """The byte for the int32 values of the columns c and c + 4. With 8 bits, only `low` counts."""
    return (low + (16 * high if bits == 4 else 0) - 128).astype("int8")


def from_half(bits: Expr) -> Expr:
    """A finite float16, given as its bits. It may be a vector."""
    words, floats = (type_of(bits).replace("uint16", name) for name in ("uint32", "float32"))
    mask, smallest_normal, places, rebias, sign = (
        tirx.const(n, "uint32").astype(words) for n in (0x7FFF, 0x400, 13, 112 << 23, 0x8000)
    )
    magnitude = bits.astype(words) & mask
    normal = tirx.reinterpret(floats, (magnitude << places) + rebias)
    subnormal = magnitude.astype(floats) * real(2.0**-24).astype(floats)
    value = tirx.Select(magnitude < smallest_normal, subnormal, normal)
    return tirx.Select(bits.astype(words) < sign, value, value * real(-1).astype(floats))


def to_half(x: Expr) -> Expr:
    """The bits of the nearest float16, for an x that has a finite one."""
    magnitude = signed(x) & 0x7FFFFFFF
    normal = (magnitude - (112 << 23) + 0xFFF + ((magnitude >> 13) & 1)) >> 13
    subnormal = signed(te.abs(x) + real(0.5)) - (126 << 23)  # the addition rounds to its last place
    sign = (signed(x) >> 16) & 0x8000
    return (tirx.Select(magnitude < 113 << 23, subnormal, normal) | sign).astype("uint16")
