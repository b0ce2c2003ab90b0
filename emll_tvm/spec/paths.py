"""The ways to compute each product. A path is an instruction, and fixes the packed layouts."""

import re
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from emll_tvm.spec.cores import MATRIX_FEATURE
from emll_tvm.spec.limits import SCALE_BLOCK_COLUMNS, SCALE_BLOCK_HEADER
from emll_tvm.spec.products import (
    F16,
    F16_F32,
    F32,
    F32_S4,
    F32_S8,
    IN_BLOCKS,
    S8,
    S16_S8,
    U8,
    Product,
)
from emll_tvm.spec.types import size_of


class Reader(NamedTuple):
    """How a tile reads its operands. kernels/schedules/readers.py gives their layout."""

    name: str
    suffix: str = ""  # of the names of its paths
    packed: bool = True  # whether b is in panels. If not, an epilogue runs as a pass of its own
    adds_lanes: bool = False  # whether each sum is spread over a register's lanes until the end


PANELS = Reader("panels")
SCALE_BLOCKS = Reader("blocks that each have a scale")
TWINS = Reader("two panels for one row", "_twin")
IN_PLACE = Reader("a row-major b", "_in_place", packed=False)
DIRECT = Reader("a column-major b", "_direct", packed=False, adds_lanes=True)
ROW_POINTERS = Reader("a pointer to each row of a", "_rows")
DEPTHWISE = Reader("a run of a for each column", "_depthwise")
MATRIX_UNIT = Reader("strips of a that the kernel transposes, and two panels at a time")


