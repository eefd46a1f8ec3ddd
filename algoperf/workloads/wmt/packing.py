"""Several pairs in each training row, packed as the benchmark packs them."""

import bisect
import functools
import threading
from typing import NamedTuple

import numpy as np

from algoperf.data import stream
from algoperf.datasets.wmt.layout import SIDES, Pairs
from algoperf.workloads.language.order import BufferedOrder

_GROUPS_PER_WINDOW = 256


def opens_row(sizes: np.ndarray, length: int) -> np.ndarray:
    """Whether each pair, of `sizes` [pair, side], starts a row. So does every `length`-th."""
    padded = np.pad(sizes, ((0, -len(sizes) % length), (0, 0)))
    # Groups are packed alone, so all can take their n-th pair at once.
    by_turn = np.ascontiguousarray(padded.reshape(-1, length, 2).transpose(1, 2, 0))
    opens = np.ones((length, by_turn.shape[-1]), bool)
    used = by_turn[0]
    for turn in range(1, length):
        used = used + by_turn[turn]
        opens[turn] = np.maximum(*used) > length
        used = np.where(opens[turn], by_turn[turn], used)
    return opens.T.reshape(-1)[: len(sizes)]


def fill(pairs: Pairs, chosen: np.ndarray, opens: np.ndarray, length: int) -> stream.Batch:
    """The rows that the chosen pairs make, of which the first opens one."""
    entries, rows, firsts = pairs.index[chosen], np.cumsum(opens) - 1, np.flatnonzero(opens)
    segments = np.arange(len(chosen)) - firsts[rows] + 1
    batch = {}
    for side, name in enumerate(SIDES):
        # As in the benchmark, each unknown token costs a sentence one token at its end.
        sizes = entries["known"][:, side]
        before = np.cumsum(sizes) - sizes
        positions = np.arange(sizes.sum()) - before.repeat(sizes)
        cells = (rows * length + before - before[firsts][rows]).repeat(sizes) + positions
        tokens = pairs.tokens[entries["starts"][:, side].repeat(sizes) + positions]
        for suffix, values in {
            "": tokens,
            "_position": positions,
            "_segmentation": segments.repeat(sizes) * (tokens > 0),
        }.items():
            batch[name + suffix] = np.zeros((len(firsts), length), np.int32)
            batch[name + suffix].reshape(-1)[cells] = values
    return batch


class _Window(NamedTuple):
    chosen: np.ndarray
    opens: np.ndarray
    bounds: np.ndarray
    """Row r holds `chosen[bounds[r] : bounds[r + 1]]`."""


class PackedRows:
    """The endless stream of rows. It is planned a window of pairs at a time, and only the number
    of rows in each earlier window is kept."""

    def __init__(self, pairs: Pairs, order: BufferedOrder, length: int) -> None:
        self._pairs, self._length = pairs, length
        self._rows_before = [0]
        self._planning = threading.Lock()

        @functools.lru_cache(maxsize=2)
        def window(number: int) -> _Window:
            size = _GROUPS_PER_WINDOW * length
            chosen = pairs.fitting(order.take(number * size, size), length)
            opens = opens_row(pairs.index["known"][chosen], length)
            return _Window(chosen, opens, np.append(np.flatnonzero(opens), len(chosen)))

        self._window = window

    def take(self, start: int, count: int) -> stream.Batch:
        chosen, opens, stop = [], [], start + count
        while start < stop:
            window, row = self._locate(start)
            bounds = window.bounds[row : row + stop - start + 1]
            chosen.append(window.chosen[bounds[0] : bounds[-1]])
            opens.append(window.opens[bounds[0] : bounds[-1]])
            start += len(bounds) - 1
        return fill(self._pairs, np.concatenate(chosen), np.concatenate(opens), self._length)

    def _locate(self, row: int) -> tuple[_Window, int]:
        with self._planning:
            before = self._rows_before
            while before[-1] <= row:
                before.append(before[-1] + len(self._window(len(before) - 1).bounds) - 1)
            number = bisect.bisect_right(before, row) - 1
            return self._window(number), row - before[number]
