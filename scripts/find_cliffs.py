#!/usr/bin/env python3
"""Looks for cliffs on the cycle model: products that are much slower than a close neighbour.

A neighbour has one extent a little larger, or is the same product without a's zero point.
"""

import argparse
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from emll_tvm.places.cycle_model.cores import CORES
from emll_tvm.places.place import Descriptor
from emll_tvm.spec.manifest import read_manifest
from emll_tvm.spec.structs import COLUMN_MAJOR, ROW_MAJOR
from emll_tvm.spec.types import Array
from emll_tvm.spec.workloads import LAYER_TYPES, Workload
from emll_tvm.tools.bench.job import Job
from emll_tvm.tools.bench.stopwatch import Stopwatch

LIMIT = 1.25
TYPES = ("f32", "f16", "s8", "q8", "f32p", "f16p", "q8p", "f32s8p", "f32s4p")
ORDERS = {"row": ROW_MAJOR, "column": COLUMN_MAJOR}
# Powers of two make rows share a set of the cache. The others end within a tile or a step, or lie
# just before a change of route.
SHAPES = """
    8x256x4096 32x64x4096 4x64x2048 16x16x4096 64x32x2048 8x2048x64 32x4096x16 1x256x256 2x512x512
    1x2048x128 4x256x256 7x69x1021 12x128x255 13x128x256 48x64x128 2048x16x32 256x2x256 63x63x63
"""


class Product(NamedTuple):
    core: str
    workload: Workload
    a_order: str
    b_order: str
    has_zero_point: bool = True  # if its type has one

    def __str__(self) -> str:
        b = "packed" if self.workload.layer_type.packed else f"{self.b_order}-major"
        return f"{self.core} {self.workload}, a {self.a_order}-major, b {b}"

    @property
    def work(self) -> int:
        return self.workload.m * self.workload.n * self.workload.k

    def neighbours(self) -> Iterator["Product"]:
        layer = self.workload
        for axis in "mnk":
            extent = getattr(layer, axis)
            step = 16 if extent >= 240 else 1
            yield self._replace(workload=layer._replace(**{axis: extent + step}))
        if layer.layer_type.requantizes and not layer.layer_type.packed:
            yield self._replace(has_zero_point=False)


class OrderedJob(Job):
    """Only its time counts, so the operands' bytes stay as they are."""

    def __init__(self, each: Product) -> None:
        super().__init__(each.workload)
        self._product = each

    def descriptor(self, packed_weights: int, output: Array | None) -> Descriptor:
        made = super().descriptor(packed_weights, output)
        each, a, b = self._product, made.struct.a_layout, made.struct.b_layout
        a.order, b.order = ORDERS[each.a_order], ORDERS[each.b_order]
        a.zero_point *= each.has_zero_point
        return made


def cycles_of(pack: Path, products: list[Product]) -> dict[Product, float]:
    with Stopwatch(read_manifest(pack), f"model:{products[0].core}") as stopwatch:
        return {each: stopwatch.time(OrderedJob(each)).time for each in products}


def products_of(core: str, kind: str, shapes: list[str]) -> list[Product]:
    layer = LAYER_TYPES[kind]
    if layer.sums == "float16" and "asimdhp" not in CORES[core].features:
        return []
    orders = [("row", "column")]
    orders += [] if layer.packed else [("row", "row"), ("column", "column")]
    workloads = (Workload(kind, *map(int, shape.split("x"))) for shape in shapes)
    return [Product(core, workload, *order) for workload, order in product(workloads, orders)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("--cores", nargs="+", choices=CORES, default=list(CORES))
    parser.add_argument("--types", nargs="+", choices=LAYER_TYPES, default=TYPES, metavar="TYPE")
    parser.add_argument("--shapes", nargs="+", metavar="MxNxK", default=SHAPES.split())
    args = parser.parse_args()
    groups = [products_of(*pair, args.shapes) for pair in product(args.cores, args.types)]
    groups = [group for group in groups if group]
    timed = [[*{*group, *(x for each in group for x in each.neighbours())}] for group in groups]
    ratios = []
    with ProcessPoolExecutor() as pool:
        for group, cycles in zip(
            groups, pool.map(partial(cycles_of, args.pack), timed), strict=True
        ):
            for each, other in ((x, y) for x in group for y in x.neighbours()):
                # The larger may take longer in proportion to its work, and the smaller as long.
                grown = cycles[other] / cycles[each] * each.work / other.work
                ratios.append(max(grown, cycles[each] / cycles[other]))
                if ratios[-1] > LIMIT:
                    name = f"as {other.workload}" if other.has_zero_point else "with no zero point"
                    print(
                        f"{ratios[-1]:.2f}x  {each}: {cycles[each]:.0f} cycles, "
                        f"and {cycles[other]:.0f} {name}",
                        flush=True,
                    )
    cliffs = int(np.sum(np.array(ratios) > LIMIT))
    print(f"{cliffs} cliffs among {len(ratios)} pairs; the steepest is {max(ratios):.2f}x")
    sys.exit(cliffs > 0)


if __name__ == "__main__":
    main()
