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


def statement(record):
    source = "float" if record.input.dtype.kind == "f" else f"{record.input.dtype}_t"
    target = f"{record.output.dtype}_t"
    results = ["&scale", "&zero"] if "asymmetric" in record.function else ["&scale"]
    results = ", ".join(reversed(results) if source == "float" else results)
    x, expected = (", ".join(map(repr, a.tolist())) for a in (record.input, record.output))
    return (
        f"{{ {source} in[] = {{{x}}}; {target} out[{len(record.input)}], zero = 0; "
        f"float scale = {record.input_scale}; "
        f"{record.function}(in, out, {results}, {len(record.input)}, {record.lo}, {record.hi}); "
        f"HOLDS({target}, out, {expected}); "
        f"EXPECT(scale == (float){record.scale} && zero == {record.zero_point}); }}\n"
    )
