"""A split's sentences on disk while it is prepared, in the order in which the benchmark reads."""

import array
import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from algoperf.data import tfds
from algoperf.data.builder import Builder, Part, stamp_of
from algoperf.datasets.wmt import raw_files
from algoperf.processes.pool import Pool

_TRAIN_SHARDS = 16


def gather(source: raw_files.Text | raw_files.Records, folder: Path) -> int:
    """Writes the sentences end to end, where each ends, and the keys. Returns how many pairs."""
    ends, keys = array.array("q", [0]), bytearray()
    with (folder / "text").open("wb") as text:
        for pair in source.pairs(folder):
            for sentence in (pair.german, pair.english):
                ends.append(ends[-1] + text.write(sentence))
            keys += pair.key
    np.save(folder / "ends.npy", ends)
    (folder / "keys").write_bytes(keys)
    return len(ends) // 2


class Texts:
    def __init__(self, scratch: Builder, split: str, pool: Pool) -> None:
        sources = raw_files.require(scratch.raw, split)
        parts = [
            Part(
                f"{split}-text-{index}",
                stamp_of(source.paths),
                functools.partial(pool.call, gather, source),
            )
            for index, source in enumerate(sources)
        ]
        sizes = scratch.make(parts)
        self.stamp = " ".join(part.stamp for part in parts)
        self._folders = [scratch.folder / part.name for part in parts]
        self._firsts = np.cumsum([0, *sizes])
        if isinstance(sources[0], raw_files.Records):
            self._order = tfds.reading_order(sizes)
        else:
            keys = np.concatenate([np.fromfile(folder / "keys", "S16") for folder in self._folders])
            shards = _TRAIN_SHARDS if split == "train" else 1
            bounds = np.round(len(keys) * np.arange(shards + 1) / shards).astype(int)
            self._order = np.argsort(keys)[tfds.reading_order(np.diff(bounds).tolist())]

    def __len__(self) -> int:
        return len(self._order)

    def read(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[str, str]]:
        @functools.cache
        def opened(part: int) -> tuple[memoryview, np.ndarray]:
            folder = self._folders[part]
            ends = np.load(folder / "ends.npy", mmap_mode="r").view(np.ndarray)
            return np.memmap(folder / "text", np.uint8, "r").data, ends

        chosen = self._order[start:stop]
        parts = self._firsts.searchsorted(chosen, "right") - 1
        for part, pair in zip(parts, chosen - self._firsts[parts], strict=True):
            text, ends = opened(part)
            first, middle, last = ends[2 * pair : 2 * pair + 3].tolist()
            yield str(text[first:middle], "utf-8"), str(text[middle:last], "utf-8")
