"""What a converter is, and what it may ask for.

A converter takes an ONNX node's inputs by position, with None for one that is left out, and its
attributes by name. So an argument such as `axes` arrives in the same way from every opset, and an
attribute that the converter does not know is an error. It returns a node, or one for each output.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from emll_tvm.graph.ir.evaluation import value_of
from emll_tvm.graph.ir.nodes import Graph, Node, is_fixed
from emll_tvm.spec.names import shown
from emll_tvm.spec.sizes import Polynomial, Size, highest, smaller

Converter: TypeAlias = Callable[..., Node | Sequence[Node]]
Numbers: TypeAlias = Node | Sequence[int]  # an input in later opsets, and an attribute in earlier
_Function = TypeVar("_Function", bound=Converter)

CONVERTERS: dict[str, Converter] = {}
LONGEST_LIST = 1 << 16  # of numbers that the importer goes through one by one
# ONNX defines these as functions of other operators, and we follow those definitions.
EXPANDED = {"Attention", "Celu", "CenterCropPad", "GeGLU", "MeanVarianceNormalization"}
EXPANDED |= {"RotaryEmbedding", "Shrink", "SwiGLU", "ThresholdedRelu"}


def converts(*operators: str) -> Callable[[_Function], _Function]:
    """An operator of another domain is named as in "com.microsoft.QGemm"."""

    def register(function: _Function) -> _Function:
        CONVERTERS.update(dict.fromkeys(operators, function))
        return function

    return register


@dataclass
class Site:
    """A converter gets this if its first parameter is named `at`."""

    graph: Graph
    subject: str  # the node, for a message
    opset: int
    outputs: int = 1
    declared_shape: Sequence[int | None] | None = None  # of the first output, as the file has it

    def guard(self, is_wrong: Node, problem: str) -> None:
        """Makes a run fail if the node's one element is true."""
        if not is_wrong.is_constant:
            self.graph.guards.append((is_wrong, f"{self.subject}: {problem}"))
        elif value_of(is_wrong).item():
            raise ValueError(problem)

    def require_positive(self, size: Size, problem: str) -> None:
        if highest(size) <= 0:
            raise ValueError(problem)
        if short := smaller(size - 1, 0):
            self.graph.conditions.setdefault(short, f"{self.subject}: {problem}")


def sizes_in(given: Numbers) -> list[Size]:
    if isinstance(given, Node) and given.is_constant and highest(given.size) > LONGEST_LIST:
        raise ValueError(f"a shape or a list of axes has {given.size} elements")
    values = value_of(given) if isinstance(given, Node) else np.asarray(given)
    return [x if isinstance(x, Polynomial) else int(x) for x in values.ravel().tolist()]


def whole_numbers(given: Numbers) -> list[int]:
    sizes: list[Any] = sizes_in(given)
    if not is_fixed(sizes):
        raise ValueError("an argument that must be fixed depends on an extent with a range")
    return sizes


def whole_number(given: Node | int) -> int:
    (number,) = whole_numbers(given if isinstance(given, Node) else [given])
    return number


def axis_in(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"there is no axis {axis} among {rank}")
    return axis % rank


def axes_in(axes: Numbers, rank: int) -> list[int]:
    return [axis_in(axis, rank) for axis in whole_numbers(axes)]


def one_of(name: str, value: str, *choices: str) -> str:
    if value not in choices:
        raise ValueError(f"its {name} is {shown(str(value))}, and can be {', '.join(choices)}")
    return value
