"""Prepared click logs, with a folder for each day or piece, and which rows are in which split."""

import functools
import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from algoperf.datasets.criteo1tb import parsing
from algoperf.errors import DamagedFileError, InputError

PIECE_ROWS = 5_000_000
"""The benchmark cuts each day into files of this many lines."""
PUBLISHED_EXAMPLES = {"train": 4_195_197_692, "validation": 83_274_637, "test": 95_000_000}
HELD_OUT_DAY = 23
FIRST_VALIDATION_PIECE = 19
INPUTS_FILE, LABELS_FILE = "inputs.float32", "labels.uint8"

_NAME = re.compile(r"day_(1?\d|2[0-3])(?:_(\d\d)|\.gz|\.csv|\.txt)?")
_MOST_ROWS_IN_MEMORY = 2**15  # Opening files would outweigh the small batches of so little data.


class Name(NamedTuple):
    day: int
    piece: int | None
    """It is None for a whole day."""


def named(folder: Path) -> dict[Path, Name]:
    """The entries of a folder that are called like a day or a piece of one, in their order."""
    matches = {path: _NAME.fullmatch(path.name) for path in sorted(folder.glob("day_*"))}
    names = {
        path: Name(int(match[1]), int(match[2]) if match[2] else None)
        for path, match in matches.items()
        if match
    }
    return dict(sorted(names.items(), key=lambda entry: (entry[1].day, entry[1].piece or 0)))


class Log(Protocol):
    name: Name
    rows: int

    def read(self, start: int, inputs: np.ndarray, labels: np.ndarray) -> None:
        """Fills the arrays with consecutive rows."""


class PreparedLog:
    """It is read rather than mapped, so that a process holds only one batch of a large log."""

    def __init__(self, folder: Path, name: Name) -> None:
        self._folder, self.name = folder, name
        self.rows = (folder / LABELS_FILE).stat().st_size

    def read(self, start: int, inputs: np.ndarray, labels: np.ndarray) -> None:
        if self.rows > _MOST_ROWS_IN_MEMORY:
            self._read_from_disk(start, inputs, labels)
        else:
            inputs[:], labels[:] = (array[start : start + len(labels)] for array in self._whole)

    @functools.cached_property
    def _whole(self) -> tuple[np.ndarray, np.ndarray]:
        arrays = np.empty((self.rows, parsing.FEATURES), np.float32), np.empty(self.rows, np.uint8)
        self._read_from_disk(0, *arrays)
        return arrays

    def _read_from_disk(self, start: int, inputs: np.ndarray, labels: np.ndarray) -> None:
        for name, array in ((INPUTS_FILE, inputs), (LABELS_FILE, labels)):
            with (self._folder / name).open("rb") as file:
                file.seek(start * array[0].nbytes)
                if file.readinto(array.data) != array.nbytes:
                    raise DamagedFileError(
                        f"{file.name} is cut short. Repeat the `algoperf data prepare` command."
                    )


def write_log(folder: Path, blocks: Iterable[tuple[bytes, Path, int]]) -> None:
    """Each block is text, with its file and the number of its first line."""
    with (
        (folder / INPUTS_FILE).open("wb") as inputs_file,
        (folder / LABELS_FILE).open("wb") as labels_file,
    ):
        for block in blocks:
            inputs, labels = parsing.parse(*block)
            inputs_file.write(inputs.data)
            labels_file.write(labels.data)


def read(folder: Path) -> list[Log]:
    return [PreparedLog(path, name) for path, name in named(folder).items()]


class Span(NamedTuple):
    log: Log
    start: int
    stop: int


def splits(logs: Sequence[Log], folder: Path) -> dict[str, list[Span]]:
    """The last day is the test set and then the validation set; the others are for training."""
    train = [Span(log, 0, log.rows) for log in logs if log.name.day != HELD_OUT_DAY]
    held_out = [Span(log, 0, log.rows) for log in logs if log.name.day == HELD_OUT_DAY]
    total = count(held_out)
    if not count(train) or total < 2:
        raise InputError(
            f"{folder} needs rows of day {HELD_OUT_DAY}, for validation and test, and of an "
            "earlier day, for training. Add what is missing."
        )
    test_rows = sum(
        min(log.rows, FIRST_VALIDATION_PIECE * PIECE_ROWS)
        for log, _, _ in held_out
        if (log.name.piece or 0) < FIRST_VALIDATION_PIECE
    )
    if not 0 < test_rows < total:  # Only part of the day is there: keep the proportions.
        test, validation = PUBLISHED_EXAMPLES["test"], PUBLISHED_EXAMPLES["validation"]
        test_rows = total * test // (test + validation)
    return {
        "train": train,
        "validation": cut(held_out, test_rows, total),
        "test": cut(held_out, 0, test_rows),
    }


def count(spans: Sequence[Span]) -> int:
    return sum(span.stop - span.start for span in spans)


def cut(spans: Sequence[Span], start: int, stop: int) -> list[Span]:
    """Takes the rows from `start` to `stop`, counted over the spans laid end to end."""
    firsts = itertools.accumulate((span.stop - span.start for span in spans), initial=0)
    overlaps = (
        Span(log, begin + max(0, start - first), min(end, begin + stop - first))
        for (log, begin, end), first in zip(spans, firsts, strict=False)
    )
    return [span for span in overlaps if span.start < span.stop]


def count_examples(logs: Sequence[Log], folder: Path) -> dict[str, int]:
    return {split: count(spans) for split, spans in splits(logs, folder).items()}
