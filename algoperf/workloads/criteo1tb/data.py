"""Batches of consecutive rows. As in the benchmark, only the order of the pieces is shuffled."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from algoperf.data import stream
from algoperf.data.store import Prepared
from algoperf.datasets.criteo1tb import layout, parsing, reference
from algoperf.datasets.criteo1tb.layout import Span
from algoperf.definitions import Definition
from algoperf.workloads.base import EvalBatch, WorkloadData


class RowRanges:
    """Spans laid end to end. It never lists rows, of which there are billions."""

    def __init__(self, spans: list[Span]) -> None:
        self._spans = spans
        self._firsts = np.cumsum([0, *(span.stop - span.start for span in spans)])

    def cut(self, start: int, stop: int) -> list[Span]:
        first = self._firsts.searchsorted(start, "right") - 1
        offset = int(self._firsts[first])
        touched = self._spans[first : self._firsts.searchsorted(stop)]
        return layout.cut(touched, start - offset, stop - offset)


class Data(WorkloadData):
    def __init__(self, definition: Definition, prepared: Prepared) -> None:
        super().__init__(definition, prepared)
        logs = (reference if prepared.by_reference else layout).read(prepared.folder)
        splits = {
            split: layout.cut(spans, 0, self.examples[split])
            for split, spans in layout.splits(logs, prepared.folder).items()
        }
        self._stored = {split: RowRanges(spans) for split, spans in splits.items()}
        size = definition.data.piece_size
        self._pieces = [
            Span(log, first, min(stop, first + size))
            for log, start, stop in splits["train"]
            for first in range(start, stop, size)
        ]

    def load(self, split: str, rows: np.ndarray, seed: tuple[int, int] | None) -> stream.Batch:
        ranges = self._stored[split]
        return _read(
            [span for row in rows.tolist() for span in ranges.cut(row, row + 1)], len(rows)
        )

    def train_batches(
        self, batch_size: int, seed: int, shard: stream.Shard
    ) -> Callable[[int], stream.Batch]:
        size, epoch_size = batch_size // shard.world_size, self.examples["train"]
        if self.definition.data.drop_tail and epoch_size >= batch_size:
            epoch_size -= epoch_size % batch_size
        shuffled = functools.lru_cache(maxsize=2)(functools.partial(self._shuffled, seed))

        def batch(position: int) -> stream.Batch:
            start = position * batch_size + shard.rank * size
            spans = []
            for epoch in range(start // epoch_size, (start + size - 1) // epoch_size + 1):
                first = start - epoch * epoch_size
                spans += shuffled(epoch).cut(max(0, first), min(epoch_size, first + size))
            return _read(spans, size)

        return batch

    def eval_batches(
        self, split: str, batch_size: int, seed: int, shard: stream.Shard
    ) -> Iterator[Callable[[], EvalBatch]]:
        ranges, count = self._stored[split], self.examples[split]
        if split == "train":
            ranges = self._shuffled(seed, 0)
            count = min(count, self.definition.num_eval_train_examples)
        # Little data is not padded to the official size, at which an eval takes gigabytes.
        devices = shard.world_size * shard.devices
        largest = max(self.examples.values())
        size = min(batch_size, largest + -largest % devices) // shard.world_size

        def job(start: int) -> EvalBatch:
            spans = ranges.cut(start, min(count, start + size))
            return EvalBatch(_read(spans, size), layout.count(spans))

        for start in range(0, count, size * shard.world_size):
            yield functools.partial(job, start + shard.rank * size)

    def _shuffled(self, seed: int, epoch: int) -> RowRanges:
        order = np.random.default_rng([seed, epoch]).permutation(len(self._pieces))
        return RowRanges([self._pieces[index] for index in order])


def _read(spans: list[Span], size: int) -> stream.Batch:
    """Reads the spans into one batch, and pads it with rows of zeros."""
    inputs, labels = np.zeros((size, parsing.FEATURES), np.float32), np.zeros(size, np.uint8)
    done = 0
    for log, start, stop in spans:
        rows = slice(done, done + stop - start)
        log.read(start, inputs[rows], labels[rows])
        done = rows.stop
    return {"inputs": inputs, "targets": labels.astype(np.float32)}
