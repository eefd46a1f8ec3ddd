"""The pieces of text that the benchmark's own set-up leaves. They are parsed as they are read."""

import bisect
import functools
import shlex
import threading
from pathlib import Path

import numpy as np
from absl import logging

from algoperf.data.archives import with_line_feeds
from algoperf.data.store import Prepared, fingerprint_of_sizes, in_place
from algoperf.datasets.criteo1tb import layout, parsing
from algoperf.datasets.criteo1tb.layout import Log, Name
from algoperf.errors import InputError

# Real lines have about 250 bytes, so a piece that is cut short by much is counted.
_BYTES_OF_A_WHOLE_PIECE = 200 * layout.PIECE_ROWS
_SCAN_BYTES = 2**16
_SCANNING = threading.Lock()


def find(data_dir: Path) -> Path | None:
    return next(filter(_pieces, (data_dir, data_dir / "criteo1tb")), None)


def adopt(folder: Path) -> Prepared:
    logging.info(
        "%s holds text, which a run parses on the clock. For faster batches, run "
        "`algoperf data prepare criteo1tb --archives=%s` with this run's --data_dir.",
        folder,
        shlex.quote(str(folder)),
    )
    examples = layout.count_examples(read(folder), folder)
    is_published = examples == layout.PUBLISHED_EXAMPLES
    return in_place(folder, examples, is_published, fingerprint_of_sizes(_pieces(folder)))


def read(folder: Path) -> list[Log]:
    found = _pieces(folder).items()
    last = {name.day: path for path, name in found}
    return [TextLog(path, name, path == last[name.day]) for path, name in found]


def _pieces(folder: Path) -> dict[Path, Name]:
    names = layout.named(folder).items()
    return {path: name for path, name in names if name.piece is not None and path.is_file()}


class TextLog:
    def __init__(self, path: Path, name: Name, is_last_of_day: bool) -> None:
        self._path, self.name = path, name
        # Counting all lines would read a terabyte at each start. `read` checks the guess.
        is_whole = not is_last_of_day and path.stat().st_size >= _BYTES_OF_A_WHOLE_PIECE
        self.rows = layout.PIECE_ROWS if is_whole else self._index()[0][-1]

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


@functools.lru_cache(maxsize=32)  # This is enough for the last piece of each day.
def _line_starts(path: Path, size: int, modified: int) -> tuple[list[int], list[int]]:
    """The numbers and offsets of evenly spaced lines, from the first to one past the last."""
    lines, offsets = [0], [0]
    with path.open("rb") as file:
        while text := file.read(_SCAN_BYTES) + file.readline(_SCAN_BYTES):
            count = int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))
            lines.append(lines[-1] + count + (not text.endswith(b"\n")))
            offsets.append(offsets[-1] + len(text))
    return lines, offsets
