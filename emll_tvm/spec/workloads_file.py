"""Reads a workloads file: a CSV of layers, with the columns type, m, n, k and perhaps threads."""

import codecs
import csv
import io
import os
import re

from emll_tvm.spec.limits import MAX_THREADS
from emll_tvm.spec.workloads import LAYER_TYPES, Workload

MAX_FILE_BYTES = 2**22
MAX_ELEMENTS = 2**28  # of each matrix, since bench fills it and multiplies it in numpy

_REQUIRED = ("type", "m", "n", "k")
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]$|N/A$)")  # but not a formula's error, such as #REF!
_GROUP_MARKS = re.compile(r"[,.'\s]")
# A whole number, perhaps in groups of three digits, and perhaps with a fraction of zeros.
_NUMBER = re.compile(
    rf"\+?([1-9]\d{{0,2}}(?:{_GROUP_MARKS.pattern}\d{{3}}){{1,5}}|\d{{1,18}})(?:[.,]0*)?"
)
_EXPONENT = re.compile(r"([1-9])(?:[.,](\d+))?[eE]\+?(\d{1,2})")


def read_workloads(path: str | os.PathLike[str]) -> list[Workload]:
    """Returns each workload once, in the file's order. Raises ValueError."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise ValueError(f"a workloads file may have at most {MAX_FILE_BYTES >> 20} MiB")
        return _parse(_decode(data).replace("\ufeff", ""))  # byte-order marks of joined files
    except OSError as error:
        raise ValueError(f"cannot read {os.fspath(path)}: {error.strerror}") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        return data.decode()
    except UnicodeDecodeError:
        # Windows' code pages agree on all that we read: ASCII, and the space in 1 024.
        return data.removeprefix(codecs.BOM_UTF8).decode("latin-1")


def _parse(text: str) -> list[Workload]:
    delimiter, header = _find_header(text)
    rows = _rows(text, delimiter)
    if _rows(f"{text}\nend", delimiter)[-1] != ["end"]:  # an open quotation swallows later rows
        raise ValueError(f"row {len(rows)} opens a quotation mark, and nothing closes it")
    names = _names(rows[header])
    for name in Workload._fields:
        if names.count(name) > 1:
            raise ValueError(f"row {header + 1} has two columns named {name}")
    workloads = []
    for number, row in enumerate(rows[header + 1 :], start=header + 2):
        if not any(row) or _COMMENT.match(row[0]) or _names(row) == names:
            continue
        if any(row[len(names) :]):  # such as 1,024 without quotes, which shifts the later cells
            raise ValueError(f"row {number} has more cells than the header has columns")
        workloads.append(_workload(dict(zip(names, row, strict=False)), number, delimiter))
    if not workloads:
        raise ValueError("there is no workload under the header")
    return list(dict.fromkeys(workloads))


def _rows(text: str, delimiter: str) -> list[list[str]]:
    lines = io.StringIO(text, newline=None)
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in rows]


def _names(row: list[str]) -> list[str]:
    return [cell.lower() for cell in row]


def _find_header(text: str) -> tuple[str, int]:
    """The delimiter with which a row names the columns, and that row's index."""
    missing = list(_REQUIRED)
    for delimiter in ",;\t|":
        for index, row in enumerate(_rows(text, delimiter)):
            names = _names(row)
            missing = min(missing, [name for name in _REQUIRED if name not in names], key=len)
            if not missing:
                return delimiter, index
    if len(missing) <= 2:
        raise ValueError(f"the header has no column {' or '.join(missing)}")
    raise ValueError("no row names the columns type, m, n and k; is this a CSV file?")


def _workload(cells: dict[str, str], row: int, delimiter: str) -> Workload:
    def bad(column: str, problem: str) -> ValueError:
        cell = cells.get(column, "")
        shown = repr(cell if len(cell) <= 40 else cell[:40] + "...") if cell else "empty"
        return ValueError(f"row {row}, column {column} is {shown}; {problem}")

    def count(column: str, limit: int) -> int:
        cell = cells.get(column, "")
        if re.fullmatch(r"[1-9]\d{0,2}\.000" if delimiter == "," else r"[1-9]\d{0,2}[.,]000", cell):
            raise bad(column, f"write {cell[:-4]} or {cell[:-4]}000, whichever you mean")
        if exponent := _EXPONENT.fullmatch(cell):
            digits, length = exponent[1] + (exponent[2] or ""), int(exponent[3]) + 1
            if len(digits) < length:
                raise bad(column, "that may have been rounded, so write the number in full")
            cell = cell if digits[length:].strip("0") else digits[:length]
        match = _NUMBER.fullmatch(cell)
        value = int(_GROUP_MARKS.sub("", match[1])) if match else 0
        # With commas between the cells, a point is a decimal one.
        if not 1 <= value <= limit or (delimiter == "," and match and "." in match[1]):
            raise bad(column, f"it must be a whole number from 1 to {limit}")
        return value

    type_name = cells.get("type", "").lower()
    if type_name not in LAYER_TYPES:
        plain = ", ".join(name for name in LAYER_TYPES if not LAYER_TYPES[name].packed)
        packed = "each also with a final p for packed weights, and f32s8p and f32s4p"
        raise bad("type", f"the types are {plain}, {packed}")
    m, n, k = (count(column, MAX_ELEMENTS) for column in "mnk")
    if max(m * k, n * k, m * n) > MAX_ELEMENTS:
        raise ValueError(f"row {row} is too large: a matrix may have at most 2**28 elements")
    threads = count("threads", MAX_THREADS) if cells.get("threads") else 1
    return Workload(type_name, m, n, k, threads)
