"""Batches: packed rows for training, and one pair a row for an eval."""

from collections.abc import Callable

import numpy as np

from algoperf.data import stream
from algoperf.data.store import Prepared
from algoperf.datasets.wmt import tokenizer
from algoperf.datasets.wmt.layout import SIDES, Pairs
from algoperf.definitions import Definition
from algoperf.errors import InputError
from algoperf.workloads.base import WorkloadData
from algoperf.workloads.language.order import BLOCK, BufferedOrder
from algoperf.workloads.wmt import base
from algoperf.workloads.wmt.packing import PackedRows


class Data(WorkloadData):
    def __init__(self, definition: Definition, prepared: Prepared) -> None:
        super().__init__(definition, prepared)
        architecture = base.Architecture.of(definition)
        self._length = architecture.length
        self._tokenizer = tokenizer.Tokenizer(prepared.folder / tokenizer.FILE_NAME)
        self.eval_context = self._tokenizer.decode
        self._splits = {split: Pairs(prepared.folder, split) for split in self.examples}
        if (pieces := len(self._tokenizer.pieces)) > architecture.vocab_size:
            raise InputError(
                f"The tokenizer has {pieces:,} pieces, but model.vocab_size is "
                f"{architecture.vocab_size:,}. Raise that, or prepare with a smaller tokenizer."
            )
        for split, pairs in self._splits.items():
            if not len(pairs.fitting(np.arange(min(BLOCK, self.examples[split])), self._length)):
                raise InputError(
                    f"No {split} pair in {prepared.folder} fits model.length, which is "
                    f"{self._length} tokens. Raise that, or prepare one sentence a line."
                )
        base.corpus_bleu([""], [""])  # If its library is missing, say so before any training.

    def load(self, split: str, rows: np.ndarray, seed: tuple[int, int] | None) -> stream.Batch:
        pairs, columns = self._splits[split], np.arange(self._length)
        entries, batch = pairs.index[rows], {}
        for side, name in enumerate(SIDES):
            is_token = columns < entries["lengths"][:, side, None]
            batch[name] = np.zeros(is_token.shape, np.int32)
            batch[name][is_token] = pairs.tokens[
                (entries["starts"][:, side, None] + columns)[is_token]
            ]
        return _with_weights(batch)

    def train_batches(
        self, batch_size: int, seed: int, shard: stream.Shard
    ) -> Callable[[int], stream.Batch]:
        rows = PackedRows(self._splits["train"], self._order(seed), self._length)
        size = batch_size // shard.world_size
        return lambda position: _with_weights(
            rows.take(position * batch_size + shard.rank * size, size)
        )

    def eval_indices(self, split: str, seed: int) -> np.ndarray:
        pairs, count = self._splits[split], self.examples[split]
        if split != "train":
            return pairs.fitting(np.arange(count), self._length)
        wanted = self.definition.num_eval_train_examples
        first = self._order(seed).take(0, min(count, wanted + BLOCK))
        return pairs.fitting(first, self._length)[:wanted]

    def _order(self, seed: int) -> BufferedOrder:
        return BufferedOrder(self.examples["train"], self.definition.data.shuffle_buffer, seed)


def _with_weights(batch: stream.Batch) -> stream.Batch:
    return batch | {"weights": (batch["targets"] > 0).astype(np.int32)}
