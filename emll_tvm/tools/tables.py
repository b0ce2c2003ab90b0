"""Lays out tables as plain text."""

from collections.abc import Mapping, Sequence

from emll_tvm.spec.models import ListedLayer
from emll_tvm.spec.names import printable
from emll_tvm.spec.types import Array

_MOST_OPERATORS, _MOST_INPUTS = 3, 4


def aligned(table: Sequence[Sequence[str]], figures: Sequence[int] = ()) -> list[str]:
    """The columns that `figures` numbers are aligned right. A cell may hold a user's text."""
    rows = [[printable(cell) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{'>' if n in figures else '<'}{width}" for n, width in enumerate(widths)]
    return ["  ".join(map(format, row, formats)).rstrip() for row in rows]


def shape_cell(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def layer_cells(layer: ListedLayer) -> tuple[str, str, str]:
    """Its shape, its operators and its node's name."""
    more = len(layer.operators[_MOST_OPERATORS:])
    operators = ",".join(layer.operators[:_MOST_OPERATORS]) + f" +{more}" * bool(more)
    return shape_cell(layer.shape), operators or "-", layer.name or "-"


def shapes_line(inputs: Mapping[str, Array]) -> str:
    """As --shape takes them. A decoder's cache has dozens, so later ones are only counted."""
    words = [f"{printable(name)}={shape_cell(x.shape)}" for name, x in inputs.items()]
    more = len(words[_MOST_INPUTS:])
    return " ".join(words[:_MOST_INPUTS]) + f" and {more} more" * bool(more) or "no inputs"
