"""Reads the headers of safetensors files. They hold no graph, so names tell what a matrix is."""

import json
import re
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
_NOT_A_WEIGHT = re.compile(r"(.*_)?(bias|biases|scales?|zeros?|qzeros|mask|ids)(_inv|_table)?")


def survey_safetensors(files: list[Path], k_first: bool) -> Survey:
    survey = Survey()
    for file in files:
        for name, dtype, shape in _tensors(file):
            role = name.lower().removesuffix(".weight").rpartition(".")[2]
            if len(shape) < 2 or _NOT_A_WEIGHT.fullmatch(role):
                continue
            if _TABLE.fullmatch(role):
                survey.skip(name, "it is an embedding table; a head that shares one is not listed")
            elif len(shape) > 2:
                survey.skip(name, "it has more than two dimensions")
            elif dtype not in _TYPES:
                survey.skip(name, f"no type of workload has {dtype} weights")
            else:
                n, k = shape[::-1] if k_first else shape
                survey.add(name, WeightShape(_TYPES[dtype], n, k))
    return survey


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
