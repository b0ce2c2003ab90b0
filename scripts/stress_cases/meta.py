"""`pack.meta`."""

from typing import Any

from emll_tvm import Pack
from emll_tvm.reference import meta as reference
from stress_cases.draw import Draw, Results


def gemm(draw: Draw, pack: Pack) -> Results:
    m, n, k = draw.product_shape("uint8")
    offsets = {name: draw.added_offset() for name in ("a_added_offset", "b_added_offset")}
    return _both(pack, "gemm", draw.matrix("uint8", m, k), draw.matrix("uint8", k, n), **offsets)


def quantize(draw: Draw, pack: Pack) -> Results:
    return _both(pack, "quantize", draw.reals(*draw.matrix_shape()), _range(draw))


def dequantize(draw: Draw, pack: Pack) -> Results:
    return _both(pack, "dequantize", draw.matrix("uint8", *draw.matrix_shape()), _range(draw))


def requantize(draw: Draw, pack: Pack) -> Results:
    x = draw.matrix("int32", *draw.matrix_shape())
    return _both(pack, "requantize", x, _range(draw), _range(draw))


def bias_add(draw: Draw, pack: Pack) -> Results:
    x = draw.matrix("uint8", *draw.matrix_shape())
    bias = draw.values("uint8", x.shape[1])
    return _both(pack, "bias_add", x, bias, _range(draw), _range(draw), _range(draw))


def clamp(draw: Draw, pack: Pack) -> Results:
    return _both(pack, "clamp", draw.matrix("uint8", *draw.matrix_shape()), *draw.bounds("uint8"))


def _range(draw: Draw) -> tuple[float, float]:
    low, high = -draw.factor(-2, 4), draw.factor(-2, 4)
    return draw.choice([(low, high), (low, high), (0, high), (-high, high), (high, high)])


def _both(pack: Pack, name: str, *arguments: Any, **options: Any) -> Results:
    found, expected = (getattr(x, name)(*arguments, **options) for x in (pack.meta, reference))
    return found, expected
