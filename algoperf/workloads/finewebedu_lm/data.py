"""Batches of sequences: consecutive pieces of the token stream, each one longer than the inputs."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from algoperf.data import stream
from algoperf.data.store import Prepared
from algoperf.datasets.finewebedu.layout import Tokens
from algoperf.definitions import Definition
from algoperf.errors import InputError
from algoperf.workloads.base import EvalBatch, WorkloadData
from algoperf.workloads.finewebedu_lm.base import Architecture
from algoperf.workloads.language.order import BufferedOrder


class Data(WorkloadData):
    def __init__(self, definition: Definition, prepared: Prepared) -> None:
        super().__init__(definition, prepared)
        self._architecture = Architecture.of(definition)
        self._span = self._architecture.length + 1
        self._splits = {split: Tokens(prepared.folder, split) for split in prepared.examples}
        # The sequences are counted afresh, since the length may be overridden.
        limits = {
            "train": definition.num_train_examples,
            "validation": self._rounded_up(definition.num_validation_examples),
        }
        for split, tokens in self._splits.items():
            self.examples[split] = min(len(tokens) // self._span, limits[split])
            if not self.examples[split]:
                raise InputError(
                    f"The {split} split has {len(tokens):,} tokens, but a sequence takes "
                    f"{self._span:,}. Prepare more text, or lower model.length."
                )

    def load(self, split: str, rows: np.ndarray, seed: tuple[int, int] | None) -> stream.Batch:
        tokens, vocab_size = self._splits[split], self._architecture.vocab_size
        pieces = np.stack([tokens.read(row * self._span, self._span) for row in rows.tolist()])
        if pieces.max() >= vocab_size or pieces.min() < 0:
            raise InputError(
                f"The {split} data has tokens from {pieces.min():,} to {pieces.max():,}, but "
                f"model.vocab_size is {vocab_size:,}. Raise that, or prepare the data again."
            )
        inputs, targets = pieces[:, :-1].astype(np.int32), pieces[:, 1:].astype(np.int32)
        return {"inputs": inputs, "targets": targets, "weights": None}

    def train_batches(
        self, batch_size: int, seed: int, shard: stream.Shard
    ) -> Callable[[int], stream.Batch]:
        order = BufferedOrder(self.examples["train"], self.definition.data.shuffle_buffer, seed)
        return lambda position: self.load(
            "train", shard.of(order.take(position * batch_size, batch_size)), None
        )

    def eval_batches(
        self, split: str, batch_size: int, seed: int, shard: stream.Shard
    ) -> Iterator[Callable[[], EvalBatch]]:
        count = self.examples[split]
        if split == "train":
            count = min(count, self._rounded_up(self.definition.num_eval_train_examples))

        def job(rows: stream.EvalRows) -> EvalBatch:
            batch = self.load(split, rows.indices, None)
            weights = np.zeros(batch["targets"].shape, np.float32)
            weights[: rows.real] = 1
            return EvalBatch(batch | {"weights": weights}, rows.real)

        for rows in stream.eval_rows(np.arange(count), batch_size, shard):
            yield functools.partial(job, rows)

    def _rounded_up(self, count: int) -> int:
        return count + -count % max(1, self.definition.data.eval_multiple)
