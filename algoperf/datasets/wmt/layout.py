"""A prepared split: every pair's tokens, in the order in which the benchmark reads them."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from algoperf.datasets.subwords import UNKNOWN
from algoperf.datasets.wmt.tokenizer import TOKEN

SIDES = ("inputs", "targets")
ENTRY = np.dtype([("starts", "<i8", 2), ("lengths", "<i4", 2), ("known", "<i4", 2)])
"""For each side: where its tokens start, how many there are, and how many are not unknown."""


class Pairs:
    def __init__(self, folder: Path, split: str) -> None:
        self.tokens = np.memmap(folder / f"{split}.tokens", TOKEN, "r").view(np.ndarray)
        self.index = np.memmap(folder / f"{split}.index", ENTRY, "r").view(np.ndarray)

    def fitting(self, pairs: np.ndarray, length: int) -> np.ndarray:
        return pairs[(self.index["lengths"][pairs] <= length).all(axis=1)]


def as_arrays(sentences: Sequence[Sequence[int]]) -> tuple[np.ndarray, np.ndarray]:
    """The tokens and the index, from a source, its target, the next source and so on."""
    tokens = np.fromiter(itertools.chain.from_iterable(sentences), TOKEN)
    lengths = np.fromiter(map(len, sentences), np.int64)
    starts = np.cumsum(lengths) - lengths
    known = np.add.reduceat(tokens != UNKNOWN, starts, dtype=np.int64)
    index = np.empty(len(sentences) // 2, ENTRY)
    for name, column in {"starts": starts, "lengths": lengths, "known": known}.items():
        index[name] = column.reshape(-1, 2)
    return tokens, index


def append(folder: Path, split: str, tokens: np.ndarray, index: np.ndarray) -> None:
    with (
        (folder / f"{split}.tokens").open("ab") as tokens_file,
        (folder / f"{split}.index").open("ab") as index_file,
    ):
        moved = index.copy()
        moved["starts"] += tokens_file.tell() // TOKEN.itemsize
        tokens_file.write(tokens.data)
        index_file.write(moved.data)
