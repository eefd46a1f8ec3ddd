"""A user's data set, as the harness draws from it."""

import functools
import hashlib
import itertools
import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import Any

import numpy as np

from algoperf.data import store, stream
from algoperf.definitions import Definition
from algoperf.engines.base import map_leaves
from algoperf.errors import InputError
from algoperf.workloads.base import EvalBatch, WorkloadData
from algoperf.workloads.own import streams, trees
from algoperf.workloads.own.batching import batch_of
from algoperf.workloads.own.source import Source, source_of

_SAMPLED_BATCHES = 4


def find_data(definition: Definition) -> store.Prepared:
    """Also fills in the example counts that the definition leaves open.

    It changes the definition in place, since a copy would run the user's file a second time.
    """
    source = source_of(definition)
    # The fingerprint keeps results apart from those of an edited workload.
    facts = json.dumps({**definition.to_dict(), "source": source.sha256}, sort_keys=True)
    examples = {split: _length(source, split) for split in ("train", "validation", "test")}
    if not examples["test"]:
        del examples["test"]
        if definition.test_target_value is not None:
            raise InputError(f"{source.path} has no test split. Remove test_target_value.")
    for split in ("train", "validation", "test"):
        field, count = f"num_{split}_examples", examples.get(split, 0)
        if split == "train" and streams.is_stream(dataset := source.dataset(split)):
            if definition.data.workers:
                raise InputError(f"{source.path}: a stream is read in order. Remove data.workers.")
            count = len(dataset) if isinstance(dataset, Sized) else definition[field]
            examples[split] = count or examples[split]
        definition[field] = count and min(definition[field] or count, count)
    if definition.num_eval_train_examples is None:
        definition.num_eval_train_examples = definition.num_validation_examples
    facts = f"{facts} {examples}{checksum_of_streams(source)}"
    digest = hashlib.sha256(facts.encode()).hexdigest()
    return store.Prepared(
        source.path.parent, examples, definition.generated_data, True, digest[:16]
    )


def _length(source: Source, split: str) -> int:
    items = source.items(split)
    if items is None and split == "test":
        return 0
    if not (hasattr(items, "__len__") and hasattr(items, "__getitem__")):
        raise InputError(
            f"{source.path}: dataset({split!r}) must have a length and take an index, or be "
            f"iterable, but is a {type(items).__name__}."
        )
    if len(items):
        examples_at(source, split, [0])
    elif split != "test":
        raise InputError(f"{source.path}: dataset({split!r}) is empty.")
    return len(items)


@functools.lru_cache(maxsize=1)
def checksum_of_streams(source: Source) -> str:
    """A stream may give other examples each time, and results on those must not be mixed."""
    sums = []
    for split in ("validation", "test"):
        if not streams.is_stream(source.dataset(split)):
            continue
        batches = (batch_of(source, split, [item]) for item in source.items(split))
        with streams.generators_kept(seed=0):
            sums.append(functools.reduce(_checksum, batches, 0))
    return "".join(map(str, sums))


def _checksum(before: int, batch: stream.Batch) -> int:
    arrays = map(np.ascontiguousarray, trees.leaves(batch))
    return functools.reduce(lambda total, array: zlib.crc32(array.data, total), arrays, before)


def examples_at(source: Source, split: str, rows: Sequence[int]) -> stream.Batch:
    items = source.items(split)
    return batch_of(source, split, [items[row] for row in rows])


def spread(source: Source, split: str, count: int) -> list[int]:
    """Rows from all over the split, which may be sorted."""
    available = len(source.items(split))
    used = min(available, source.definition[f"num_{split}_examples"] or available)
    return np.linspace(0, used - 1, count, dtype=int).tolist()


def unlike_rows(source: Source) -> tuple[int, int]:
    """Picks two training rows. If `collate` pads, it prefers rows of different lengths."""
    first, *others = spread(source, "train", 8)

    def shapes(row: int) -> Any:
        return trees.shapes(examples_at(source, "train", [row]))

    unlike = (row for row in reversed(others) if source.collate and shapes(row) != shapes(first))
    return first, next(unlike, others[-1])


def sampled_targets(source: Source, like: Any) -> Iterator[Any]:
    """A few batches of targets with the same shapes."""
    for split in ("train", "validation"):
        rows = spread(source, split, _SAMPLED_BATCHES * trees.length(like))
        for start in range(_SAMPLED_BATCHES):
            try:
                targets = examples_at(source, split, rows[start::_SAMPLED_BATCHES])["targets"]
            except InputError:  # With a batch size of 1, they need not form a batch.
                continue
            if trees.shapes(targets) == trees.shapes(like):
                yield targets


class Data(WorkloadData):
    is_pure = False  # It may draw from the global generators, which a checkpoint holds.

    def __init__(self, definition: Definition, prepared: store.Prepared) -> None:
        super().__init__(definition, prepared)
        self._source = source = source_of(definition)
        self.examples["train"] = min(self.examples["train"], len(source.items("train")))

    @property
    def epoch_size(self) -> int:
        if self.definition.num_train_examples is None:
            raise InputError(
                "--max_epochs needs the length of the training stream. State num_train_examples."
            )
        return self.definition.num_train_examples

    def load(self, split: str, rows: np.ndarray, seed: tuple[int, int] | None) -> stream.Batch:
        if seed or not self._source.collate:
            return examples_at(self._source, split, rows.tolist())
        # `collate` may sort its items, so an eval's padding is added afterwards.
        real = len(set(rows))
        batch = examples_at(self._source, split, rows[:real].tolist())
        return trees.rows_of(batch, np.minimum(np.arange(len(rows)), real - 1))

    def train_batches(
        self, batch_size: int, seed: int, shard: stream.Shard
    ) -> Callable[[int], stream.Batch]:
        if streams.is_stream(self._source.dataset("train")):
            return stream.Replayed(
                lambda: streams.seeded(self._streamed(batch_size), seed),
                _checksum,
                functools.partial(_share, shard),
            )
        # JAX joins the ranks' shares to one array, so they must be padded alike.
        if self._source.collate and self.definition.framework == "jax":
            whole = super().train_batches(batch_size, seed, stream.Shard())
            return lambda position: _share(shard, whole(position))
        return super().train_batches(batch_size, seed, shard)

    def _streamed(self, batch_size: int) -> Iterator[stream.Batch]:
        source, items = self._source, []
        make = functools.partial(source.new_dataset, "train")
        for epoch in streams.epochs(make, self.definition.num_train_examples):
            if not (first := list(itertools.islice(epoch, 1))):
                raise InputError(
                    f"{source.path}: dataset('train') can be read only once. Open the stream anew "
                    "in each call, or in __iter__."
                )
            for item in itertools.chain(first, epoch):
                items.append(item)
                if len(items) == batch_size:
                    yield batch_of(source, "train", items)
                    items = []

    def eval_batches(
        self, split: str, batch_size: int, seed: int, shard: stream.Shard
    ) -> Iterable[Callable[[], EvalBatch]]:
        if not self._source.collate:
            return super().eval_batches(split, batch_size, seed, shard)

        def share(whole: Callable[[], EvalBatch]) -> EvalBatch:
            batch, real, _ = whole()
            is_real = shard.of(np.arange(batch_size)) < real
            return EvalBatch(_share(shard, batch), int(is_real.sum()))

        jobs = super().eval_batches(split, batch_size, seed, stream.Shard())
        return (functools.partial(share, job) for job in jobs)


def _share(shard: stream.Shard, batch: stream.Batch) -> stream.Batch:
    """This rank's part of the batch, copied into new arrays."""
    return map_leaves(lambda array: shard.of(array).copy(), batch)
