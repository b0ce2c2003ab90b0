"""Small products that between them reach every kernel of a variant, and every shared kernel."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from emll_tvm.api.pack import Pack
from emll_tvm.api.requantize import Requantize
from emll_tvm.reference.gemm import gemm, output_stage
from emll_tvm.spec.limits import IN_PLACE_ROWS
from emll_tvm.spec.manifest import ListedVariant, Manifest
from emll_tvm.spec.paths import PATHS
from emll_tvm.spec.types import Array
from emll_tvm.tools.check.case import COLUMNS, Case, first_mismatch, random_array

# The first K is too short for a kernel's unrolled loop. The second takes several passes, and more.
DEPTHS = (3, 221)
LONG_DEPTH = 1101  # its panel is larger than L1
DIRECT_DEPTHS = (3, 733)  # with a shorter K, the runtime would pack b for the tallest tiles
# With a tile of each form, and enough multiplies for the matrix unit, whatever its threshold.
MATRIX_HEIGHTS, MATRIX_DEPTHS = (41, 55), (387, 512)
_LAYER_OPTIONS = {"a_zero_point": "x_zero_point", "b_zero_point": "weight_zero_point"}


@dataclass
class GemmCase:
    label: str
    a: Array
    b: Array
    options: dict[str, Any] = field(default_factory=dict)
    packed: bool = False

    def mismatch(self, pack: Pack) -> str | None:
        expected = gemm(self.a, self.b, **self.options)
        # Some products run as layers, which make a prepared call.
        if self.packed and self.a.shape[-1] > DEPTHS[0] and "wrap_around" not in self.options:
            options = {_LAYER_OPTIONS.get(name, name): x for name, x in self.options.items()}
            found = pack.linear(self.b.T, x_dtype=self.a.dtype, **options)(self.a)
        else:
            packing = {"sums": self.options.get("sums"), "a_dtype": self.a.dtype}
            b = pack.pack_weights(self.b, **packing) if self.packed else self.b
            found = pack.gemm(self.a, b, **self.options)
        return first_mismatch(self.label, expected, found, self.a.shape[-1])


def gemm_cases(variant: ListedVariant, manifest: Manifest) -> Iterator[GemmCase]:
    rng = np.random.default_rng(0)
    layer_type = variant.layer_type
    dtype, sums, wide = layer_type.weights, layer_type.sums, layer_type.inputs == "int16"
    n, integer = 2 * variant.columns + 3, "int" in dtype
    bias = random_array(rng, "int32" if integer else dtype, n)

    def case(label: str, m: int, k: int, order: Any = "C", **options: Any) -> GemmCase:
        a_type, packed = options.pop("a_type", layer_type.inputs), options.pop("packed", False)
        a, b = random_array(rng, a_type, m, k), random_array(rng, dtype, k, options.pop("n", n))
        a, b = np.asarray(a, order=order), np.asarray(b, order=order)
        b = np.asfortranarray(b) if variant.direct else b
        return GemmCase(label, a, b, options | {"sums": sums}, packed)

    def fused(n: int) -> dict[str, Any]:
        if not integer:
            return {"bias": bias[:n], "clamp": (-1.5, 2)}
        how = Requantize(scales[:n], zero_point=5, dtype=dtype)
        return {"bias": bias[:n], "requantize": how, "a_zero_point": 0 if wide else 100}

    scales = rng.uniform(1e-4, 1e-3, n) / (256 if wide else 1)
    plain = {"dtype": sums}
    shapes = [(rows, n) for rows in range(1, variant.rows + 1)]
    if not variant.direct:  # every edge tile, both narrow and wide
        shapes += [(39, n), (39, variant.columns * 7 // 4 - 1)]
        shapes += [(m, variant.columns * 3 // 2) for m in (2, 17)]
    depths = DIRECT_DEPTHS if variant.direct else DEPTHS
    if PATHS[variant.path].beside:
        shapes, depths = [(m, n) for m in MATRIX_HEIGHTS], MATRIX_DEPTHS
    for k in depths:
        for m, columns in shapes:
            yield case("sums", m, k, n=columns, packed=not variant.direct, **plain)
            yield case("fused stage", m, k, n=columns, packed=not variant.direct, **fused(columns))
        for m in () if variant.direct else range(1, IN_PLACE_ROWS + 1):
            yield case("row-major b", m, k, **plain)

    if not (variant.direct or integer):
        yield case("one long row", 1, LONG_DEPTH, packed=True, **plain)
        yield case("one long row", 1, LONG_DEPTH, packed=True, **fused(n))
        yield case("two columns", 21, DEPTHS[-1], n=2, packed=True, **fused(2))

    m, k = variant.rows + 1 if variant.direct else 4 * variant.rows + 1, DEPTHS[-1]
    yield case("packed weights", m, k, "F", packed=True)
    if PATHS[variant.path].beside:
        yield from (case("unpacked weights", m, k, order) for order in "CF")
    for result in ["int32"] if integer else dict.fromkeys([dtype, sums]):
        out = np.asfortranarray(random_array(rng, result, m, n))
        yield case("alpha and beta", m, k, "F", alpha=3, beta=-2, bias=bias.astype(result), out=out)
        for name in () if integer else manifest.activations:
            yield case(name, m, DEPTHS[0], alpha=3, activation=name, dtype=result)
    for name in () if integer or variant.direct else manifest.fused:
        for rows, columns in shapes:
            yield case(name, rows, k, n=columns, packed=True, activation=name, **fused(columns))
        yield case(name, 1, LONG_DEPTH, packed=True, activation=name, **fused(n))
    if not integer:
        return
    inputs = (("int8", "C"), ("uint8", "F"), ("int8", "F"), ("uint8", "C"))
    for a_type, order in () if wide else inputs:  # int16 takes no zero points
        options = {"a_type": a_type, "a_zero_point": 7, "b_zero_point": rng.integers(0, 128, n)}
        yield case("zero points", 3 if variant.direct else m, k, order, **options)
        if variant.direct or order == "C":  # with few rows, a further one finds the term of a's
            yield case("zero points", 3, 2 * k, order, **options)
    for how in every_stage(scales):
        yield case(f"{how.rounding} rounding to {how.dtype}", m, k, requantize=how)
    has_wide_sums = "emll_add_wide" in manifest.kernels  # which the first release lacked
    for how in every_stage(scales / 2**14) if has_wide_sums else ():
        if how.rounding != "floor":  # which wraps around by its definition
            yield case("totals beyond int32", m, k, requantize=how, bias=bias | 0x7FFF0000)


def stage_cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    sums, bias = random_array(rng, "int32", 3, COLUMNS), random_array(rng, "int32", COLUMNS)
    for how in every_stage(rng.uniform(1e-3, 1e-2, COLUMNS)):
        run = partial(Pack.requantize, sums=sums, how=how, bias=bias)
        label = f"{how.rounding} rounding to {how.dtype}"
        yield Case("requantize", label, run, output_stage(sums, how, bias=bias))


def every_stage(scales: Array) -> Iterator[Requantize]:
    for dtype, gain in (("int8", 1), ("int16", 100)):
        scale = np.append(scales[1:] * gain, 1.25)  # above 1, which the fused stage leaves out
        for rounding in ("single", "double", "float"):
            yield Requantize(scale, zero_point=-3, dtype=dtype, rounding=rounding)
        yield Requantize(scales, dtype=dtype)
        yield Requantize(scale, offset=9, dtype=dtype, rounding="float_away")
        multiplier = np.ceil(scale * 4096).astype(np.int32)
        yield Requantize(multiplier=multiplier, shift=-12, offset=9, dtype=dtype, rounding="floor")
