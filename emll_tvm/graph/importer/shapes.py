"""Settles the shapes of a model's inputs, from the file and from what the user gave."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onnx import ValueInfoProto

from emll_tvm.spec.limits import MAX_EXTENT, MAX_RANK
from emll_tvm.spec.names import printable, shown

GivenShape = str | Sequence[int]


class InputAxis(NamedTuple):
    extents: range
    name: str  # axes of one name and one range have the same extent in each run


def parse_shape(given: GivenShape) -> list[range]:
    """From "1x3x48x192" or "1x1..128". "scalar" has no axes."""
    text = given if isinstance(given, str) else "x".join(map(str, given))
    text = "".join(text.lower().split()).strip("[]()").rstrip(",")
    if text in ("", "scalar"):
        return []
    ranges = []
    for part in re.split(r"[x,*\N{MULTIPLICATION SIGN}]", text):
        if not (found := re.fullmatch(r"([0-9]{1,12})(?:\.\.([0-9]{1,12}))?", part)):
            raise ValueError(f"{given!r} is no shape: write it as in 1x3x224x224, or 1x1..128")
        low, high = int(found[1]), int(found[2] or found[1])
        if not low <= high <= MAX_EXTENT:
            raise ValueError(f"in the shape {given!r}, {part} is backwards, or above 2^31 - 1")
        ranges.append(range(low, high + 1))
    return ranges


def shape_text(ranges: Sequence[range]) -> str:
    parts = (str(each[0]) if len(each) == 1 else f"{each[0]}..{each[-1]}" for each in ranges)
    return "x".join(parts) or "scalar"


def settle_shapes(
    inputs: Sequence[ValueInfoProto], given: Mapping[str, GivenShape]
) -> dict[str, list[InputAxis]]:
    """An axis that the user left out takes the range of a given axis of the same name."""
    declared = {value.name: _declared(value) for value in inputs}
    if unknown := [name for name in given if name not in declared]:
        names = ", ".join(map(shown, list(declared)[:8])) + ", ..." * (len(declared) > 8)
        raise ValueError(f"it has no input {shown(str(unknown[0]))}; its inputs are {names}")
    shapes = {name: _merged(name, declared[name], parse_shape(x)) for name, x in given.items()}
    named = {axis.name: axis for axes in shapes.values() for axis in axes if axis.name}
    missing = {}
    for name, axes in declared.items():
        found = [named.get(axis.name, axis) if not axis.extents else axis for axis in axes or ()]
        if name not in shapes and (axes is None or not all(axis.extents for axis in found)):
            missing[name] = None if axes is None else found
        if len(shapes.setdefault(name, found)) > MAX_RANK:
            raise ValueError(f"the input {shown(name)} has more than {MAX_RANK} axes")
    if missing:
        raise ValueError(_request(missing))
    return {name: shapes[name] for name in declared}


def _declared(value: ValueInfoProto) -> list[InputAxis] | None:
    """An axis that the file leaves open has no extents."""
    if not value.type.HasField("tensor_type"):
        raise ValueError(f"the input {shown(value.name)} is no tensor")
    if not value.type.tensor_type.HasField("shape"):
        return None
    if any(dim.dim_value > MAX_EXTENT for dim in value.type.tensor_type.shape.dim):
        raise ValueError(f"the input {shown(value.name)} has an extent above 2^31 - 1")
    return [
        InputAxis(range(dim.dim_value, dim.dim_value + 1), "")
        if dim.HasField("dim_value") and dim.dim_value >= 0
        # Some exporters give every open axis one such name.
        else InputAxis(range(0), "" if dim.dim_param in ("?", "-1", "None") else dim.dim_param)
        for dim in value.type.tensor_type.shape.dim
    ]


def _merged(name: str, declared: list[InputAxis] | None, ranges: list[range]) -> list[InputAxis]:
    axes = [InputAxis(range(0), "")] * len(ranges) if declared is None else declared
    pairs = list(zip(axes, ranges, strict=False))
    if len(axes) != len(ranges) or any(axis.extents not in (range(0), r) for axis, r in pairs):
        text = "x".join(shape_text([axis.extents]) if axis.extents else "?" for axis in axes)
        raise ValueError(
            f"the input {shown(name)} has the shape {text or 'scalar'}, "
            f"so it cannot be {shape_text(ranges)}"
        )
    return [InputAxis(extents, axis.name) for axis, extents in pairs]


def _request(missing: Mapping[str, list[InputAxis] | None]) -> str:
    """It asks only for inputs whose open axes no earlier one would settle."""
    options, settled = [], set[str]()
    for name, axes in missing.items():
        names = [axis.name for axis in axes or () if not axis.extents]
        if axes is None or not all(each and each in settled for each in names):
            words = [_placeholder(axis, number) for number, axis in enumerate(axes or ())]
            shape = "x".join(words) or "SHAPE"
            options.append("--shape " + shlex.quote(f"{printable(name)}={shape}"))
        settled.update(names)
    return (
        "the file leaves the shape of an input open. Add this, with a number such as 128, or a "
        f"range such as 1..128, in place of each word in capitals:\n    {' '.join(options)}"
    )


def _placeholder(axis: InputAxis, number: int) -> str:
    if axis.extents:
        return shape_text([axis.extents])
    word = re.sub(r"\W", "_", axis.name, flags=re.ASCII).upper()[:32]
    return "1" if "BATCH" in word else word or f"SIZE{number}"
