"""The nodes of the graph, and their primitive operations. `ops.py` builds them."""

import enum
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from emll_tvm.spec.paths import KernelPath
from emll_tvm.spec.products import ScaleBlocks
from emll_tvm.spec.sizes import Size, Symbol, product
from emll_tvm.spec.types import Array

Shape: TypeAlias = tuple[Size, ...]


@dataclass(frozen=True)
class ModelInput:
    name: str


@dataclass(frozen=True, eq=False)
class Constant:
    read: Callable[[], Array]  # so that large weights stay in their file until they are needed
    narrow: bool = False  # whether the file has a narrower type, which no kernel can write


@dataclass(frozen=True)
class SizeList:
    """A vector of sizes, such as a tensor's shape."""

    sizes: Shape


@dataclass(frozen=True)
class Counting:
    """The vector 0, 1, 2 and so on."""


@dataclass(frozen=True)
class Apply:
    """An element-wise operation. Its inputs have its rank, and an extent of 1 is broadcast."""

    name: str


class Walk(NamedTuple):
    axis: int
    step: int


@dataclass(frozen=True)
class Restride:
    """A transpose, a slice, a broadcast or a sliding window.

    Each of its axes walks along an axis of the input from that axis's start, or else repeats.
    """

    walks: tuple[Walk | None, ...]
    starts: Shape


@dataclass(frozen=True)
class Reshape:
    pass


@dataclass(frozen=True)
class Reduce:
    """The axes stay, with an extent of 1."""

    kind: str  # one of REDUCTIONS
    axes: tuple[int, ...]


@dataclass(frozen=True)
class Gather:
    """Each axis of the first input follows an axis of the result, or with None, the next input.

    Those inputs hold valid indices, and are broadcast to the result.
    """

    follows: tuple[int | None, ...]


@dataclass(frozen=True)
class Assemble:
    """Its inputs are pieces that cover it, as in concatenating or padding."""

    starts: tuple[Shape, ...]


@dataclass(frozen=True)
class Contract:
    """start + the sum of a[..., K] * b[..., K, N], where K stands for `summed` axes.

    The leading axes on which b is broadcast are the rows. A depthwise a has the axis N too.
    With `blocks`, a is floats that the product quantizes, and the zero points and the scales of b's
    blocks take the place of the start.
    """

    summed: int
    depthwise: bool = False
    blocks: ScaleBlocks | None = None
    path: KernelPath | None = None  # once the inputs are packed for it


Operation: TypeAlias = (
    ModelInput
    | Constant
    | SizeList
    | Counting
    | Apply
    | Restride
    | Reshape
    | Reduce
    | Gather
    | Assemble
    | Contract
)


class Known(enum.IntEnum):
    """The earliest time at which a node's values are known."""

    WHEN_COMPILED = 0
    WITH_SHAPES = 1
    WITH_DATA = 2


class Origin(NamedTuple):
    """An ONNX node."""

    number: int
    name: str
    operator: str


@dataclass(eq=False, repr=False)
class Node:
    """In memory its elements would be dense and row-major."""

    op: Operation
    inputs: tuple["Node", ...]
    shape: Shape
    dtype: str
    assumes: Shape = ()  # sizes that must be 0 when the model runs
    origin: Origin | None = None
    known: Known = field(init=False)
    cached: Array | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        sizes = [*self.shape, *getattr(self.op, "sizes", ())]
        sizes += self.op.starts if isinstance(self.op, Restride) else ()
        own = Known.WHEN_COMPILED if is_fixed(sizes) else Known.WITH_SHAPES
        own = Known.WITH_DATA if isinstance(self.op, ModelInput) else own
        self.known = max([own, *(x.known for x in self.inputs)])

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.known == Known.WHEN_COMPILED

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    @property
    def is_view(self) -> bool:
        return isinstance(self.op, Restride | Reshape)

    def applies(self, *names: str) -> bool:
        return isinstance(self.op, Apply) and self.op.name in names


def is_fixed(sizes: Iterable[Size]) -> bool:
    return all(isinstance(size, int) for size in sizes)


def in_order(roots: Iterable[Node], enters: Callable[[Node], bool] = lambda _: True) -> list[Node]:
    """Each node after its inputs. It skips the inputs of a node for which `enters` is false."""
    done: dict[Node, None] = {}
    waiting = [(node, False) for node in reversed(list(roots))]
    while waiting:
        node, inputs_done = waiting.pop()
        if inputs_done or (node not in done and not enters(node)):
            done[node] = None
        elif node not in done:
            waiting += [(node, True), *((x, False) for x in reversed(node.inputs))]
    return list(done)


def count_uses(roots: Sequence[Node]) -> Counter[Node]:
    return Counter([*roots, *(x for node in in_order(roots) for x in node.inputs)])


def attribute(node: Node, origin: Origin | None) -> list[Node]:
    """Gives the origin to the nodes under `node` that have none, and returns those."""
    new = [x for x in in_order([node], lambda x: x.origin is None) if x.origin is None]
    for x in new:
        x.origin = origin
    return new


class NamedTensor(NamedTuple):
    """The ONNX tensor whose elements a node holds, once that tensor's axes are in this order."""

    name: str
    origin: Origin
    order: tuple[int, ...] | None


class Port(NamedTuple):
    """An input of the model, with the extents that the user allowed."""

    node: Node
    ranges: tuple[range, ...]


@dataclass
class Graph:
    symbols: list[Symbol]  # the extents that have a range
    inputs: dict[str, Port]
    outputs: dict[str, Node]
    # A run fails with the message if the node's one element is true, or if the size is not 0.
    guards: list[tuple[Node, str]] = field(default_factory=list)
    conditions: dict[Size, str] = field(default_factory=dict)
    tensors: dict[Node, NamedTensor] = field(default_factory=dict)

    @property
    def roots(self) -> list[Node]:
        """Guards come first, so that each runs before what it guards."""
        return [*(node for node, _ in self.guards), *self.outputs.values()]
