"""The ways to compute each product. A path is an instruction, and fixes the packed layouts."""

import re
from dataclasses import dataclass, replace
from functools import partial

from emll_tvm.spec.types import size_of


@dataclass(frozen=True)
class Product:
    name: str
    weights: str
    sums: str
    fused_result: str  # what the fused output stage stores
    dynamic: bool = False  # a is float32, and each of its rows is quantized as it is packed


F32 = Product("f32", "float32", "float32", "float32")
F16_F32 = Product("f16_f32", "float16", "float32", "float16")
F16 = Product("f16", "float16", "float16", "float16")
S8 = Product("s8", "int8", "int32", "int8")
U8 = Product("u8", "uint8", "int32", "int8")
S16_S8 = Product("s16_s8", "int8", "int32", "int8")
F32_S8 = Product("f32_s8", "int8", "int32", "float32", dynamic=True)
F32_S4 = Product("f32_s4", "uint8", "float32", "float32", dynamic=True)  # two weights in a byte

INT4_BLOCK, INT4_COLUMNS = 32, 8  # as in kernel_table.h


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
    direct: bool = False  # reads b where it lies, with K contiguous, instead of in panels
    # NEON only. `multiply` is what one vector of weights does to one group of rows.
    multiply: tuple[str, ...] = ()
    widen: str | None = None
    in_place: bool = False  # reads a row-major b where it lies, a row for each step
    twin: bool = False  # multiplies one row by two panels at a time
    edge_of: int = 0  # if the tile is only part of a panel: that panel's columns

    @property
    def name(self) -> str:
        reading = "_direct" * self.direct + "_in_place" * self.in_place + "_twin" * self.twin
        return f"{self.product.name}_{self.instruction}{reading}"

    @property
    def a_step_bytes(self) -> int:
        return self.row_group * self.depth * size_of(self.a_type)

    @property
    def b_step_bytes(self) -> int:
        """From one step of a panel to the next."""
        return (self.edge_of or self.columns) * self.depth * size_of(self.product.weights)

    @property
    def edge_columns(self) -> int:
        """Those of one vector of sums, if narrower tiles follow the last whole panel; else 0."""
        columns = 16 // size_of(self.product.sums)
        has_edges = self.architecture == "arm64" and not (self.direct or self.product.dynamic)
        return columns if has_edges else 0

    @property
    def block_header(self) -> int:
        """The bytes before each block of a group of rows, in which int4's loop finds their sums."""
        return 16 if self.product == F32_S4 and self.multiply else 0

    @property
    def can_read_in_place(self) -> bool:
        """Whether a step of a panel is simply part of a row of b."""
        return self.edge_columns > 0 and self.depth == 1 and not self.widen

    def at_edge(self, vectors: int) -> "KernelPath":
        columns = vectors * self.edge_columns
        return replace(
            self, columns=columns, edge_of=self.columns, multiply=self.multiply[:vectors]
        )

    @property
    def input_types(self) -> tuple[str, ...]:
        """The types of a. An 8-bit one of the other signedness is converted while it is packed."""
        if self.product.dynamic:
            return ()
        if self.product == S16_S8:
            return ("int16",)
        return ("int8", "uint8") if self.product.sums == "int32" else (self.product.weights,)

    def row_groups(self, rows: int) -> int:
        return -(-rows // self.row_group)


def _neon_paths() -> list[KernelPath]:
    fmla = ("fmla {sum}.4s, {b}.4s, {a}.s[{lane}]",)
    half_fmla = ("fmla {sum}.8h, {b}.8h, {a}.h[{lane}]",)
    paths = [
        KernelPath(F32, "fmla", "float32", multiply=fmla),
        KernelPath(
            F16_F32, "fmla", "float32", multiply=fmla, widen="fcvtl{half} {b}.4s, {raw}.{halfwords}"
        ),
        KernelPath(F16, "fmla", "float16", ("fp16",), columns=32, multiply=half_fmla),
    ]
    for product, sign, halfword in ((S8, "s", "int16"), (U8, "u", "uint16")):
        byte = product.weights
        # Widening first keeps -128 * -128 exact, which two products in one 16-bit lane do not.
        widen = sign + "xtl{half} {b}.8h, {raw}.{bytes}"
        mlal = (
            sign + "mlal {sum}.4s, {b}.4h, {a}.h[{lane}]",
            sign + "mlal2 {sum}.4s, {b}.8h, {a}.h[{lane}]",
        )
        dot = (sign + "dot {sum}.4s, {b}.16b, {a}.4b[{lane}]",)
        mmla = (sign + "mmla {sum}.4s, {a}.16b, {b}.16b",)
        paths += [
            KernelPath(product, f"{sign}mlal", halfword, columns=8, multiply=mlal, widen=widen),
            KernelPath(product, f"{sign}dot", byte, ("dotprod",), depth=4, multiply=dot),
            KernelPath(
                product, f"{sign}mmla", byte, ("i8mm",), depth=8, row_group=2, multiply=mmla
            ),
        ]
    widening = next(path for path in paths if path.name == "s8_smlal")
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


def _direct(path: KernelPath) -> KernelPath:
    """The same instruction, with all of a's lanes where it had one, shaped like the weights'."""
    multiply = tuple(re.sub(r"{b}(\.\w+), {a}.*", r"{b}\1, {a}\1", text) for text in path.multiply)
    return replace(path, columns=4, depth=1, direct=True, multiply=multiply)


def _int4(path: KernelPath) -> KernelPath:
    """Without a dot product, a portable loop multiplies in 16 bits."""
    path = replace(path, product=F32_S4, columns=INT4_COLUMNS)
    if path.a_type == "int8":
        return path
    instruction = path.instruction.replace("smlal", "mla").replace("vmlal", "vmla")
    return replace(path, instruction=instruction, depth=1, multiply=(), widen=None)


_PANELS = [*_neon_paths(), *_x86_paths("avx2", 32, 16), *_x86_paths("avx512", 64, 64)]
_DIRECT = [_direct(path) for path in _PANELS if path.row_group == 1]
_STATIC = [*_PANELS, *_DIRECT, *_armv7_paths()]
_INT8 = [path for path in _STATIC if path.product == S8 and not path.direct]
_DYNAMIC = [*(replace(path, product=F32_S8) for path in _INT8), *map(_int4, _INT8)]
# Of two paths for a product, the runtime prefers the later.
PATHS = {path.name: path for path in (*_STATIC, *_DYNAMIC)}
