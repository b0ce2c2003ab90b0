"""Runs an ONNX file on this computer, as the reference for the pack that it was compiled to."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from emll_tvm.graph.importer.files import read_model
from emll_tvm.spec.names import printable
from emll_tvm.spec.types import Array

# onnxruntime refuses a version newer than itself, even of a file that uses nothing new.
_KNOWN_IR_VERSION = 10
_ONLY_FATAL = 4
_MOST_TOLD = 300  # characters of a library's message
# The integer products, with the places of a's zero point, of the weights and of their zero point.
_PRODUCTS = {
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm"), (2, 3, 5)),
    **dict.fromkeys(("MatMulInteger", "ConvInteger"), (2, 1, 3)),
    "MatMulIntegerToFloat": (4, 1, 5),
    "DynamicQuantizeMatMul": (0, 1, 3),  # which quantizes a to uint8 itself
}


class OnnxReference:
    """Gives the tensors `wanted`, or those of them that the file's nodes compute."""

    def __init__(self, file: Path, wanted: Iterable[str]) -> None:
        try:
            model = read_model(file)
        except OSError as error:
            raise ValueError(f"cannot read {file}: {error.strerror or error}") from None
        except ValueError as error:
            raise ValueError(f"{file}: {error}") from None
        graph = model.graph
        self._file, outputs = file, {value.name for value in graph.output}
        known = outputs | {name for node in graph.node for name in node.output}
        self.names = [x for x in dict.fromkeys(wanted) if x in known]
        graph.output.extend(onnx.ValueInfoProto(name=x) for x in self.names if x not in outputs)
        folder = _follow_links(graph, file)
        # Neither library has a base class for its errors.
        try:
            self._runner, self.engine = _session(model, folder), "onnxruntime"
        except Exception as refusal:
            try:
                self._runner, self.engine = _evaluator(model, folder), "onnx's reference evaluator"
            except Exception:
                raise ValueError(f"onnxruntime cannot load {file}: {_brief(refusal)}") from None

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        try:
            results = self._runner.run(self.names, dict(inputs))
        except Exception as error:
            raise ValueError(f"{self.engine} cannot run {self._file}: {_brief(error)}") from None
        return dict(zip(self.names, map(np.asarray, results), strict=False))


def _follow_links(graph: onnx.GraphProto, file: Path) -> str:
    """Gives the folder of the external data, and names each file as it is called there.

    A download cache links the model and its data into another folder, which onnxruntime refuses.
    """
    tensors = [*graph.initializer, *(x.t for node in graph.node for x in node.attribute)]
    entries = [x for tensor in tensors for x in tensor.external_data if x.key == "location"]
    targets = [(file.parent / entry.value).resolve() for entry in entries]
    folder = file.resolve().parent
    if not all(target.is_relative_to(folder) for target in targets):
        return str(file.parent.resolve())
    for entry, target in zip(entries, targets, strict=True):
        entry.value = str(target.relative_to(folder))
    return str(folder)


def with_unsigned_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """An equal model. Without VNNI, onnxruntime's products of uint8 by int8 saturate on x86-64."""
    made, make = onnx.ModelProto(), onnx.helper.make_node
    made.CopyFrom(model)
    del made.graph.node[:]
    signed = {x.name for x in model.graph.initializer if x.data_type == onnx.TensorProto.INT8}

    def add(operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"unsigned weights {len(made.graph.node)}"
        made.graph.node.append(make(operator, inputs, [name], **attributes))
        return name

    def unsigned(name: str) -> str:
        moved = add("Constant", value=onnx.numpy_helper.from_array(np.array(128, np.int32)))
        moved = add("Add", add("Cast", name, to=onnx.TensorProto.INT32), moved) if name else moved
        return add("Cast", moved, to=onnx.TensorProto.UINT8)

    for node in model.graph.node:
        a_zero, *weights = _PRODUCTS.get(node.op_type, (0,))
        inputs = [*node.input, *[""] * (max(weights, default=0) + 1 - len(node.input))]
        if weights and inputs[weights[0]] in signed and inputs[a_zero] not in {"", *signed}:
            inputs = [unsigned(x) if n in weights else x for n, x in enumerate(inputs)]
            made.graph.node.append(node)
            made.graph.node[-1].input[:] = inputs
        else:
            made.graph.node.append(node)
    return made


def _session(model: onnx.ModelProto, folder: str) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.set_default_logger_severity(_ONLY_FATAL)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _ONLY_FATAL
    # Its fusions round differently, and would depend on which tensors are wanted.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    model.ir_version = min(model.ir_version, _KNOWN_IR_VERSION)
    return onnxruntime.InferenceSession(
        with_unsigned_weights(model).SerializeToString(),
        options,
        ["CPUExecutionProvider"],
        enable_fallback=False,
    )


def _evaluator(model: onnx.ModelProto, folder: str) -> Any:
    from onnx.reference import ReferenceEvaluator

    onnx.load_external_data_for_model(model, folder)
    return ReferenceEvaluator(model)


def _brief(error: Exception) -> str:
    return printable(" ".join(str(error).split())[:_MOST_TOLD])
