"""From a model, in whichever format, to its workloads."""

import os
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path

from emll_tvm.graph.survey.findings import FLOAT_TYPES, QUANTIZED_TYPES, Survey, require_package
from emll_tvm.spec.workloads import Workload
from emll_tvm.spec.workloads_file import MAX_ELEMENTS

_INDEX = ".safetensors.index.json"
_PICKLE = "a pickle, which could run code and is never opened"
_FOREIGN_SUFFIXES = (".bin", ".ckpt", ".gguf", ".h5", ".ort", ".pkl", ".pt", ".pth", ".tflite")
# The marks of formats that we do not read, by their offset in the file.
_FOREIGN_MARKS = {
    (0, b"PK\3\4"): "a zip archive, as PyTorch's pickles are, and is never opened",
    **{(0, bytes([0x80, protocol])): _PICKLE for protocol in range(2, 6)},
    (0, b"GGUF"): "a GGUF file",
    (0, b"\x89HDF"): "an HDF5 file",
    (4, b"ORTM"): "in ONNX Runtime's own format",
    (4, b"TFL3"): "a TFLite model",
    (0, b"version https://git-lfs"): "a Git LFS pointer, which `git lfs pull` replaces",
}


def is_model(path: str | os.PathLike[str]) -> bool:
    """Tells a model from a workloads file. It opens no pipe, which can be read only once."""
    if os.fspath(path).lower().endswith((".onnx", ".safetensors", _INDEX, *_FOREIGN_SUFFIXES)):
        return True
    readable = os.path.isfile(path) and os.access(path, os.R_OK)
    return os.path.isdir(path) or (readable and _marked_format(_head(Path(path))) is not None)


def model_workloads(
    path: str | os.PathLike[str],
    rows: Sequence[int] = (1,),
    weights: str | None = None,
    k_first: bool = False,
    note: Callable[[str], None] = lambda _: None,
) -> list[Workload]:
    """Returns each layer once, in the model's order. Raises ValueError.

    `weights` is what float weights will be quantized to. `k_first` says that those in safetensors
    are stored [K, N].
    """
    quantized = QUANTIZED_TYPES.get(str(weights).lower())
    if weights is not None and not quantized:
        raise ValueError(f"weights is {weights!r}; it can be {' or '.join(QUANTIZED_TYPES)}")
    try:
        survey = _survey(Path(path), k_first)
        if not survey.products:
            problem = "it has no matrix product with a constant weight"
            raise ValueError("; ".join([problem, *survey.notes]))
    except OSError as error:
        raise ValueError(f"cannot read {os.fspath(path)}: {error.strerror or error}") from None
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None
    widest = max(max(each.n, each.k) for each in survey.products)
    if max(rows) * widest > MAX_ELEMENTS:
        raise ValueError(
            f"{max(rows)} rows are too many for a layer {widest} wide: a matrix may have at most "
            "2**28 elements"
        )
    for text in survey.notes:
        note(text)
    if quantized and not any(each.type in FLOAT_TYPES.values() for each in survey.products):
        note(f"--weights {weights} does nothing here, since the weights are quantized already")
    types = dict.fromkeys(FLOAT_TYPES.values(), quantized) if quantized else {}
    layers = (Workload(types.get(t, t), m, n, k) for t, n, k in survey.products for m in rows)
    return list(dict.fromkeys(layers))


def _survey(path: Path, k_first: bool) -> Survey:
    files = _model_in(path) if path.is_dir() else [path]
    found = _format(files[0])
    if found == "onnx":
        if k_first:
            raise ValueError("--layout is for safetensors; an ONNX graph gives its own")
        require_package("onnx")
        from emll_tvm.graph.survey.onnx_files import survey_onnx

        return survey_onnx(files[0])
    require_package("safetensors")
    from emll_tvm.graph.survey.safetensors_files import shards_of, survey_safetensors

    return survey_safetensors(shards_of(files[0]) if found == "index" else files, k_first)


def _model_in(folder: Path) -> list[Path]:
    """Hugging Face keeps a model in onnx/model.onnx, with its quantized forms beside it."""
    for where, suffix in product((folder, folder / "onnx"), (_INDEX, ".safetensors", ".onnx")):
        if files := sorted(where.glob(f"[!.]*{suffix}")):
            if where != folder and where / "model.onnx" in files:
                return [where / "model.onnx"]
            if len(files) > 1 and suffix != ".safetensors":
                example = files[0].relative_to(folder)
                raise ValueError(f"it holds several models: name one, such as {example}")
            return files
    raise ValueError("this folder holds no .safetensors or .onnx file")


def _format(file: Path) -> str:
    """The first bytes decide before the name does, since a cache may name a file by its hash."""
    head, name = _head(file), file.name.lower()
    if found := _marked_format(head):
        return found
    for (offset, mark), foreign in _FOREIGN_MARKS.items():
        if head.startswith(mark, offset):
            raise ValueError(f"it is {foreign}; models are read as ONNX or safetensors")
    for suffix, found in ((".onnx", "onnx"), (".safetensors", "safetensors"), (_INDEX, "index")):
        if name.endswith(suffix):
            return found
    raise ValueError("it is neither an ONNX model nor safetensors")


def _marked_format(head: bytes) -> str | None:
    # A header's length, which is far below 2**32, and the start of its JSON.
    if head[4:9] == b"\0\0\0\0{":
        return "safetensors"
    return "onnx" if head.startswith(b"\x08") else None  # the tag of ir_version


def _head(file: Path) -> bytes:
    if file.exists() and not file.is_file():
        raise ValueError("a model must be a file, and not a pipe or a device")
    with file.open("rb") as stream:
        return stream.read(32)
