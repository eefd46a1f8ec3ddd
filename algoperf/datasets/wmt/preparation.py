"""WMT at each scale."""

import dataclasses
import functools
import shutil
from pathlib import Path

import numpy as np

from algoperf.data.builder import Builder, Part, worker_count
from algoperf.data.downloads import sha256
from algoperf.data.store import Dataset, Locations, Prepared, Reference, converted
from algoperf.datasets import by_scale, generated
from algoperf.datasets.wmt import layout, raw_files, reference, tokenizer
from algoperf.datasets.wmt.texts import Texts
from algoperf.errors import InputError
from algoperf.processes.pool import Pool

_PUBLISHED_EXAMPLES = {"train": 5_906_184, "validation": 3_000, "test": 3_003}
_PAIRS_PER_PART = 2**15
_BYTES_WORTH_PROCESSES = 2**24

_MINI_PIECES, _SMOKE_PIECES = 384, 64


def build(builder: Builder, pieces: int = tokenizer.PIECES) -> dict[str, int]:
    for split in raw_files.SPLITS:
        raw_files.require(builder.raw, split)
    scratch = builder.scratch()
    size = sum(path.stat().st_size for path in raw_files.unpacked(builder.raw))
    pool = Pool.of_size(worker_count() if size > _BYTES_WORTH_PROCESSES else 0)
    texts = {split: Texts(scratch, split, pool) for split in raw_files.SPLITS}
    examples = {split: len(text) for split, text in texts.items()}
    if empty := [split for split, count in examples.items() if not count]:
        raise InputError(f"The {empty[0]} files in {builder.raw} hold no pair. Replace them.")

    path = builder.raw / tokenizer.FILE_NAME
    if not path.exists():
        train = functools.partial(_train_tokenizer, texts["train"], pieces)
        scratch.make([Part("tokenizer", texts["train"].stamp, train)])
        path = scratch.folder / "tokenizer" / tokenizer.FILE_NAME
    words, checksum = tokenizer.Tokenizer(path), sha256(path)
    shutil.copyfile(path, builder.folder / tokenizer.FILE_NAME)

    for split, text in texts.items():
        parts = [
            Part(
                f"{split}-{start}",
                text.stamp + checksum,
                functools.partial(_encode, words, text, start),
            )
            for start in range(0, len(text), _PAIRS_PER_PART)
        ]
        scratch.make(parts)
        for part in parts:
            with np.load(scratch.folder / part.name / "pairs.npz") as arrays:
                layout.append(builder.folder, split, *arrays.values())
    builder.is_published_data = examples == _PUBLISHED_EXAMPLES
    return examples


def _train_tokenizer(text: Texts, pieces: int, folder: Path) -> None:
    (folder / tokenizer.FILE_NAME).write_bytes(tokenizer.train(text.read(), pieces))


def _encode(words: tokenizer.Tokenizer, text: Texts, start: int, folder: Path) -> None:
    sentences = [side for pair in text.read(start, start + _PAIRS_PER_PART) for side in pair]
    np.savez(folder / "pairs.npz", *layout.as_arrays(words.encode(sentences)))


def _adopt(folder: Path) -> Prepared:
    return converted(DATASETS["full"], folder)


def _check_tokenizer(prepared: Prepared, locations: Locations) -> Prepared:
    pieces = tokenizer.Tokenizer(prepared.folder / tokenizer.FILE_NAME).pieces
    is_expected = prepared.expected_sources and len(pieces) == tokenizer.PIECES
    return dataclasses.replace(prepared, expected_sources=is_expected)


DATASETS: dict[str, Dataset] = by_scale(
    "wmt",
    full=Dataset(
        description="5.9 million German-English sentence pairs",
        credit="WMT17 and WMT14 translation tasks (statmt.org); under each corpus's own terms",
        disk_bytes=4_500_000_000,
        build=build,
        sources=raw_files.ARCHIVES,
        unpacked=raw_files.unpacked,
        reference=Reference(reference.find, _adopt),
        add_companions=_check_tokenizer,
    ),
    mini=generated(
        "60,384 sentence pairs in two invented languages",
        25_000_000,
        functools.partial(build, pieces=_MINI_PIECES),
        raw_files.generate_mini,
    ),
    smoke=generated(
        "84 such pairs",
        1_000_000,
        functools.partial(build, pieces=_SMOKE_PIECES),
        raw_files.generate,
    ),
)
