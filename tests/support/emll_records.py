"""Calls recorded from EMLL 4ceb695 on AArch64."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np

QUANTIZED = ("u1", "u2", "i1", "i2")


def _read(line):
    record = SimpleNamespace(**{"input_scale": 1} | json.loads(line))
    source, target = re.findall(r"\d+", record.function)
    source = f"{'int' if record.function.startswith('re') else 'float'}{source}"
    target = f"{'uint' if 'asymmetric' in record.function else 'int'}{target}"
    record.input, record.output = np.array(record.input, source), np.array(record.output, target)
    record.limits = (record.lo, record.hi) if record.lo <= record.hi else None
    return record


RECORDS = list(map(_read, (Path(__file__).parents[1] / "data/emll.jsonl").read_text().splitlines()))
