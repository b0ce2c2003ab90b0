"""What a pack's manifest says of the model that it was compiled from."""

from dataclasses import dataclass

WEIGHTS_FILE = "model.weights"
PRECISIONS = ("fp16", "int8", "int4")  # for `compile --weights`


@dataclass(frozen=True)
class ListedPort:
    """An input or an output."""

    name: str
    dtype: str
    lowest: list[int]
    highest: list[int]
    rows: int = 0  # of an input that indexes a table: that table's

    @property
    def shape(self) -> str:
        pairs = zip(self.lowest, self.highest, strict=True)
        return "x".join(f"{a}..{b}" if a != b else str(a) for a, b in pairs) or "scalar"


@dataclass(frozen=True)
class ListedTensor:
    """The ONNX tensor that a layer leaves at the start of its buffer."""

    name: str
    node: str
    operator: str
    number: int  # of its node, in the order in which the model runs
    dtype: str  # as the buffer holds it. An int8 may be a uint8 with its top bit flipped
    order: list[int] | None  # of its axes, if they are transposed
    margins: list[list[int]] | None  # the padding before and after, on each of those axes
    most_bytes: int


@dataclass(frozen=True)
class ListedLayer:
    """One call of a kernel. Its shape and its multiplies are the largest that they can be."""

    name: str  # of one of its nodes
    operators: list[str]
    kind: str
    shape: list[int]
    multiplies: int
    kernel: str
    tensor: ListedTensor | None


@dataclass(frozen=True)
class ListedRoute:
    """The layers for CPUs with these features."""

    features: list[str]
    arena_bytes: int
    most_alive: int  # bytes of activations at one time
    layers: list[ListedLayer]


@dataclass(frozen=True)
class ListedModel:
    source: str  # the ONNX file, which `check` compares the pack with
    weights: str | None  # as `compile --weights` had it
    is_quantized: bool  # whether any product runs on integers
    moved: dict[str, float]  # by `weights`: each output's relative change on a sample
    inputs: list[ListedPort]
    outputs: list[ListedPort]
    samples: list[dict[str, list[int]]]  # shapes of the inputs that suit each other, smallest first
    routes: list[ListedRoute]  # the fastest first

    def route_for(self, features: tuple[str, ...]) -> ListedRoute:
        """As the runtime chooses."""
        return next(route for route in self.routes if set(route.features) <= set(features))
