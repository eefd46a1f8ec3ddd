"""Reads an `eval_measurements.csv`, as it was logged or as a spreadsheet saved it."""

import contextlib
import csv
import itertools
import math
import operator
import re
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from algoperf.errors import InputError
from algoperf.runlog.measurements import EVALS, Table
from algoperf.runlog.versioned import read_text

_ORDER = ("score", "global_step")
_OPTIONAL = ("examples", "accumulated_data_selection_time", "model_examples")
_RESUME_TIME = "accumulated_resume_time"
_WHOLE = ("global_step", "examples", "model_examples")
_DELIMITERS = ",;\t|"
_HEADER = re.compile(r"\bglobal_step\b", re.IGNORECASE)
_NO_VALUE = {"", "na", "n/a", "#n/a", "#num!", "null", "none"}
_DECIMAL_POINT = re.compile(r"\d\.\d")
_TOO_PRECISE_TO_MATTER = re.compile(r"[.,]\d{8}")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]000")


class Curve(NamedTuple):
    """A trial's evals in order of time. A column that was not logged is empty."""

    seconds: Sequence[float] = ()
    steps: Sequence[float] = ()
    values: Sequence[float] = ()
    examples: Sequence[float] = ()
    data_seconds: Sequence[float] = ()
    model_examples: Sequence[float] = ()
    net_seconds: Sequence[float] = ()
    """The seconds, less those that were spent compiling again after a resume."""

    def costs(self, cost: str) -> Sequence[float]:
        return getattr(self, cost)


def eval_rows(folder: Path) -> list[dict[str, str]]:
    """A trial's evals as text, without the empty cells."""
    return list(Table(folder / EVALS).rows())


def read_curve(path: Path, metric: str, skipped: list[str]) -> Curve:
    required = (*_ORDER, f"validation/{metric}")
    columns = read_columns(path, required, (*_OPTIONAL, _RESUME_TIME), skipped)
    # A column has gaps if the trial was begun by a release that did not log it.
    counts = (columns[name] if _are_counts(columns[name]) else () for name in _OPTIONAL)
    net_seconds = _net_seconds(path, columns["score"], columns[_RESUME_TIME])
    return Curve._make([*(columns[name] for name in required), *counts, net_seconds])


def read_columns(
    path: Path, required: Sequence[str], optional: Sequence[str], skipped: list[str]
) -> dict[str, Sequence[float]]:
    """The named columns in order of time. An optional one that is absent is empty.

    A last row that is cut off is noted in `skipped`. Any other fault is an error.
    """
    text = read_text(path)
    header, rows = _split(path, text)
    header = [name.lower() for name in header]
    used = {}
    for name in (*_ORDER, *required, *optional):
        if header.count(name.lower()) > 1:
            raise InputError(f"{path} has two columns named {name}.")
        if name.lower() in header:
            used[name] = header.index(name.lower())
        elif name in (*_ORDER, *required):
            raise InputError(f"{path} has no column {name}.")
    if rows and (fault := _tear(rows, len(header), max(used.values()), text)):
        skipped.append(f"{path}, line {rows.popitem()[0]}: the last row {fault}.")
    if not rows:
        raise InputError(f"{path} has no rows.")
    for line, row in rows.items():
        if len(row) != len(header):
            raise InputError(
                f"{path}, line {line}: {len(row)} cells under {len(header)} headings. Is the row "
                "cut off, or does the file use commas both within numbers and between them?"
            )
    columns = {name: _numbers(path, name, rows, index) for name, index in used.items()}
    for name in _ORDER:
        for line, number in zip(rows, columns[name], strict=True):
            if not 0 <= number < math.inf:
                raise InputError(f"{path}, line {line}: {name} must be a number from 0 up.")
    keys = list(zip(columns["score"], columns["global_step"], strict=True))
    order = sorted(range(len(keys)), key=keys.__getitem__)
    ordered = {name: array("d", [cells[i] for i in order]) for name, cells in columns.items()}
    return {name: ordered.get(name, ()) for name in (*required, *optional)}


def _net_seconds(path: Path, seconds: Sequence[float], lost: Sequence[float]) -> Sequence[float]:
    if not any(lost):
        return seconds
    lost = [0 if math.isnan(time) else time for time in lost]
    net = array("d", map(operator.sub, seconds, lost))
    if not _are_counts([*lost, *net]):
        raise InputError(f"{path}: {_RESUME_TIME} must be a number from 0 up to the score.")
    return net


def _split(path: Path, text: str) -> tuple[list[str], dict[int, list[str]]]:
    """Returns the headings, and the rows that are not blank by their line numbers."""
    if not text.strip():
        raise InputError(f"{path} is empty.")
    lines = text.split("\n")
    # A spreadsheet may put a title or `sep=;` first.
    start = next((index for index, line in enumerate(lines) if _HEADER.search(line)), None)
    if start is None:
        raise InputError(f"{path} has no column global_step.")
    delimiter = max(_DELIMITERS, key=lines[start].count)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    rows = {}
    try:
        header = next(reader)
        for row in reader:
            if any(map(str.strip, row)) and row != header:
                rows[start + reader.line_num] = row
    except csv.Error as error:
        raise InputError(f"{path}, line {start + reader.line_num}: {error}.") from None
    return [name.strip() for name in header], rows


def _tear(rows: dict[int, list[str]], width: int, last_used: int, text: str) -> str | None:
    line = next(reversed(rows))
    if len(rows[line]) < width:
        return "is cut off"
    # A loss of 0.19 that is cut to 0.1 would reach a target that the trial never did.
    is_open = last_used == width - 1 and line > text.count("\n")
    if is_open and not _TOO_PRECISE_TO_MATTER.search(rows[line][-1]):
        return "has no line end, so its last number may be cut off. If it is whole, add one"
    return None


def _numbers(path: Path, name: str, rows: dict[int, list[str]], index: int) -> list[float]:
    parse = int if name in _WHOLE else float
    with contextlib.suppress(ValueError, OverflowError):
        return [float(parse(row[index])) for row in rows.values()]
    has_points = any(map(_DECIMAL_POINT.search, itertools.chain(*rows.values())))
    return [
        _number(f"{path}, line {line}", name, row[index].strip(), has_points)
        for line, row in rows.items()
    ]


def _number(where: str, name: str, cell: str, file_has_points: bool) -> float:
    if cell.lower() in _NO_VALUE:
        return math.nan
    with contextlib.suppress(ValueError):
        # In a file that has decimal points, a comma may separate thousands.
        number = float(cell if file_has_points else cell.replace(",", "."))
        if name not in _WHOLE or not (number % 1 or _THOUSANDS.fullmatch(cell)):
            return number
    raise InputError(
        f"{where}: {name} is {cell[:40]!r}, which is not a plain number. Save the file with one "
        "kind of decimal mark, and with no thousands separators or units."
    )


def _are_counts(numbers: Sequence[float]) -> bool:
    return all(0 <= number < math.inf for number in numbers)
