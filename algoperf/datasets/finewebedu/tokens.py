"""A split as one stream of tokens, read in place from runs that lie anywhere in a few files.

Shuffling documents thus needs no second copy, and the benchmark's own files can serve as they are.
"""

import itertools
import os
import weakref
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from algoperf import files
from algoperf.errors import InputError

RUN = np.dtype([("file", "<i4"), ("offset", "<i8"), ("tokens", "<i8")])
"""Tokens that follow each other in a file, from a byte offset."""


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
        """With system calls: a page fault on a slow disk would hold the GIL against training."""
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
