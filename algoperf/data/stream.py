"""Batches as a function of (seed, position), so that resuming needs only the position."""

import collections
import functools
import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

Batch: TypeAlias = Any
"""NumPy arrays, nested in dicts, lists and (named) tuples."""

_T = TypeVar("_T")
_BURST_BATCHES, _BURST_SEC = 16, 0.01


class Shard(NamedTuple):
    """One process's contiguous share of every global batch."""

    rank: int = 0
    world_size: int = 1
    devices: int = 1
    """How many devices of this process divide its share between them."""

    def of(self, rows: np.ndarray) -> np.ndarray:
        size = len(rows) // self.world_size
        return rows[self.rank * size : (self.rank + 1) * size]


class EvalRows(NamedTuple):
    """A shard's example indices: `real` of them count, and the rest pad it to full size."""

    indices: np.ndarray
    real: int


class TrainOrder:
    """Which examples make up each global batch: every one once an epoch, in a seeded order.

    `buffer` imitates a shuffle buffer of that size over the stored order; with 0, the shuffle is
    complete. Batches span epochs, unless `drop_tail` leaves out an epoch's last, short one and
    there is a whole one before it.
    """

    def __init__(
        self, examples: int, batch_size: int, seed: int, buffer: int = 0, drop_tail: bool = False
    ) -> None:
        self._batch_size = batch_size
        self._epoch_size = examples
        if drop_tail and examples >= batch_size:
            self._epoch_size -= examples % batch_size

        # Two, because workers that straddle an epoch's end ask for both sides.
        @functools.lru_cache(maxsize=2)
        def epoch_order(epoch: int) -> np.ndarray:
            generator = np.random.default_rng([seed, epoch])
            return shuffled(examples, buffer, generator)[: self._epoch_size]

        self._epoch_order = epoch_order

    def __getitem__(self, position: int) -> np.ndarray:
        epoch, start = divmod(position * self._batch_size, self._epoch_size)
        rows = self._epoch_order(epoch)[start : start + self._batch_size]
        while len(rows) < self._batch_size:
            epoch += 1
            rows = np.concatenate([rows, self._epoch_order(epoch)[: self._batch_size - len(rows)]])
        return rows


def shuffled(count: int, buffer: int, generator: np.random.Generator) -> np.ndarray:
    """The order in which `range(count)` leaves a shuffle buffer."""
    if not 0 < buffer < count:
        return generator.permutation(count)
    # Item i enters slot slots[i] and pushes out the item that entered that slot before it.
    slots = np.concatenate([np.arange(buffer), generator.integers(buffer, size=count - buffer)])
    by_slot = np.argsort(slots.astype(np.min_scalar_type(buffer)), kind="stable")
    pushed_out = np.empty(count, np.int64)
    pushed_out[by_slot[1:]] = by_slot[:-1]
    left_over = by_slot[np.cumsum(np.bincount(slots)) - 1]
    return np.concatenate([pushed_out[buffer:], generator.permutation(left_over)])


def eval_rows(indices: np.ndarray, batch_size: int, shard: Shard) -> Iterator[EvalRows]:
    """Covers `indices` exactly once over all shards, in equal numbers of full-size batches."""
    for start in range(0, len(indices), batch_size):
        positions = shard.of(np.arange(start, start + batch_size))
        # Padding repeats a real example: zeros could be invalid input, and give NaN.
        rows = indices[np.minimum(positions, len(indices) - 1)]
        yield EvalRows(rows, int((positions < len(indices)).sum()))


class Replayed:
    """Batches by position, from a source that can only be read in order, and from its start."""

    def __init__(
        self,
        start: Callable[[], Iterator[Batch]],
        add_to_checksum: Callable[[int, Batch], int],
        share: Callable[[Batch], Batch],
    ) -> None:
        self._start, self._add, self._share = start, add_to_checksum, share
        self._rewind()

    def _rewind(self) -> None:
        self._batches, self._position, self._checksum = self._start(), -1, 0

    def __call__(self, position: int) -> Batch:
        self._go_to(position)
        return self._share(self._batch)

    def checksum(self, position: int) -> int:
        """The checksum of all batches before that position."""
        if position == self._position:
            return self._checksum_before
        self._go_to(position - 1)
        return self._checksum

    def _go_to(self, position: int) -> None:
        if position < self._position:
            self._rewind()
        while self._position < position:
            self._batch, self._checksum_before = next(self._batches), self._checksum
            self._checksum = self._add(self._checksum, self._batch)
            self._position += 1


def prefetched(load: Callable[[Any], _T], jobs: Iterable[Any], workers: int) -> Iterator[_T]:
    """`map(load, jobs)`, in order, with `workers` threads working ahead."""
    if not workers:
        yield from map(load, jobs)
        return
    pool = ThreadPoolExecutor(workers, thread_name_prefix="algoperf-data")
    pending: collections.deque[Future[_T]] = collections.deque()
    try:
        for job in jobs:
            pending.append(pool.submit(load, job))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def in_bursts(items: Iterator[_T]) -> Iterator[_T]:
    """Makes cheap items several at a time: a step leaves the caches cold for each first one."""
    while True:
        burst, end = [], time.perf_counter() + _BURST_SEC
        try:
            for item in itertools.islice(items, _BURST_BATCHES):
                burst.append(item)
                if time.perf_counter() > end:
                    break
        except Exception:
            yield from burst  # The run may end before it needs the bad one.
            raise
        if not burst:
            return
        yield from burst


class InputQueue(Generic[_T]):
    """The endless iterator that a submission draws from. Work starts at the first draw.

    `bursts` lets `load` and `place` run ahead where there are no workers.
    """

    def __init__(
        self,
        load: Callable[[int], Batch],
        place: Callable[[Batch], _T],
        workers: int = 0,
        bursts: bool = False,
    ) -> None:
        self.position = 0
        self._load = load
        self._place = place
        self._workers = workers
        self._bursts = bursts and not workers
        self._batches: Iterator[_T] | None = None

    def __iter__(self) -> "InputQueue[_T]":
        return self

    def __next__(self) -> _T:
        if self._batches is None:
            loaded = prefetched(self._load, itertools.count(self.position), self._workers)
            placed = map(self._place, loaded)
            self._batches = in_bursts(placed) if self._bursts else placed
        batch = next(self._batches)
        self.position += 1
        return batch

    def rehearse(self) -> None:
        """Makes the next batch and drops it, so that no compiling or planning awaits the draw."""
        self._place(self._load(self.position))

    def seek(self, position: int) -> None:
        self.close()
        self.position = position

    def close(self) -> None:
        # Dropping the generator runs its clean-up, which ends the workers.
        self._batches = None
