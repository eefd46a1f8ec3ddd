"""A split as one stream of tokens, read in place from runs that lie anywhere in a few files.

Shuffling documents thus needs no second copy, and the benchmark's own files can serve as they are.
"""

import itertools
import os
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from algoperf import files
from algoperf.data.builder import Builder, Part
from algoperf.errors import InputError

RUN = np.dtype([("file", "<i4"), ("offset", "<i8"), ("tokens", "<i8")])
"""Tokens that follow each other in a file, from a byte offset."""

_TOKEN = np.dtype("<u2")
_TRAIN_SHARE = 0.9
_PUBLISHED_TRAIN_TOKENS = 8_959_866_880
_SPLIT_NOISE = 0.005
"""How far another draw of the training documents may be from that."""


def write_documents(documents: Iterable[np.ndarray], folder: Path) -> None:
    with (folder / "tokens").open("wb") as file:
        written = (file.write(document.astype(_TOKEN).data) for document in documents)
        np.save(folder / "lengths.npy", np.fromiter(written, np.int64) // _TOKEN.itemsize)


def shuffle_and_split(builder: Builder, parts: Sequence[Part], length: int) -> dict[str, int]:
    """Shuffles the documents of all parts, and gives each to one split."""
    builder.make(parts)
    lengths = [np.load(builder.folder / part.name / "lengths.npy") for part in parts]
    runs = np.empty(sum(map(len, lengths)), RUN)
    runs["file"] = np.arange(len(parts)).repeat(list(map(len, lengths)))
    runs["offset"] = np.concatenate([np.cumsum(own) - own for own in lengths]) * _TOKEN.itemsize
    runs["tokens"] = np.concatenate(lengths)
    # NumPy promises that the draws of RandomState never change.
    runs = runs[np.random.RandomState(0).permutation(len(runs))]
    paths, border = [f"{part.name}/tokens" for part in parts], int(_TRAIN_SHARE * len(runs))
    counts = {
        split: write_index(builder.folder, split, paths, _TOKEN, own)
        for split, own in {"train": runs[:border], "validation": runs[border:]}.items()
    }
    return count_sequences(builder, counts, length)


def count_sequences(builder: Builder, token_counts: dict[str, int], length: int) -> dict[str, int]:
    share = token_counts["train"] / _PUBLISHED_TRAIN_TOKENS
    builder.is_published_data = abs(share - 1) < _SPLIT_NOISE
    return {split: count // (length + 1) for split, count in token_counts.items()}


def write_index(
    folder: Path, split: str, paths: Sequence[str], kind: np.dtype, runs: np.ndarray
) -> int:
    """`paths` are absolute, or relative to the folder. Returns the number of tokens."""
    runs = runs[runs["tokens"] > 0]
    starts = np.concatenate([[0], np.cumsum(runs["tokens"])])
    np.save(folder / f"{split}_runs.npy", runs)
    np.save(folder / f"{split}_starts.npy", starts)
    files.write_json(folder / f"{split}.json", {"files": list(paths), "dtype": kind.str})
    return int(starts[-1])


class Tokens:
    def __init__(self, folder: Path, split: str) -> None:
        about = files.read_json(folder / f"{split}.json")
        self._kind = np.dtype(about["dtype"])
        self._runs, self._starts = (
            np.load(folder / f"{split}_{name}.npy", mmap_mode="r").view(np.ndarray)
            for name in ("runs", "starts")
        )
        self._paths = [folder / name for name in about["files"]]
        self._descriptors = [os.open(path, os.O_RDONLY) for path in self._paths]
        for descriptor in self._descriptors:
            weakref.finalize(self, os.close, descriptor)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read(self, start: int, count: int) -> np.ndarray:
        """It uses system calls, since a page fault on a slow disk would hold the GIL."""
        pieces, stop, size = [], start + count, self._kind.itemsize
        for run in itertools.count(int(self._starts.searchsorted(start, "right")) - 1):
            file, offset, tokens = self._runs[run].item()
            skipped = start - int(self._starts[run])
            taken = min(tokens - skipped, stop - start)
            pieces.append(os.pread(self._descriptors[file], taken * size, offset + skipped * size))
            if len(pieces[-1]) < taken * size:
                raise InputError(f"{self._paths[file]} has been cut short. Restore it.")
            if (start := start + taken) == stop:
                break
        return np.frombuffer(b"".join(pieces), self._kind)
