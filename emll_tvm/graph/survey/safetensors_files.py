"""Reads the headers of safetensors files. They hold no graph, so names tell what a matrix is."""

import json
import re
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from emll_tvm.graph.survey.findings import FLOAT_TYPES, QUANTIZED_TYPES, Survey, WeightShape
from emll_tvm.spec.names import shown

MAX_INDEX_BYTES = 2**27

_TYPES = {
    "F32": FLOAT_TYPES["float32"],
    "F16": FLOAT_TYPES["float16"],
    "BF16": FLOAT_TYPES["bfloat16"],
    "I8": QUANTIZED_TYPES["int8"],
}
# These match a tensor's own name, or its module's if that is just "weight".
_TABLE = re.compile(
    r"(.*_)?(emb|embeds?|embeddings?)(_tokens|_positions?|_in|_table)?|wte|wpe|shared|codebook"
)
_TOKENS = re.compile(r"embed_tokens|wte|shared|(word|tok|token)_embeddings?|embed_in")
_HEAD = re.compile(r"(^|\.)(lm_head|embed_out|predictions|predictions\.decoder)\.(weight|bias)$")
_WITH_HEAD = re.compile("LMHead|CausalLM|MaskedLM|Generation")  # in the name of an architecture
_NOT_A_WEIGHT = re.compile(r"(.*_)?(bias|biases|scales?|zeros?|qzeros|mask|ids)(_inv|_table)?")


def survey_safetensors(files: list[Path], k_first: bool) -> Survey:
    survey, tensors = Survey(), [tensor for file in files for tensor in _tensors(file)]
    has_tied_head = _has_tied_head(files[0].parent, [(name, shape) for name, _, shape in tensors])
    for name, dtype, shape in tensors:
        if len(shape) < 2 or _NOT_A_WEIGHT.fullmatch(role := _role(name)):
            continue
        is_head = has_tied_head and _TOKENS.fullmatch(role)
        if _TABLE.fullmatch(role) and not is_head:
            survey.skip(name, "it is an embedding table")
        elif len(shape) > 2:
            survey.skip(name, "it has more than two dimensions")
        elif dtype not in _TYPES:
            survey.skip(name, f"no type of workload has {dtype} weights")
        else:
            n, k = shape[::-1] if k_first and not is_head else shape
            survey.add(name, WeightShape(_TYPES[dtype], n, k))
    return survey


def _role(name: str) -> str:
    return name.lower().removesuffix(".weight").rpartition(".")[2]


def _has_tied_head(folder: Path, tensors: list[tuple[str, list[int]]]) -> bool:
    """Whether the table of tokens is the last layer's weight too. The file then holds it once."""
    heads = [shape for name, shape in tensors if _HEAD.search(name)]
    if any(len(shape) == 2 for shape in heads):
        return False
    with suppress(OSError, ValueError, RecursionError, LookupError, TypeError):
        config = json.loads((folder / "config.json").read_bytes())
        if config["architectures"] and not _WITH_HEAD.search(config["architectures"][0]):
            return False
        return bool(config.get("tie_word_embeddings", True))
    # An encoder names its table otherwise, and has a head only if it holds that one's bias.
    return bool(heads) or any(
        _role(name) in ("embed_tokens", "wte", "shared") for name, _ in tensors
    )


def shards_of(index: Path) -> list[Path]:
    if index.stat().st_size > MAX_INDEX_BYTES:
        raise ValueError(f"an index may have at most {MAX_INDEX_BYTES >> 20} MiB")
    try:
        names = set(json.loads(index.read_bytes())["weight_map"].values())
        shards = sorted(index.parent / name for name in names)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ValueError(
            "it is cut short, or no index of safetensors shards: JSON with a weight_map"
        ) from None
    for shard in shards:
        if not shard.is_file():
            raise ValueError(f"its shard {shown(shard.name)} is missing")
    return shards


def _tensors(file: Path) -> list[tuple[str, str, list[int]]]:
    try:
        with safe_open(file, framework="numpy") as tensors:
            slices = {name: tensors.get_slice(name) for name in tensors.keys()}  # noqa: SIM118
            return [(name, part.get_dtype(), part.get_shape()) for name, part in slices.items()]
    except SafetensorError as error:
        raise ValueError(f"{shown(file.name)} is cut short, or not safetensors ({error})") from None
