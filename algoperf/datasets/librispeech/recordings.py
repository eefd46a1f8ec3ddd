"""LibriSpeech as we store it: each chapter's audio in one 16-bit array, and an index a split."""

import functools
import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from algoperf.data.builder import Part, Workshop
from algoperf.data.progress import byte_progress
from algoperf.datasets.librispeech import corpus, tokenizer
from algoperf.errors import InputError

MAX_SAMPLES = 320_000
MAX_CHARACTERS = 256

_AUDIO_FILE = "audio.npy"


class _Entry(NamedTuple):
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
        self._lines = _index_path(folder, split).read_text("utf-8").splitlines()[1:]

    def __getitem__(self, index: int) -> tuple[np.ndarray, list[int]]:
        _, part, start, samples, text = self._lines[index].split("\t")
        audio = np.load(self._folder / part / _AUDIO_FILE, mmap_mode="r")
        return audio[int(start) : int(start) + int(samples)], self._encode(text)


def build(workshop: Workshop, pieces: int = tokenizer.PIECES) -> dict[str, int]:
    sources = _locate_subsets(workshop.raw)
    entries = {subset: _convert_subset(workshop, subset, path) for subset, path in sources.items()}
    published = {name: count for each in corpus.SUBSETS.values() for name, count in each.items()}
    workshop.is_published_data = published == {name: len(each) for name, each in entries.items()}
    examples = {}
    for split, subsets in corpus.SUBSETS.items():
        kept = [entry for subset in subsets for entry in entries.get(subset, []) if entry.samples]
        if not kept:
            raise InputError(
                f"{workshop.raw} has no utterance of at most {MAX_SAMPLES:,} samples and "
                f"{MAX_CHARACTERS} characters in {' or '.join(subsets)}. Add some."
            )
        lines = ("\t".join(map(str, row)) + "\n" for row in (_Entry._fields, *kept))
        _index_path(workshop.folder, split).write_text("".join(lines), "utf-8")
        examples[split] = len(kept)
    # In the whole set, this is train-clean-100.
    first_subset = next(filter(None, entries.values()))
    model = tokenizer.train((entry.text for entry in first_subset), pieces)
    (workshop.folder / tokenizer.FILE_NAME).write_bytes(model)
    return examples


def _index_path(folder: Path, split: str) -> Path:
    return folder / f"{split}.tsv"


def _locate_subsets(raw: Path) -> dict[str, Path]:
    sources = {name: path for name in corpus.SUBSET_NAMES if (path := corpus.locate(raw, name))}
    for split, subsets in corpus.SUBSETS.items():
        if sources.keys().isdisjoint(subsets):
            first = next(iter(subsets))
            raise InputError(
                f"--archives: {raw} has no {split} data. Add {first}.tar.gz, or the folder "
                f"LibriSpeech/{first}."
            )
    return sources


def _convert_subset(workshop: Workshop, subset: str, source: Path) -> list[_Entry]:
    paths = source.glob("*/*/*") if source.is_dir() else [source]
    total = sum(path.stat().st_size for path in paths)

    def parts() -> Iterator[Part]:
        for chapter in corpus.chapters(source):
            digest = hashlib.sha256()
            for name, content in sorted(chapter.contents.items()):
                digest.update(f"{name} {len(content)}".encode())
                digest.update(content)
                advance(len(content))
            name = "-".join((subset, *chapter.folder.parts[-2:]))
            yield Part(name, digest.hexdigest(), functools.partial(_convert_chapter, chapter))

    with byte_progress(subset, total) as advance:
        return sorted(_Entry(*row) for rows in workshop.make(parts()) for row in rows)


def _convert_chapter(chapter: corpus.Chapter, folder: Path) -> list[_Entry]:
    entries, audio, start = [], [], 0
    for name, text in chapter.transcripts().items():
        samples = chapter.samples(name, MAX_SAMPLES)
        if samples is None or len(text) > MAX_CHARACTERS:
            samples = np.empty(0, np.int16)
        entries.append(_Entry(Path(name).stem, folder.name, start, len(samples), text))
        audio.append(samples)
        start += len(samples)
    np.save(folder / _AUDIO_FILE, np.concatenate([np.empty(0, np.int16), *audio]))
    return entries
