"""A product is a combination of types that can be multiplied."""

from dataclasses import dataclass

from emll_tvm.spec.limits import INT4_BLOCK


@dataclass(frozen=True)
class Product:
    name: str
    operator: str  # as `build --ops` has it
    inputs: tuple[str, ...]  # the types that a may have
    weights: str
    sums: str
    result: str  # what a kernel stores after its epilogue. int8 stands for uint8 too
    dynamic: bool = False  # each row of a is quantized to 8 bits as it is packed
    block: int = 0  # the weights that share a scale, if there are two weights in each byte


_FLOATS, _HALVES, _BYTES = ("float32",), ("float16",), ("int8", "uint8")
F32 = Product("f32", "gemm_f32", _FLOATS, "float32", "float32", "float32")
F16_F32 = Product("f16_f32", "gemm_f16", _HALVES, "float16", "float32", "float16")
F16 = Product("f16", "gemm_f16", _HALVES, "float16", "float16", "float16")
S8 = Product("s8", "gemm_s8", _BYTES, "int8", "int32", "int8")
U8 = Product("u8", "gemm_u8", _BYTES, "uint8", "int32", "int8")
S16_S8 = Product("s16_s8", "gemm_s16", ("int16",), "int8", "int32", "int8")
F32_S8 = Product("f32_s8", "linear_int8", _FLOATS, "int8", "int32", "float32", True)
F32_S4 = Product("f32_s4", "linear_int4", _FLOATS, "uint8", "float32", "float32", True, INT4_BLOCK)

# Weights files name a product by its place in this list, so add new ones at the end. Of two
# products for the same operands, the first is the default.
PRODUCTS = {p.name: p for p in (F32, F16_F32, F16, S8, U8, S16_S8, F32_S8, F32_S4)}
