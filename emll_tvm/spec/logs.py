"""Reads and appends to tuning logs, and finds the choices that a pack is built with."""

import json
import os
import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from emll_tvm.spec.recipes import data_folder, visible_files
from emll_tvm.spec.records import FORMAT, GPU_RECIPE, Choice, Record, Testbed, from_json, to_json
from emll_tvm.spec.workloads import Workload

MAX_LOG_BYTES = 256 << 20  # over half a million trials
_RECORD_START = f'{{"format":"{FORMAT}"'
_FILLER = re.compile("[\0\ufeff]")  # each of several joined files may have a byte-order mark


def read_log(path: Path) -> list[Record]:
    try:
        with path.open(encoding="utf-8", errors="replace") as file:
            text = file.read(MAX_LOG_BYTES + 1)
    except OSError as error:
        raise ValueError(f"cannot read the log {path}: {error.strerror}") from None
    if len(text) > MAX_LOG_BYTES:
        raise ValueError(f"the log {path} is over {MAX_LOG_BYTES >> 20} MiB: start another")
    records: list[Record] = []
    for number, line in enumerate(text.split("\n"), start=1):
        try:
            records += map(from_json, _whole_records(line))
        except ValueError as problem:
            raise ValueError(f"line {number} of the log {path} {problem}") from None
    return records


def _whole_records(line: str) -> Iterator[object]:
    """The complete records on a line.

    A run that was stopped leaves half a record, and a power cut leaves zero bytes. If `cat` then
    joins two logs, a whole record follows on the same line.
    """
    first, *others = _FILLER.sub("", line).strip().split(_RECORD_START)
    for text in (first, *(_RECORD_START + other for other in others)):
        try:
            yield json.loads(text)
        except (ValueError, RecursionError) as error:
            if "\ufffd" in text:
                raise ValueError("is not a tuning record in UTF-8: save the log as that") from None
            if not _RECORD_START.startswith(text[: len(_RECORD_START)]):
                raise ValueError("is not a tuning record") from None
            if not _is_cut_short(error):
                raise ValueError(f"is damaged: {getattr(error, 'msg', error)}") from None


def _is_cut_short(error: Exception) -> bool:
    """Whether the text is right as far as it goes. It may end within a string or a number."""
    return isinstance(error, json.JSONDecodeError) and bool(
        error.msg.startswith("Unterminated") or re.fullmatch(r"[\w.+\\-]*", error.doc[error.pos :])
    )


class Log(ExitStack):
    """Open for appending, from any thread. `records` holds those of earlier runs too."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path, self._lock = path, threading.Lock()
        try:
            if path.exists() and not path.is_file():  # reading a pipe or a terminal would never end
                raise OSError(0, "it is not a file")
            self.records = read_log(path) if path.exists() else []
            self._by_workload = defaultdict[Workload, list[Record]](list)
            for record in self.records:
                self._by_workload[record.workload].append(record)
            self._file = self.enter_context(path.open("a+b", buffering=0))
            self._file.seek(max(self._file.tell() - 1, 0))
            self._separator = b"" if self._file.read(1) in (b"", b"\n") else b"\n"
        except OSError as error:
            raise self._unwritable(error) from None

    def append(self, record: Record) -> None:
        line = json.dumps(to_json(record), separators=(",", ":")).encode() + b"\n"
        with self._lock:
            try:
                unwritten, self._separator = self._separator + line, b""
                while unwritten:
                    unwritten = unwritten[self._file.write(unwritten) :]
                os.fsync(self._file.fileno())
            except OSError as error:
                raise self._unwritable(error) from None
            self.records.append(record)
            self._by_workload[record.workload].append(record)

    def records_of(self, workload: Workload) -> list[Record]:
        return self._by_workload[workload]

    def history(self, workload: Workload, core: Testbed, layer: str = "") -> list[Record]:
        return [r for r in self._by_workload[workload] if (r.core, r.layer) == (core, layer)]

    def _unwritable(self, error: OSError) -> ValueError:
        return ValueError(f"cannot write the log {self._path}: {error.strerror}")


def shipped_logs() -> list[Path]:
    return visible_files(data_folder("tuning_logs"), ".jsonl")


def choices_in(logs: Iterable[Path]) -> list[Choice]:
    return ranked(
        Choice(record, f"{record.core.source}, in {path.name}")
        for path in logs
        for record in read_log(path)
        if record.outcome == "chosen"
    )


def ranked(choices: Iterable[Choice]) -> list[Choice]:
    """Weakest first. A measured choice beats a modelled one, and otherwise the later one wins."""
    return sorted(choices, key=lambda choice: not choice.record.core.modelled)


def why_unused(
    choices: Sequence[Choice], recipes: Sequence[str], plans: Sequence[dict[str, Any]]
) -> str | None:
    """Why a pack holds no plan from one log's `choices`, or None if nothing is amiss.

    `recipes` and `plans` are the pack's. `recipes` includes GPU_RECIPE if it has GPU kernels.
    """
    chosen = [choice.record for choice in choices]
    if not chosen:
        return "in which no search has ended: run tune again, and it resumes"
    if not (cores := {record.core.recipe for record in chosen}) & set(recipes):
        if cores == {GPU_RECIPE}:
            return "which was tuned on a GPU: add --gpu opencl"
        return f"which was tuned on {' and '.join(sorted(cores))}"
    if any(record.plan for record in chosen) and not set(chosen) & set(map(from_json, plans)):
        if all(record.layer for record in chosen):
            return "which was tuned on a model: compile that one, with the same shapes and weights"
        return "since other logs outrank it, or the pack lacks its types or instructions"
    return None
