"""What the kernels of a compiled model compute: nests of loops around a formula.

They are plain values, so that equal layers share a kernel, and other processes can compile them.
A kernel numbers its buffers from 0, which is the one that it writes.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from emll_tvm.spec.limits import MATRIX_ROWS, MATRIX_VECTOR
from emll_tvm.spec.paths import KernelPath
from emll_tvm.spec.settings import Settings
from emll_tvm.spec.sizes import Size, Symbol, ceil_div, highest, product, substitute, symbols_in
from emll_tvm.spec.types import size_of

LANES = 16  # four NEON vectors of floats, which hide each other's latency on an in-order core
REDUCTIONS = ("sum", "product", "largest", "smallest")
# Functions of a float32 that take a dozen instructions or more.
COSTLY = (
    *("exp", "exp_of_negative", "log", "erf", "tanh", "sigmoid", "softplus", "gelu", "power"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"),
)
_INDEX = "index"


class Line(NamedTuple):
    """One line of a formula. Besides the element-wise operations and REDUCTIONS, it can be:

    number   the constant whose bits are `value`
    size     the value of `at`
    load     the element `at` of the buffer numbered `value`
    index    its operand, which later lines may use in `at` as the symbol named by `index_name`
    sums     the product's own result, in an epilogue
    """

    operation: str
    dtype: str
    operands: tuple[int, ...] = ()  # earlier lines
    value: int = 0
    at: Size = 0


def index_name(line: int) -> str:
    return f"{_INDEX}{line}"


@dataclass(frozen=True)
class Formula:
    """Its last line is stored as the element `at` of buffer 0."""

    lines: tuple[Line, ...]
    at: Size

    @property
    def sizes(self) -> Iterator[Size]:
        return iter([self.at, *(line.at for line in self.lines)])

    def substituted(self, values: Mapping[Symbol, Size]) -> "Formula":
        lines = (line._replace(at=substitute(line.at, values)) for line in self.lines)
        return Formula(tuple(lines), substitute(self.at, values))

    def needs(self, line: int) -> list[int]:
        """Its operands, and the indices in its address."""
        names = (symbol.name for symbol in symbols_in(self.lines[line].at))
        indices = (int(name.removeprefix(_INDEX)) for name in names if name.startswith(_INDEX))
        return [*self.lines[line].operands, *indices]


@dataclass(frozen=True)
class Nest:
    """A formula for each value of the `kept` counters. Its reductions run over those `reduced`."""

    kept: tuple[Symbol, ...]
    reduced: tuple[Symbol, ...]
    along_reduced: bool  # whether vectors run along the last reduced counter, or the last kept
    formula: Formula
    staged: tuple[int, ...] = ()  # costly lines that are needed twice, and wait in the scratch

    @property
    def units(self) -> Size:
        """The pieces that threads can share: the outermost loop's passes."""
        if len(self.kept) == 1 and not self.along_reduced:
            return self.kept[0].extent // LANES + 1
        return self.kept[0].extent

    @property
    def work(self) -> Size:
        """Roughly in cycles."""
        lines = sum(12 if line.operation in COSTLY else 1 for line in self.formula.lines)
        return product(each.extent for each in (*self.kept, *self.reduced)) * lines // 4

    @property
    def staged_bytes(self) -> int:
        """Of each staged line."""
        return 4 * highest(product(each.extent for each in self.reduced))

    @property
    def scratch_bytes(self) -> int:
        return len(self.staged) * self.staged_bytes


@dataclass(frozen=True)
class Nests:
    """A kernel's nests. Threads share its work only if there is just one."""

    nests: tuple[Nest, ...]

    @property
    def units(self) -> Size:
        return self.nests[0].units if len(self.nests) == 1 else 1

    @property
    def work(self) -> Size:
        return self.nests[0].work

    @property
    def scratch_bytes(self) -> int:
        return max(nest.scratch_bytes for nest in self.nests)


class StripRun(NamedTuple):
    """Strips of one height. Of runs that share their first strip, at most one has any."""

    height: int
    strips: Size
    first_row: Size
    first_strip: Size


class BufferOffset(NamedTuple):
    buffer: int
    at: Size


@dataclass(frozen=True)
class TiledProduct:
    """epilogue(start + a * b), for each value of the `batch` counters.

    K is a run of `steps` in memory for each of the `taps`, as a convolution's window has a run for
    each of its rows. A depthwise product has a run of a for each column.
    """

    path: KernelPath
    settings: Settings
    batch: tuple[Symbol, ...]
    row: Symbol
    column: Symbol
    taps: tuple[Symbol, ...]
    step: Symbol
    a: BufferOffset
    b: BufferOffset  # of the first panel
    per_column: tuple[BufferOffset, ...]  # the start; or the zero points and the scales of blocks
    epilogue: Formula
    strips: tuple[StripRun, ...]
    block_strips: int
    block_panels: int
    shares_panels: bool  # whether a unit of work is one panel of a block of rows, or else all
    lookahead: tuple[int, int] = (0, 0)  # the bytes that prefetches lead a block by, and their pace
    unpadded_k: int = 0  # of a product in blocks, whose a is floats

    @property
    def strip_count(self) -> Size:
        last = self.strips[-1]
        if sum(run.first_strip == last.first_strip for run in self.strips) > 1:
            return ceil_div(self.row.extent, max(run.height for run in self.strips))
        return last.first_strip + last.strips

    @property
    def panel_count(self) -> Size:
        return ceil_div(self.column.extent, self.path.columns)

    @property
    def run(self) -> Size:
        """The values of K for one tap."""
        return self.step.extent * self.path.k_per_step

    @property
    def panel_stride(self) -> Size:
        return product(tap.extent for tap in self.taps) * self.run * self.path.stored_columns

    @property
    def units(self) -> Size:
        blocks = ceil_div(self.strip_count, self.block_strips)
        in_block = self.panel_count if self.shares_panels else 1
        return product(each.extent for each in self.batch) * blocks * in_block

    @property
    def work(self) -> Size:
        rows = product(each.extent for each in (*self.batch, self.row))
        weight_bytes = self.panel_count * self.panel_stride * size_of(self.path.product.weights)
        return rows * weight_bytes // 32

    @property
    def copies_a(self) -> bool:
        """Whether the instruction needs each strip of a rearranged, in the scratch."""
        return self.path.row_group > 1 or self.path.block_header > 0

    @property
    def group_stride(self) -> Size:
        """The elements of a copied group of rows."""
        record = self.path.k_per_step * self.path.row_group + self.path.block_header
        return product(each.extent for each in (*self.taps, self.step)) * record

    @property
    def strip_stride(self) -> Size:
        return self.group_stride * self.path.row_groups(max(run.height for run in self.strips))

    @property
    def scratch_bytes(self) -> int:
        if self.path.beside:  # one strip, with each run in whole pieces of four vectors
            piece, taps = 4 * MATRIX_VECTOR, product(tap.extent for tap in self.taps)
            run = ceil_div(highest(self.run) * size_of(self.path.a_type), piece) * piece
            return highest(MATRIX_ROWS * taps * run)
        return self.copies_a * self.block_strips * highest(self.strip_stride)
