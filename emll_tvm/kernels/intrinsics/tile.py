"""What a generator of a tile's K loop is asked for."""

from typing import NamedTuple

from tvm.ir import Expr

from emll_tvm.kernels.compute.arithmetic import Extent
from emll_tvm.spec.paths import KernelPath
from emll_tvm.spec.settings import Settings


class TileLoop(NamedTuple):
    path: KernelPath
    settings: Settings
    rows: int
    steps: Extent
    ahead: Expr  # points to two words: the next address to prefetch, and the pace
    starts_alike: bool = False  # whether all rows of the sums are equal when the loop begins
