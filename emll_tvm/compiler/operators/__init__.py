"""The element-wise kernels of each library that we stand in for, and the names for `--ops`."""

from collections.abc import Sequence

from emll_tvm.compiler.operators import acl, emll, meta, onnx, ranges
from emll_tvm.errors import BuildError
from emll_tvm.spec.maps import Map
from emll_tvm.spec.products import PRODUCTS

MAPS: list[Map] = [*ranges.MAPS, *emll.MAPS, *acl.MAPS, *meta.MAPS, *onnx.MAPS]
# The operators that multiply, with the names of the products that each needs.
GEMMS = {
    operator: tuple(name for name in PRODUCTS if PRODUCTS[name].operator == operator)
    for operator in (product.operator for product in PRODUCTS.values())
}
OPERATORS = (*GEMMS, "quantize", "dequantize", "requantize", "bias", "sum", "clamp", "add_mul_add")
FLOAT_GEMMS = {product.operator for product in PRODUCTS.values() if "float" in product.result}


def chosen_operators(names: Sequence[str] | None) -> list[str]:
    if names is None:
        return list(OPERATORS)
    wanted = {name.replace("-", "_") for name in names}
    if "gemm" in wanted:
        wanted = wanted - {"gemm"} | {name for name in GEMMS if name.startswith("gemm_")}
    if unknown := sorted(wanted - set(OPERATORS)) or ([] if wanted else [""]):
        known = ", ".join(("gemm", *OPERATORS))
        raise BuildError(f"unknown operator {unknown[0]!r}; the operators are {known}")
    return [name for name in OPERATORS if name in wanted]