@dataclass(frozen=True)
class KernelPath:
    product: Product
    instruction: str
    a_type: str  # a is widened to this while it is packed; the weights are widened in registers
    features: tuple[str, ...] = ()
    columns: int = 16  # of a panel of weights
    depth: int = 1  # values of K that one instruction consumes
    row_group: int = 1  # rows of a that one instruction consumes
    architecture: str = "arm64"
    vector_bytes: int = 16
    reader: Reader = PANELS
    # NEON only. `multiply` is what one vector of weights does to one group of rows.
    multiply: tuple[str, ...] = ()
    widen: str | None = None
    edge_of: int = 0  # if a tile is not as wide as a panel: that panel's columns
    beside: "KernelPath | None" = None  # of the matrix unit: the NEON path whose weights it reads

    @property
    def name(self) -> str:
        return f"{self.product.name}_{self.instruction}{self.reader.suffix}"

    @property
    def recipe_key(self) -> str:
        """The path whose settings it takes. Those with blocks all share that of int4."""
        return replace(self, product=F32_S4).name if self.product.blocks else self.name

    @property
    def direct(self) -> bool:
        return self.reader == DIRECT

    @property
    def layout(self) -> "KernelPath":
        """The path that fixes the weights' layout."""
        return self.beside or self

    @property
    def a_bytes_type(self) -> str:
        """The signedness that an 8-bit a takes on as it is packed, before any widening."""
        return self.a_type if size_of(self.a_type) == 1 else self.product.weights

    @property
    def a_step_bytes(self) -> int:
        return self.row_group * self.depth * size_of(self.a_type)

    @property
    def b_step_bytes(self) -> int:
        """From one step of a panel to the next."""
        return self.stored_columns * self.depth * size_of(self.product.weights)

    @property
    def stored_columns(self) -> int:
        """The columns of elements in a panel."""
        return (self.edge_of or self.columns) // self.product.per_byte

    @property
    def edge_columns(self) -> int:
        """The width of the narrow tiles after the last whole panel, or 0 if there are none."""
        columns = 16 // size_of(self.product.sums)
        has_edges = self.architecture == "arm64" and not (self.direct or self.product.dynamic)
        return columns if has_edges and not self.beside else 0

    @property
    def block_header(self) -> int:
        return SCALE_BLOCK_HEADER if self.product.blocks else 0

    @property
    def can_read_in_place(self) -> bool:
        """To save space, products of two unlike types cannot."""
        return self.edge_columns > 0 and self.product not in (F16_F32, S16_S8)

    def at_edge(self, vectors: int) -> "KernelPath":
        columns = vectors * self.edge_columns
        multiply = self.multiply[:vectors]
        return replace(self, columns=columns, edge_of=self.columns, multiply=multiply)

    def narrowed(self, columns: int) -> "KernelPath":
        """With panels just wide enough for so many columns, if that is less than a whole one."""
        unit = self.vector_bytes // size_of(self.product.sums) * max(len(self.multiply), 1)
        if self.architecture == "armv7" or self.product.blocks or (self.widen and unit < 8):
            return self
        return replace(self, columns=min(-(-columns // unit) * unit, self.columns))

    @property
    def k_per_step(self) -> int:
        """The values of K in each of the `steps` that a kernel is called with."""
        return self.product.blocks.size if self.product.blocks else self.depth

    def row_groups(self, rows: int) -> int:
        return -(-rows // self.row_group)


def _neon_paths() -> list[KernelPath]:
    fmla = ("fmla {sum}.4s, {b}.4s, {a}.s[{lane}]",)
    half_fmla = ("fmla {sum}.8h, {b}.8h, {a}.h[{lane}]",)
    fcvtl = "fcvtl{half} {b}.4s, {raw}.{halfwords}"
    paths = [
        KernelPath(F32, "fmla", "float32", multiply=fmla),
        KernelPath(F16_F32, "fmla", "float32", multiply=fmla, widen=fcvtl),
        KernelPath(F16, "fmla", "float16", ("fp16",), columns=32, multiply=half_fmla),
    ]
    for product, sign, halfword in ((S8, "s", "int16"), (U8, "u", "uint16")):
        path, byte = partial(KernelPath, product), product.weights
        # Widening first keeps -128 * -128 exact, which two products in one 16-bit lane do not.
        widen = sign + "xtl{half} {b}.8h, {raw}.{bytes}"
        mlal = (
            sign + "mlal {sum}.4s, {b}.4h, {a}.h[{lane}]",
            sign + "mlal2 {sum}.4s, {b}.8h, {a}.h[{lane}]",
        )
        dot = (sign + "dot {sum}.4s, {b}.16b, {a}.4b[{lane}]",)
        mmla = (sign + "mmla {sum}.4s, {a}.16b, {b}.16b",)
        paths += [
            path(f"{sign}mlal", halfword, columns=8, multiply=mlal, widen=widen),
            path(f"{sign}dot", byte, ("dotprod",), depth=4, multiply=dot),
            path(f"{sign}mmla", byte, ("i8mm",), depth=8, row_group=2, multiply=mmla),
        ]
    widening = next(each for each in paths if each.name == "s8_smlal")
    return [*paths, replace(widening, product=S16_S8)]


def _armv7_paths() -> list[KernelPath]:
    path = partial(KernelPath, columns=8, architecture="armv7")
    return [
        path(F32, "vmla", "float32", multiply=("vmla.f32",)),
        path(F16_F32, "vmla", "float32", ("vfpv4",), multiply=("vmla.f32",), widen="vcvt.f32.f16"),
        path(S8, "vmlal", "int16", multiply=("vmlal.s16",), widen="vmovl.s8"),
        path(U8, "vmlal", "uint16", multiply=("vmlal.u16",), widen="vmovl.u8"),
        path(S16_S8, "vmlal", "int16", multiply=("vmlal.s16",), widen="vmovl.s8"),
    ]


def _x86_paths(feature: str, vector_bytes: int, columns: int) -> list[KernelPath]:
    operands = [(F32, "float32", 1), (F16_F32, "float32", 1), (F16, "float16", 1)]
    operands += [(S8, "int16", 2), (U8, "int16", 2), (S16_S8, "int16", 2)]
    return [
        KernelPath(product, feature, a_type, (feature,), columns, depth, 1, "x86-64", vector_bytes)
        for product, a_type, depth in operands
    ]


def _vnni_paths(feature: str, vector_bytes: int, columns: int) -> list[KernelPath]:
    """The instruction multiplies unsigned by signed bytes, so a gets the weights' other sign."""
    return [
        KernelPath(product, feature, a_type, (feature,), columns, 4, 1, "x86-64", vector_bytes)
        for product, a_type in ((S8, "uint8"), (U8, "int8"), (F32_S8, "uint8"))
    ]


def _direct(path: KernelPath) -> KernelPath:
    """The same instruction, but multiplying by a whole vector of a instead of by one lane."""
    multiply = tuple(re.sub(r"{b}(\.\w+), {a}.*", r"{b}\1, {a}\1", text) for text in path.multiply)
    return replace(path, columns=4, depth=1, reader=DIRECT, multiply=multiply)


def _in_blocks(path: KernelPath, product: Product) -> KernelPath:
    """Without a dot product, a portable loop multiplies in 16 bits."""
    path = replace(path, product=product, reader=SCALE_BLOCKS, columns=SCALE_BLOCK_COLUMNS)
    if path.a_type == "int8":
        return path
    name = path.instruction.replace("smlal", "mla").replace("vmlal", "vmla")
    return replace(path, instruction=name, a_type="int8", depth=4, multiply=(), widen=None)


def _on_matrix_unit(path: KernelPath, instruction: str) -> KernelPath:
    a_type, features = path.product.weights, (*path.features, MATRIX_FEATURE)
    wider = KernelPath(path.product, instruction, a_type, features, 2 * path.columns, path.depth)
    return replace(wider, reader=MATRIX_UNIT, edge_of=path.columns, beside=path)


def depthwise_path(path: KernelPath) -> KernelPath:
    """For a convolution in which each channel has its own window. A tile is two vectors wide."""
    product = path.product
    if product.sums == "int32":  # the weights' zero points are subtracted beforehand
        product = replace(product, weights="int16")
    a_type = "int8" if product.sums == "int32" else product.sums
    columns = 2 * path.vector_bytes // size_of(product.sums)
    portable = replace(path, depth=1, row_group=1, multiply=(), widen=None, reader=DEPTHWISE)
    return replace(portable, product=product, a_type=a_type, columns=columns)


_PANELS = [*_neon_paths(), *_x86_paths("avx2", 32, 16), *_x86_paths("avx512", 64, 64)]
_DIRECT = [_direct(path) for path in _PANELS if path.row_group == 1]
_STATIC = [*_PANELS, *_DIRECT, *_armv7_paths()]
_INT8 = [path for path in _STATIC if path.product == S8 and not path.direct]
_DYNAMIC = [replace(path, product=F32_S8) for path in _INT8]
_DYNAMIC += [_in_blocks(path, product) for product in IN_BLOCKS for path in _INT8]
_VNNI = [*_vnni_paths("avxvnni", 32, 16), *_vnni_paths("avx512vnni", 64, 64)]
# Of two paths for a product, the runtime prefers the later.
PATHS = {path.name: path for path in (*_STATIC, *_DYNAMIC, *_VNNI)}
_OUTER_PRODUCTS = {"f32_fmla": "fmopa", "f16_f32_fmla": "fmopa", "u8_ummla": "umopa"}
_OUTER_PRODUCTS |= {"s8_smmla": "smopa", "f32_s8_smmla": "smopa"}
_MATRIX = [_on_matrix_unit(PATHS[name], each) for name, each in _OUTER_PRODUCTS.items()]
PATHS |= {path.name: path for path in _MATRIX}
