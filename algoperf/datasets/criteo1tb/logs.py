"""The files that hold click logs, as text or prepared, and which rows belong to which split."""

import bisect
import functools
import itertools
import re
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from algoperf.data.archives import with_line_feeds
from algoperf.datasets.criteo1tb import parsing
from algoperf.errors import DamagedFileError, InputError

PIECE_ROWS = 5_000_000
"""The benchmark cuts each day into files of this many lines."""
PUBLISHED_EXAMPLES = {"train": 4_195_197_692, "validation": 83_274_637, "test": 95_000_000}
HELD_OUT_DAY = 23
FIRST_VALIDATION_PIECE = 19
INPUTS_FILE, LABELS_FILE = "inputs.float32", "labels.uint8"

_NAME = re.compile(r"day_(1?\d|2[0-3])(?:_(\d\d)|\.gz|\.csv|\.txt)?")
# Real lines have about 250 bytes, so a piece that is cut short by much is counted.
_BYTES_OF_A_WHOLE_PIECE = 200 * PIECE_ROWS
_SCAN_BYTES = 2**16
_SCANNING = threading.Lock()
_MOST_ROWS_IN_MEMORY = 2**15  # Opening files would outweigh the small batches of so little data.


class Name(NamedTuple):
    day: int
    piece: int | None
    """None for a whole day."""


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
    """Read, not mapped, so that a process holds no more of a large one than one batch."""

    def __init__(self, folder: Path, name: Name) -> None:
        self._folder, self.name = folder, name
        self.rows = (folder / LABELS_FILE).stat().st_size

    def read(self, start: int, inputs: np.ndarray, labels: np.ndarray) -> None:
        if self.rows > _MOST_ROWS_IN_MEMORY:
            self._read_from_disk(start, inputs, labels)
        else:
            inputs[:], labels[:] = (each[start : start + len(labels)] for each in self._whole)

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


class TextLog:
    """A piece that the benchmark's own set-up left. It is parsed as it is read."""

    def __init__(self, path: Path, name: Name, is_last_of_day: bool) -> None:
        self._path, self.name = path, name
        # Counting all lines would read a terabyte at each start. `read` checks the guess.
        is_whole = not is_last_of_day and path.stat().st_size >= _BYTES_OF_A_WHOLE_PIECE
        self.rows = PIECE_ROWS if is_whole else self._index()[0][-1]

    def read(self, start: int, inputs: np.ndarray, labels: np.ndarray) -> None:
        lines, offsets = self._index()
        if lines[-1] != self.rows:
            raise InputError(
                f"{self._path} has {lines[-1]:,} lines, not {self.rows:,}. Replace it with a "
                "sound copy; or, if the days were cut otherwise, give their folder to `algoperf "
                "data prepare criteo1tb --archives`."
            )
        done = 0
        with self._path.open("rb") as file:
            while done < len(labels):
                first = bisect.bisect_right(lines, start + done) - 1
                needed = bisect.bisect_left(lines, start + len(labels))
                last = min(needed, first + parsing.BLOCK_BYTES // _SCAN_BYTES)
                file.seek(offsets[first])
                text = file.read(offsets[last] - offsets[first])
                block = parsing.parse(with_line_feeds(text), self._path, 1 + lines[first])
                wanted = slice(start + done - lines[first], start + len(labels) - lines[first])
                count = len(block[1][wanted])
                for array, parsed in zip((inputs, labels), block, strict=True):
                    array[done : done + count] = parsed[wanted]
                done += count

    def _index(self) -> tuple[list[int], list[int]]:
        status = self._path.stat()
        with _SCANNING:
            return _line_starts(self._path, status.st_size, status.st_mtime_ns)


@functools.lru_cache(maxsize=32)  # Enough for the last piece of each day.
def _line_starts(path: Path, size: int, modified: int) -> tuple[list[int], list[int]]:
    """The numbers and offsets of evenly spaced lines, from the first to one past the last."""
    lines, offsets = [0], [0]
    with path.open("rb") as file:
        while text := file.read(_SCAN_BYTES) + file.readline(_SCAN_BYTES):
            count = int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))
            lines.append(lines[-1] + count + (not text.endswith(b"\n")))
            offsets.append(offsets[-1] + len(text))
    return lines, offsets


def prepared_logs(folder: Path) -> list[Log]:
    return [PreparedLog(path, name) for path, name in named(folder).items()]


def pieces(folder: Path) -> dict[Path, Name]:
    names = named(folder).items()
    return {path: name for path, name in names if name.piece is not None and path.is_file()}


def text_logs(folder: Path) -> list[Log]:
    found = pieces(folder).items()
    last = {name.day: path for path, name in found}
    return [TextLog(path, name, path == last[name.day]) for path, name in found]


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
    """Those rows of the spans laid end to end."""
    firsts = itertools.accumulate((span.stop - span.start for span in spans), initial=0)
    overlaps = (
        Span(log, begin + max(0, start - first), min(end, begin + stop - first))
        for (log, begin, end), first in zip(spans, firsts, strict=False)
    )
    return [span for span in overlaps if span.start < span.stop]
