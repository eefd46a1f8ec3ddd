"""FineWeb-Edu at each scale."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

from absl import logging

from algoperf.data.builder import Builder, Part, stamp_of
from algoperf.data.downloads import sha256
from algoperf.data.progress import byte_progress
from algoperf.data.store import Dataset, Prepared, Reference, converted, fingerprint
from algoperf.datasets import by_scale, generated
from algoperf.datasets.finewebedu import layout, mini, raw_files, reference, tokenizer
from algoperf.errors import InputError

_LENGTH, _SMOKE_LENGTH = 1024, 16


def build(
    builder: Builder,
    length: int = _LENGTH,
    find_files: Callable[[Path], list[Path]] = raw_files.unpacked,
) -> dict[str, int]:
    paths, vocabulary = find_files(builder.raw), builder.raw / tokenizer.FILE_NAME
    if not paths:
        raise InputError(f"{builder.raw} has no .parquet file. Add those of sample/10BT.")
    if not vocabulary.is_file():
        raise InputError(
            f"{vocabulary} is missing. Fetch it from {raw_files.tokenizer_file().url}."
        )
    encode = tokenizer.load(vocabulary)
    with byte_progress("Tokenising", sum(path.stat().st_size for path in paths)) as advance:

        def convert(path: Path, folder: Path) -> None:
            texts = raw_files.read_texts(path, advance)
            documents = (encode(text and text + tokenizer.END) for text in texts)
            layout.write_documents(documents, folder)

        parts = [
            Part(f"part-{index}", stamp_of([path, vocabulary]), functools.partial(convert, path))
            for index, path in enumerate(paths)
        ]
        examples = layout.shuffle_and_split(builder, parts, length)
    if builder.is_published_data:
        logging.warning(
            "The benchmark's own split could not be reproduced, so its target is unconfirmed on "
            "this one. The reference's prepared folder also serves as --data_dir."
        )
    return examples


def _build_index(builder: Builder) -> dict[str, int]:
    counts = {
        split: layout.write_index(builder.folder, split, *reference.index(builder.raw / name))
        for split, name in reference.SUBFOLDERS.items()
    }
    return layout.count_sequences(builder, counts, _LENGTH)


def _adopt(folder: Path) -> Prepared:
    """Prepares only an index, which points into the reference's own files."""
    index = dataclasses.replace(
        DATASETS["full"],
        disk_bytes=300_000_000,
        build=_build_index,
        sources=(),
        unpacked=reference.all_files,
    )
    prepared = converted(index, folder)
    # The index's own fingerprint covers the folder's path, which may differ when a trial resumes.
    starts = (sha256(path) for path in sorted(prepared.folder.glob("*_starts.npy")))
    return dataclasses.replace(prepared, fingerprint=fingerprint(*starts))


_WHOLE = Dataset(
    description="10 billion tokens of educational web pages",
    credit="FineWeb-Edu, sample-10BT, by Hugging Face; under its own terms",
    disk_bytes=50_000_000_000,  # The tokens take 20 GB, and the Parquet files the rest.
    build=build,
    sources=(raw_files.tokenizer_file(),),
    listed=raw_files.listed,
    unpacked=raw_files.unpacked,
    reference=Reference(reference.find, _adopt),
)
_SLICE = dataclasses.replace(
    _WHOLE,
    description="The first file of the 10 billion tokens",
    disk_bytes=4_000_000_000,
    build=functools.partial(build, find_files=raw_files.first_unpacked),
    listed=raw_files.first_listed,
    unpacked=raw_files.first_unpacked,
    reference=None,
)
DATASETS: dict[str, Dataset] = by_scale(
    "finewebedu_lm",
    full=_WHOLE,
    mini=mini.DATASET,
    slice=_SLICE,
    smoke=generated(
        "60 documents of random words",
        100_000,
        functools.partial(build, length=_SMOKE_LENGTH),
        raw_files.generate,
    ),
)
