"""What a reader finds in a model: products with a constant weight, and what it passed over."""

from collections import defaultdict
from importlib.util import find_spec
from typing import NamedTuple

from emll_tvm.spec.names import shown
from emll_tvm.spec.workloads import LAYER_TYPES
from emll_tvm.spec.workloads_file import MAX_ELEMENTS

# The workload's type for float weights. No kernel reads bfloat16, which float32 holds exactly.
FLOAT_TYPES = {"float32": "f32p", "float16": "f16f32p", "bfloat16": "f32p"}
QUANTIZED_TYPES = {types.weights: name for name, types in LAYER_TYPES.items() if types.dynamic}
QUANTIZED_TYPES["fp16"] = "f16p"


class WeightShape(NamedTuple):
    """A workload without its number of rows, which only an input decides."""

    type: str
    n: int
    k: int


class Survey:
    def __init__(self) -> None:
        self.products: dict[WeightShape, None] = {}  # each once, in the model's order
        self._skipped: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, name: str, product: WeightShape) -> None:
        if min(product.n, product.k) < 1:
            self.skip(name, "its weight is empty")
        elif product.n * product.k > MAX_ELEMENTS:
            self.skip(name, "a workload's matrix may have at most 2**28 elements")
        else:
            self.products[product] = None

    def skip(self, name: str, reason: str) -> None:
        self._skipped[reason].append(name)

    @property
    def notes(self) -> list[str]:
        """One note for each reason, however many tensors were skipped for it."""
        return [
            f"skipped {shown(name)}{f' and {len(more)} more' if more else ''}: {reason}"
            for reason, (name, *more) in self._skipped.items()
        ]


def require_package(name: str) -> None:
    if not find_spec(name):
        raise ValueError(f"reading it needs the package {name}: pip install {name}")
