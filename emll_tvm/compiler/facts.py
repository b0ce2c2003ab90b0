"""Writes facts.h, through which the runtime reads the tables of emll_tvm.spec."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from emll_tvm.spec import limits
from emll_tvm.spec.cores import DOTPROD_FROM, FEATURES, LACKING, MATRIX_FEATURE
from emll_tvm.spec.epilogues import ACTIVATIONS, ROUNDED
from emll_tvm.spec.products import PRODUCTS, Product
from emll_tvm.spec.recipes import Recipe, known_parts, little_parts
from emll_tvm.spec.types import MODEL_TYPES, SHORT_NAMES, c_type, size_of


def write_facts(folder: Path, recipes: Sequence[Recipe] = (), integers: bool = True) -> None:
    """Lists of entries are macros. The runtime declares and explains the arrays that they fill.

    Without `integers`, it leaves out what only integer results need.
    """
    numbers = {name: value for name, value in vars(limits).items() if name.isupper()}
    numbers |= {"TYPES": len(SHORT_NAMES) + 1, "PRODUCTS": len(PRODUCTS)}
    numbers |= {"ACTIVATIONS": len(ACTIVATIONS) + 1, "ROUNDINGS": len(ROUNDED)}
    numbers |= {f"FEATURE_{name.upper()}": 1 << bit for bit, name in enumerate(FEATURES)}
    numbers["INTEGER_RESULTS"] = int(integers)
    numbers["MATRIX_UNIT"] = int(any(MATRIX_FEATURE in recipe.features for recipe in recipes))
    numbers |= {f"PRODUCT_{name.upper()}": number for number, name in enumerate(PRODUCTS)}
    lists = {
        "TYPE_FACTS": map(_type, SHORT_NAMES),
        "IS_FLOAT(x)": [" || ".join(f"x == {c_type(t)}" for t in SHORT_NAMES if "float" in t)],
        "TENSOR_TYPE_NAMES": (f'{{{c_type(dtype)}, "{dtype}"}}' for dtype in MODEL_TYPES),
        "PRODUCT_FACTS": map(_product, PRODUCTS.values()),
        "PRODUCT_CHOICES": _product_choices(),
        "ACTIVATION_NAMES": (f'[{c_activation(name)}] = "{name}"' for name in ACTIVATIONS),
        "FEATURE_NAMES": (f'"{name}"' for name in FEATURES),
        "KNOWN_CORES": _known_cores(recipes),
    }
    lines = ["#pragma once", *(f"enum {{ EMLL_{name} = {n} }};" for name, n in numbers.items())]
    lines += [f"#define EMLL_{name} {', '.join(entries)}" for name, entries in lists.items()]
    (folder / "facts.h").write_text("\n".join([*lines, ""]))


def c_activation(name: str) -> str:
    return f"EMLL_{name.upper()}"


def c_product(product: Product) -> str:
    return f"EMLL_PRODUCT_{product.name.upper()}"


def c_features(names: Iterable[str]) -> str:
    return " | ".join(f"EMLL_FEATURE_{name.upper()}" for name in names) or "0"


def _type(dtype: str) -> str:
    low, high = (0, 0) if "float" in dtype else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return f'[{c_type(dtype)}] = {{"{SHORT_NAMES[dtype]}", {size_of(dtype)}, {low}, {high}}}'


def _product(p: Product) -> str:
    types = ", ".join(map(c_type, (p.weights, p.sums, p.result)))
    inputs = " | ".join(f"1 << {c_type(dtype)}" for dtype in p.inputs)
    blocks = "0"
    if b := p.blocks:
        scale_size = size_of(b.scales) if b.scales else 0
        blocks = f"{b.bits}, {b.size}, {scale_size}, {b.zero_points:d}, {b.input_scales:d}"
    return f'{{"{p.operator}", {inputs}, {types}, {p.dynamic:d}, {{{blocks}}}}}'


def _product_choices() -> Iterator[str]:
    """For each type of b and of a, and for sums in b's type, the product's number plus one."""
    unpacked = [product for product in PRODUCTS.values() if not product.dynamic]
    for weights in dict.fromkeys(product.weights for product in unpacked):
        rivals = [product for product in unpacked if product.weights == weights]
        for a in (None, *SHORT_NAMES):
            suited = [product for product in rivals if a in product.inputs] or rivals
            narrow = next((product for product in suited if product.sums == weights), suited[0])
            pair = f"{c_product(suited[0])} + 1, {c_product(narrow)} + 1"
            yield f"[{c_type(weights)}][{c_type(a) if a else 0}] = {{{pair}}}"


def _known_cores(recipes: Sequence[Recipe]) -> Iterator[str]:
    """Of every recipe that we have, so that a pack for one core still tells big from little."""
    little = little_parts(recipes)
    for part in sorted(known_parts(recipes)):
        lacks, dotprod = c_features(LACKING.get(part, ())), DOTPROD_FROM.get(part, "UINT8_MAX")
        yield f"{{{part:#x}, {lacks}, {dotprod}, {part in little:d}}}"
