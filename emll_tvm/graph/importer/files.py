"""Reads an ONNX file, and the tensors in it and beside it."""

import math
import re
from collections.abc import Iterator
from functools import cache, partial
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from onnx import ModelProto, NodeProto, TensorProto, numpy_helper
from onnx.inliner import inline_local_functions

from emll_tvm.graph.ir.nodes import Constant, Node
from emll_tvm.spec.names import shown
from emll_tvm.spec.types import MODEL_TYPES, Array

MAX_FILE_BYTES = 2**31  # protobuf's own limit
_LONGEST_LOCATION = 255  # bytes, which every file system allows in a name
_REMARKS = re.compile("doc_string|denotation|metadata_props|producer_.*")  # which nothing reads
# Constants of these types are held in a wider one.
_WIDENED = {"bfloat16": "float32", "int4": "int8", "uint4": "uint8"}


def read_model(file: Path) -> ModelProto:
    """Its external data is not opened."""
    if not file.is_file():
        raise ValueError(
            "it is a folder: name a file in it" if file.is_dir() else "there is no such file"
        )
    if file.stat().st_size > MAX_FILE_BYTES:
        raise ValueError("it has over 2 GiB, which no ONNX file can")
    try:
        model = onnx.load(file, format="protobuf", load_external_data=False)
    except DecodeError:
        model = ModelProto()
    if not (model.HasField("graph") and model.opset_import):
        raise ValueError("it is cut short, or not an ONNX model")
    if not all(isinstance(name, str) for name in _names_in(model)):
        raise ValueError("it is damaged: a name in it is not UTF-8")
    try:
        return inline_local_functions(model) if model.functions else model
    except (onnx.checker.ValidationError, RuntimeError) as error:
        raise ValueError(f"its graph is not valid ONNX: {shown(str(error))}") from None


def _names_in(message: Message) -> Iterator[str | bytes]:
    """At any depth. protobuf gives bytes for a string that it cannot decode."""
    for field in _fields_with_names(message.DESCRIPTOR):
        value = getattr(message, field)
        if isinstance(value, Message):
            yield from _names_in(value) if message.HasField(field) else ()
            continue
        for each in [value] if isinstance(value, str | bytes) else value:
            yield from _names_in(each) if isinstance(each, Message) else [each]


@cache
def _fields_with_names(kind: Any) -> list[str]:
    holders = (x for x in kind.fields if x.type in (x.TYPE_STRING, x.TYPE_MESSAGE))
    return [field.name for field in holders if not _REMARKS.fullmatch(field.name)]


def needed_nodes(graph: onnx.GraphProto) -> list[NodeProto]:
    """Those that lead to an output, each after its inputs, and otherwise in the file's order."""
    makers = {name: n for n, node in enumerate(graph.node) for name in node.output if name}
    needs: dict[int, list[int]] = {}
    waiting = [makers[value.name] for value in graph.output if value.name in makers]
    while waiting:
        if (n := waiting.pop()) not in needs:
            needs[n] = [makers[name] for name in graph.node[n].input if name in makers]
            waiting += needs[n]
    order = sorted(needs)
    if any(earlier >= n for n in needs for earlier in needs[n]):
        try:
            order = list(TopologicalSorter(needs).static_order())
        except CycleError:
            raise ValueError("its graph has a circle") from None
    return [graph.node[n] for n in order]


def type_name(number: int) -> str:
    try:
        return str(onnx.helper.tensor_dtype_to_np_dtype(number).name).replace("object", "string")
    except KeyError:
        raise ValueError(f"the type {number} is none of ONNX's") from None


def dtype_of(number: int) -> str:
    if (name := type_name(number)) not in MODEL_TYPES:
        raise ValueError(f"tensors of {name} are not supported")
    return name


def tensor_node(tensor: TensorProto, model_file: Path) -> Node:
    name, shape = type_name(tensor.data_type), tuple(tensor.dims)
    dtype = _WIDENED.get(name) or dtype_of(tensor.data_type)
    if min(shape, default=0) < 0:
        raise ValueError(f"the tensor {shown(tensor.name)} has a negative extent")
    if tensor.data_location == TensorProto.EXTERNAL:
        bits = 4 if name.endswith("int4") else 16 if name == "bfloat16" else 0
        size = -(-math.prod(shape) * (bits or 8 * np.dtype(dtype).itemsize) // 8)
        read = partial(_mapped, tensor, dtype, *_external(tensor, model_file, size), size)
    else:
        read = partial(_embedded, tensor, dtype)
        read()  # so that damage shows before anything is compiled
    return Node(Constant(read, name in _WIDENED), (), shape, dtype)


def _embedded(tensor: TensorProto, dtype: str) -> Array:
    try:
        return np.asarray(numpy_helper.to_array(tensor), dtype)
    except (ValueError, TypeError):
        raise ValueError(f"the data of the tensor {shown(tensor.name)} is damaged") from None


def _external(tensor: TensorProto, model_file: Path, size: int) -> tuple[Path, int]:
    """The file and the offset. A download cache links both files into another folder."""
    fields = {entry.key: entry.value for entry in tensor.external_data}
    location, start = fields.get("location", ""), fields.get("offset", "0")
    if not start.isdecimal() or "\0" in location or len(location.encode()) > _LONGEST_LOCATION:
        raise ValueError(f"the place of the tensor {shown(tensor.name)} is damaged")
    file, offset = (model_file.parent / location).resolve(), int(start)
    subject = f"the weights' file {shown(location)}"
    folders = (model_file.parent.resolve(), model_file.resolve().parent)
    if not any(map(file.is_relative_to, folders)):
        raise ValueError(f"{subject} lies outside the model's folder")
    if not file.is_file():
        raise ValueError(f"{subject} is missing: it belongs beside the model")
    if not 0 <= offset <= file.stat().st_size - size:
        raise ValueError(f"{subject} is cut short, within the tensor {shown(tensor.name)}")
    return file, offset


def _mapped(tensor: TensorProto, dtype: str, file: Path, offset: int, size: int) -> Array:
    data = np.asarray(np.memmap(file, np.uint8, "r", offset, size)) if size else np.empty(0, "B")
    if type_name(tensor.data_type) == dtype:
        return data.view(dtype).reshape(tuple(tensor.dims))
    whole = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data.tobytes())
    return _embedded(whole, dtype)
