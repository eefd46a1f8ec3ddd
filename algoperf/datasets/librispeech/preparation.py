"""LibriSpeech at each scale."""

import collections
import dataclasses
import functools
import hashlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from algoperf.data.builder import Builder, Part
from algoperf.data.downloads import sha256
from algoperf.data.progress import byte_progress
from algoperf.data.store import Dataset, Locations, Prepared, Reference, fingerprint
from algoperf.datasets import by_scale, generated
from algoperf.datasets.librispeech import layout, mini, raw_files, reference, tokenizer
from algoperf.errors import InputError

_SMOKE_PIECES = 32
_MAX_SAMPLES = 320_000
_MAX_CHARACTERS = 256


def build(builder: Builder, pieces: int = tokenizer.PIECES) -> dict[str, int]:
    sources = raw_files.locate_subsets(builder.raw)
    entries = {subset: _convert_subset(builder, subset, path) for subset, path in sources.items()}
    counts = {subset: len(utterances) for subset, utterances in entries.items()}
    published = collections.ChainMap(*raw_files.SUBSETS.values())
    builder.is_published_data = counts == dict(published)
    examples = {}
    for split, subsets in raw_files.SUBSETS.items():
        kept = [entry for subset in subsets for entry in entries.get(subset, []) if entry.samples]
        if not kept:
            raise InputError(
                f"{builder.raw} has no utterance of at most {_MAX_SAMPLES:,} samples and "
                f"{_MAX_CHARACTERS} characters in {' or '.join(subsets)}. Add some."
            )
        layout.write_index(builder.folder, split, kept)
        examples[split] = len(kept)
    # In the whole set, this is train-clean-100.
    first_subset = next(filter(None, entries.values()))
    model = tokenizer.train((entry.text for entry in first_subset), pieces)
    (builder.folder / tokenizer.FILE_NAME).write_bytes(model)
    return examples


def _convert_subset(builder: Builder, subset: str, source: Path) -> list[layout.Entry]:
    paths = source.glob("*/*/*") if source.is_dir() else [source]
    total = sum(path.stat().st_size for path in paths)

    def parts() -> Iterator[Part]:
        for chapter in raw_files.chapters(source):
            digest = hashlib.sha256()
            for name, content in sorted(chapter.contents.items()):
                digest.update(f"{name} {len(content)}".encode())
                digest.update(content)
                advance(len(content))
            name = "-".join((subset, *chapter.folder.parts[-2:]))
            yield Part(name, digest.hexdigest(), functools.partial(_convert_chapter, chapter))

    with byte_progress(subset, total) as advance:
        return sorted(layout.Entry(*row) for rows in builder.make(parts()) for row in rows)


def _convert_chapter(chapter: raw_files.Chapter, folder: Path) -> list[layout.Entry]:
    entries, audio, start = [], [], 0
    for name, text in chapter.transcripts().items():
        samples = chapter.samples(name, _MAX_SAMPLES)
        if samples is None or len(text) > _MAX_CHARACTERS:
            samples = np.empty(0, np.int16)
        entries.append(layout.Entry(Path(name).stem, folder.name, start, len(samples), text))
        audio.append(samples)
        start += len(samples)
    np.save(folder / layout.AUDIO_FILE, np.concatenate([np.empty(0, np.int16), *audio]))
    return entries


def _add_tokenizer(prepared: Prepared, locations: Locations) -> Prepared:
    own = prepared.folder / tokenizer.FILE_NAME
    path = locations.librispeech_tokenizer or own
    pieces = tokenizer.Tokenizer(path).pieces
    if prepared.by_reference and own.is_file() and pieces != tokenizer.Tokenizer(own).pieces:
        raise InputError(
            f"--librispeech_tokenizer_vocab_path: {path} has other pieces than {own}, which made "
            "the tokens in that folder. Drop the flag."
        )
    return dataclasses.replace(
        prepared,
        expected_sources=prepared.expected_sources and len(pieces) == tokenizer.PIECES,
        fingerprint=fingerprint(prepared.fingerprint, sha256(path)),
        companions={"tokenizer": path},
    )


DATASETS = by_scale(
    "librispeech",
    full=Dataset(
        description="about 900 hours of read English",
        credit="LibriSpeech, by Vassil Panayotov, Guoguo Chen, Daniel Povey and Sanjeev "
        "Khudanpur; CC BY 4.0",
        disk_bytes=110_000_000_000,
        build=build,
        sources=raw_files.SOURCES,
        unpacked=raw_files.unpacked,
        reference=Reference(reference.find, reference.adopt),
        add_companions=_add_tokenizer,
    ),
    mini=mini.DATASET,
    smoke=generated(
        "49 sequences of tones",
        2_000_000,
        functools.partial(build, pieces=_SMOKE_PIECES),
        raw_files.generate,
    ),
)
