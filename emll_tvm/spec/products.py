"""A product is a combination of types that can be multiplied."""

from dataclasses import dataclass, replace
from itertools import product

from emll_tvm.spec.limits import SCALE_BLOCK, SHORT_SCALE_BLOCK


@dataclass(frozen=True)
class ScaleBlocks:
    """How K is cut into blocks, each of which is summed in integers and then scaled."""

    bits: int  # of a weight
    size: int = SCALE_BLOCK
    zero_points: bool = True  # if not, all are in the middle of the weights' range
    scales: str | None = "float32"  # None if all the weights of a column share one
    input_scales: bool = False  # whether each SCALE_BLOCK inputs have a scale, or only each row

    @property
    def name(self) -> str:
        sized = self.scales and (self.bits, self.size) != (4, SCALE_BLOCK)
        parts = {
            f"b{self.size}": sized,
            "sym": self.scales and not self.zero_points,
            "h": self.scales == "float16",
            "bi": self.input_scales,
        }
        return "_".join([f"s{self.bits}", *(part for part, holds in parts.items() if holds)])

    @property
    def middle(self) -> int:
        """The zero point where none is stored."""
        return 1 << self.bits - 1

    @property
    def start_factor(self) -> int:
        """What the sums of a block of a are multiplied by, to start its integer sums."""
        return self.middle if self.bits == 4 and not self.zero_points else 0

    @property
    def is_common(self) -> bool:
        """Packs hold every form of these. For the others, they hold only the most general."""
        return (self.bits, self.size) == (4, SCALE_BLOCK)


@dataclass(frozen=True)
class Product:
    name: str
    operator: str  # as `build --ops` has it
    inputs: tuple[str, ...]  # the types that a may have
    weights: str
    sums: str
    result: str  # what a kernel stores after its epilogue. int8 stands for uint8 too
    dynamic: bool = False  # each row of a is quantized to 8 bits as it is packed
    blocks: ScaleBlocks | None = None

    @property
    def per_byte(self) -> int:
        """The weights in each element of a panel."""
        return 8 // self.blocks.bits if self.blocks else 1


def in_blocks(blocks: ScaleBlocks) -> Product:
    name, operator = f"f32_{blocks.name}", f"linear_int{blocks.bits}"
    return Product(name, operator, ("float32",), "int8", "float32", "float32", True, blocks)


_FLOATS, _HALVES, _BYTES = ("float32",), ("float16",), ("int8", "uint8")
F32 = Product("f32", "gemm_f32", _FLOATS, "float32", "float32", "float32")
F16_F32 = Product("f16_f32", "gemm_f16", _HALVES, "float16", "float32", "float16")
F16 = Product("f16", "gemm_f16", _HALVES, "float16", "float16", "float16")
S8 = Product("s8", "gemm_s8", _BYTES, "int8", "int32", "int8")
U8 = Product("u8", "gemm_u8", _BYTES, "uint8", "int32", "int8")
S16_S8 = Product("s16_s8", "gemm_s16", ("int16",), "int8", "int32", "int8")
F32_S8 = Product("f32_s8", "linear_int8", _FLOATS, "int8", "int32", "float32", True)
F32_S4 = in_blocks(ScaleBlocks(4))

_WEIGHT_FORMS = [
    *(
        ScaleBlocks(4, SCALE_BLOCK, *choice)
        for choice in product((True, False), ("float32", "float16"))
    ),
    *(
        ScaleBlocks(bits, size)
        for bits, size in ((4, SHORT_SCALE_BLOCK), (8, SCALE_BLOCK), (8, SHORT_SCALE_BLOCK))
    ),
]
_FORMS = [replace(each, input_scales=own) for each in _WEIGHT_FORMS for own in (False, True)]
IN_BLOCKS = [
    *map(in_blocks, [*_FORMS, ScaleBlocks(8, SCALE_BLOCK, False, None, input_scales=True)])
]

# Weights files name a product by its place in this list, so add new ones at the end. Of two
# products for the same operands, the first is the default.
PRODUCTS = {p.name: p for p in (F32, F16_F32, F16, S8, U8, S16_S8, F32_S8, *IN_BLOCKS)}
