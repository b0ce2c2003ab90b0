"""The options that give a model its inputs, or only their shapes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import click
import numpy as np

from emll_tvm.api.checks import either
from emll_tvm.cli.options import Command, file_option
from emll_tvm.reference.samples import sample_inputs
from emll_tvm.spec.models import ListedModel, ListedPort
from emll_tvm.spec.names import printable, shown
from emll_tvm.spec.types import Array

INPUT_OPTIONS = ("--shape", "--input", "--inputs")


def shape_option(help: str) -> Callable[[Command], Command]:
    return click.option(
        "--shape",
        "shapes",
        metavar="NAME=SHAPE",
        multiple=True,
        callback=_parse_shapes,
        help=f"{help} It may be repeated.",
    )


def _parse_shapes(_: object, __: object, texts: Sequence[str]) -> dict[str, str]:
    if unnamed := [text for text in texts if "=" not in text]:
        raise click.BadParameter(f"{shown(unnamed[0])} is not NAME=SHAPE, as in x=1x3x224x224")
    return _by_name(text.rpartition("=")[::2] for text in texts)  # only a name can hold "="


def _by_name(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found = {}
    for name, value in pairs:
        if name in found:
            raise click.UsageError(f"the input {shown(name)} is given twice")
        found[name] = value
    return found


class GivenInputs(NamedTuple):
    shapes: dict[str, str]
    files: Sequence[str]  # each is NAME=FILE
    archive: Path | None

    def arrays(self, model: ListedModel) -> dict[str, Array] | None:
        """None if the user gave neither inputs nor shapes."""
        ports = {port.name: port for port in model.inputs}
        if not (self.files or self.archive):
            return sample_inputs(model.inputs, _shapes(model, self.shapes)) if self.shapes else None
        if self.shapes:
            raise click.UsageError("--input and --inputs bring their own shapes: leave --shape out")
        named = [_name_and_file(text, ports) for text in self.files]
        pairs = [(name, _read(file, "--input")) for name, file in named]
        arrays = _by_name([*pairs, *(_read(self.archive, "--inputs") if self.archive else ())])
        for name, array in arrays.items():
            if array.dtype != (dtype := _port(ports, name).dtype):
                found = printable(str(array.dtype))
                raise ValueError(f"the input {shown(name)} is {found}; it must be {dtype}")
        return arrays


def input_options(command: Command) -> Command:
    """Adds INPUT_OPTIONS, which reach the command together as `inputs`."""

    @shape_option("For a model: run it on a sample input of this shape, as in input_ids=1x32.")
    @click.option(
        "--input",
        "files",
        metavar="NAME=FILE",
        multiple=True,
        help="For a model: one input, as a .npy file. It may be repeated.",
    )
    @file_option("--inputs", "archive", help="For a model: its inputs by name, as a .npz file.")
    @wraps(command)
    def with_inputs(
        shapes: dict[str, str], files: Sequence[str], archive: Path | None, **others: Any
    ) -> None:
        command(inputs=GivenInputs(shapes, files, archive), **others)

    return with_inputs


def _port(ports: Mapping[str, ListedPort], name: str) -> ListedPort:
    if name not in ports:
        names = either(map(shown, ports)) if ports else "none"
        raise ValueError(f"the model has no input {shown(name)}; it takes {names}")
    return ports[name]


def _name_and_file(text: str, ports: Mapping[str, ListedPort]) -> tuple[str, Path]:
    """Both may hold "=", so the model's names decide where to cut."""
    if "=" not in text:
        raise click.UsageError(f"--input is {shown(text)}; write it as NAME=FILE.npy")
    fitting = (name for name in ports if text.startswith(f"{name}="))
    name = _port(ports, max(fitting, key=len, default=text.partition("=")[0])).name
    return name, Path(text[len(name) + 1 :])


def _read(file: Path, option: str) -> Any:
    """An array for --input, and pairs of a name and an array for --inputs."""
    try:
        with file.open("rb") as stream:
            found = np.load(stream)
            if option == "--input" and isinstance(found, np.ndarray):
                return found
            if option == "--inputs" and not isinstance(found, np.ndarray):
                return [(name, np.asarray(array)) for name, array in found.items()]
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror or error}") from None
    except (ValueError, EOFError, BadZipFile):
        pass
    writer = "numpy.save" if option == "--input" else "numpy.savez"
    raise ValueError(f"cannot read {file}: {option} takes numbers as {writer} writes them")


def _shapes(model: ListedModel, given: Mapping[str, str]) -> dict[str, list[int]]:
    """An axis that was left out follows a given axis of the same range, as a mask its tokens."""
    from emll_tvm.graph.importer.shapes import parse_shape  # onnx is slow to import

    ports = {port.name: port for port in model.inputs}
    shapes: dict[str, list[int]] = {}
    chosen: dict[range, int] = {}
    for name, text in given.items():
        allowed, axes = _ranges(port := _port(ports, name)), parse_shape(text)
        if any(len(axis) > 1 for axis in axes):
            raise ValueError(f"a run has one shape, so {shown(text)} may hold no range")
        shapes[name] = [axis[0] for axis in axes]
        pairs = list(zip(allowed, shapes[name], strict=False))
        if len(axes) != len(allowed) or any(n not in extents for extents, n in pairs):
            raise ValueError(
                f"the input {shown(name)} was compiled for {port.shape}, not {printable(text)}"
            )
        chosen = dict(pairs) | chosen
    return {
        name: shapes.get(name) or list(map(chosen.get, _ranges(port), model.samples[-1][name]))
        for name, port in ports.items()
    }


def _ranges(port: ListedPort) -> list[range]:
    return [range(low, high + 1) for low, high in zip(port.lowest, port.highest, strict=True)]
