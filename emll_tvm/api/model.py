"""A compiled model, loaded at a place."""

from __future__ import annotations  # so that help() shows ArrayLike by its name

import os
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from emll_tvm.api import checks
from emll_tvm.api.arrays import c_string, dense
from emll_tvm.api.session import Session, open_session
from emll_tvm.errors import PackError
from emll_tvm.places.place import Descriptor
from emll_tvm.spec.headers import constant, struct
from emll_tvm.spec.limits import MAX_RANK
from emll_tvm.spec.manifest import Manifest, read_manifest
from emll_tvm.spec.models import WEIGHTS_FILE, ListedModel, ListedPort
from emll_tvm.spec.names import shown
from emll_tvm.spec.types import Array, DType, c_type

_Tensor = struct("emll_tensor")


class TensorInfo(NamedTuple):
    """An extent that varies is a range."""

    dtype: DType
    shape: tuple[int | range, ...]


def load_model(
    path: str | os.PathLike[str],
    *,
    threads: int | None = None,
    cores: str = "all",
    on: str = "local",
    recipe: str | None = None,
    disable: str | Iterable[str] = (),
) -> Model:
    """Opens the pack that `compile` wrote into the folder `path`. It takes `load`'s options."""
    manifest = read_manifest(path)
    model_of(manifest)
    return Model(open_session(manifest, threads, cores, on, None, recipe, disable), manifest)


def model_of(manifest: Manifest) -> ListedModel:
    if not manifest.model:
        raise PackError(
            f"the pack {manifest.folder} holds no model: make one with emll-tvm compile"
        )
    return manifest.model


class Model:
    """A compiled model, which `load_model` opens. Threads may share one."""

    def __init__(self, session: Session, manifest: Manifest) -> None:
        self._session, self._listed = session, model_of(manifest)
        weakref.finalize(self, session.close)
        self.inputs = {port.name: _info(port) for port in self._listed.inputs}
        self.outputs = {port.name: _info(port) for port in self._listed.outputs}
        self._shapes: tuple[object, list[tuple[int, ...]]] = (None, [])  # of the last run
        try:
            source = _source(manifest, session.shares_files)
            self._handle = session.create("emll_open_model", source, self, "emll_close_model")
        except ValueError as error:
            session.close()
            raise PackError(f"cannot open the model in {manifest.folder}: {error}") from None
        info = struct("emll_info")()
        session.call("emll_get_info", info)
        self.threads: int = info.threads
        self.features: tuple[str, ...] = tuple(filter(None, info.features.decode().split(",")))

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Takes the inputs by name, and gives the outputs by name, in the model's order."""
        run, outputs = self._describe(inputs)
        self._session.call_plain("emll_run_model", self._handle, run)
        return outputs

    def _describe(self, inputs: Mapping[str, ArrayLike]) -> tuple[Descriptor, dict[str, Array]]:
        """An emll_run_desc, and the arrays that it will fill."""
        checks.require("inputs", inputs, Mapping, "a dict from names to arrays")
        if unknown := [name for name in inputs if name not in self.inputs]:
            names = checks.either(map(shown, self.inputs)) if self.inputs else "none"
            raise ValueError(f"the model has no input {shown(str(unknown[0]))}; it takes {names}")
        arrays = [_input(name, inputs, info.dtype) for name, info in self.inputs.items()]
        tensors = [Descriptor(_tensor(x), {"data": x}) for x in arrays]
        pairs = zip(self.outputs.items(), self._output_shapes(arrays), strict=True)
        outputs = {name: np.empty(shape, info.dtype) for (name, info), shape in pairs}
        results = [Descriptor(_tensor(x), writes={"data": x}) for x in outputs.values()]
        return _run_desc(tensors, results), outputs

    def _output_shapes(self, arrays: list[Array]) -> list[tuple[int, ...]]:
        given, (known, shapes) = [x.shape for x in arrays], self._shapes
        if given != known:
            outputs = [Descriptor(_Tensor()) for _ in self.outputs]
            run = _run_desc([Descriptor(_tensor(x)) for x in arrays], outputs)
            self._session.call_plain("emll_shape_outputs", self._handle, run)
            shapes = [tuple(x.struct.shape[: x.struct.rank]) for x in outputs]
            self._shapes = given, shapes
        return shapes

    def close(self) -> None:
        """Frees the model and ends its threads. Runs that are under way finish first."""
        self._session.close()

    def __repr__(self) -> str:
        return f"<emll_tvm.Model from {[*self.inputs]} to {[*self.outputs]}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise TypeError("a loaded model cannot be copied or pickled: load it again")


def _info(port: ListedPort) -> TensorInfo:
    pairs = zip(port.lowest, port.highest, strict=True)
    return TensorInfo(
        np.dtype(port.dtype), tuple(a if a == b else range(a, b + 1) for a, b in pairs)
    )


def _source(manifest: Manifest, shares_files: bool) -> Descriptor:
    desc, file = struct("emll_model_desc")(), manifest.file(WEIGHTS_FILE)
    if shares_files:
        return Descriptor(desc, {"path": c_string(os.fsencode(file))})
    data = np.fromfile(file, np.uint8)
    desc.flags, desc.size, desc.runs = constant("EMLL_COPY_WEIGHTS"), len(data), 1
    return Descriptor(desc, {"memory": data})


def _input(name: str, inputs: Mapping[str, ArrayLike], dtype: DType) -> Array:
    """Python's numbers and lists are converted. A numpy array must already have the type."""
    subject = f"the input {shown(name)}"
    if name not in inputs:
        raise ValueError(f"{subject} is missing")
    value = inputs[name]
    if type(value) in (bool, int, float, list, tuple):
        given = checks.any_array(subject, value)
        value = given.astype(dtype) if given.dtype.kind in "biuf" else given
        if dtype.kind != "f" and not np.array_equal(value, given):
            raise ValueError(f"{subject} does not fit in {dtype}")
    array = checks.as_array(subject, value, [dtype])
    if array.ndim > MAX_RANK:
        raise ValueError(f"{subject} has {array.ndim} axes")
    return dense(array)


def _tensor(array: Array) -> Any:
    tensor = _Tensor(bytes=array.nbytes, type=constant(c_type(array.dtype.name)), rank=array.ndim)
    tensor.shape[: array.ndim] = array.shape
    return tensor


def _run_desc(inputs: list[Descriptor], outputs: list[Descriptor]) -> Descriptor:
    desc = struct("emll_run_desc")(input_count=len(inputs), output_count=len(outputs))
    return Descriptor(desc, {"inputs": inputs, "outputs": outputs})
