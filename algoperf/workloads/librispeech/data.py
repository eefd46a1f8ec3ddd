"""Batches of padded utterances and their tokens."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from algoperf.data import stream
from algoperf.data.store import Prepared
from algoperf.datasets.librispeech import layout, mini, reference, tokenizer
from algoperf.definitions import Definition
from algoperf.errors import InputError
from algoperf.workloads.base import WorkloadData
from algoperf.workloads.librispeech import base


class Data(WorkloadData):
    def __init__(self, definition: Definition, prepared: Prepared) -> None:
        base.check_definition(definition)
        super().__init__(definition, prepared)
        folder = prepared.folder
        self._vocabulary: mini.Vocabulary | tokenizer.Tokenizer
        self._splits: dict[str, Any]
        if definition.scale == "mini":
            self._vocabulary = mini.Vocabulary()
            gain = definition.data.get("feature_gain", 1)
            self._splits = {split: mini.Strings(folder, split, gain) for split in self.examples}
        else:
            path = prepared.companions.get("tokenizer", folder / tokenizer.FILE_NAME)
            self._vocabulary = words = tokenizer.Tokenizer(path)
            self._splits = {
                split: reference.Utterances(folder, split)
                if prepared.by_reference
                else layout.Recordings(folder, split, words.encode)
                for split in self.examples
            }
        self.eval_context = self._vocabulary.decode
        if (pieces := len(self._vocabulary.pieces)) > definition.model.classes:
            raise InputError(
                f"The tokenizer has {pieces:,} pieces, but model.classes is only "
                f"{definition.model.classes:,}. Use the data's own tokenizer, or more classes."
            )

    def load(self, split: str, rows: np.ndarray, seed: tuple[int, int] | None) -> stream.Batch:
        inputs, targets = zip(*(self._splits[split][row] for row in rows), strict=True)
        if (largest := max(max(tokens) for tokens in targets)) >= len(self._vocabulary.pieces):
            raise InputError(
                f"The {split} data has token {largest}, which the tokenizer lacks. Give the one "
                "that made the data as --librispeech_tokenizer_vocab_path."
            )
        return {
            "inputs": self._padded(inputs, "input_length"),
            "targets": self._padded(targets, "target_length"),
        }

    def _padded(self, rows: Sequence[Any], field: str) -> tuple[np.ndarray, np.ndarray]:
        """It always pads to the same length, so that JAX compiles once."""
        length, longest = self.definition.data[field], max(map(len, rows))
        if longest > length:
            raise InputError(
                f"An utterance has a length of {longest:,}, but data.{field} is {length:,}. "
                f"Raise it with --config=data.{field}=N."
            )
        values = np.zeros((len(rows), length, *np.shape(rows[0])[1:]), np.float32)
        paddings = np.zeros((len(rows), length), np.float32)
        for index, row in enumerate(rows):
            values[index, : len(row)] = row
            paddings[index, len(row) :] = 1
        return values, paddings
