"""Prepared speech: one 16-bit array for each chapter's audio, and an index for each split."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

AUDIO_FILE = "audio.npy"


class Entry(NamedTuple):
    """A line of an index. An utterance that is left out has no samples."""

    utterance: str
    part: str
    start: int
    samples: int
    text: str


class Recordings:
    """One split. The text is tokenised as it is read, so any tokenizer suits the same folder."""

    def __init__(self, folder: Path, split: str, encode: Callable[[str], list[int]]) -> None:
        self._folder, self._encode = folder, encode
        self._lines = (folder / f"{split}.tsv").read_text("utf-8").splitlines()[1:]

    def __getitem__(self, index: int) -> tuple[np.ndarray, list[int]]:
        _, part, start, samples, text = self._lines[index].split("\t")
        audio = np.load(self._folder / part / AUDIO_FILE, mmap_mode="r")
        return audio[int(start) : int(start) + int(samples)], self._encode(text)


def write_index(folder: Path, split: str, entries: Iterable[Entry]) -> None:
    lines = ("\t".join(map(str, row)) + "\n" for row in (Entry._fields, *entries))
    (folder / f"{split}.tsv").write_text("".join(lines), "utf-8")
