"""The Parquet files, on the Hugging Face Hub or the mirror that HF_ENDPOINT names."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import requests

from algoperf import files
from algoperf.data import parquet
from algoperf.data.downloads import RemoteFile, get
from algoperf.datasets.finewebedu import tokenizer
from algoperf.errors import InputError

_DATASET, _SAMPLE = "datasets/HuggingFaceFW/fineweb-edu", "sample/10BT"
_DOCUMENTS_PER_READ = 256
_SMOKE_WORDS = ("the", "then", "cat", "sat", "on", "a", "mat", "über", "1024", "it's")


def _url(path: str) -> str:
    return f"{(os.environ.get('HF_ENDPOINT') or 'https://huggingface.co').rstrip('/')}/{path}"


def tokenizer_file() -> RemoteFile:
    return RemoteFile(
        _url("openai-community/gpt2/resolve/main/tokenizer.json"),
        1_355_256,
        "8414cab924d8b9b33013f0d221c5862f365ee9be39c5c2bfae8a5a9e970478a6",
    )


def listed() -> list[RemoteFile]:
    """Asks the Hub for the files, with their sizes and checksums."""
    url = _url(f"api/{_DATASET}/tree/main/{_SAMPLE}")
    try:
        with get(url) as reply:
            entries = reply.json()
        sources = [
            RemoteFile(
                _url(f"{_DATASET}/resolve/main/{entry['path']}"),
                int(entry["lfs"]["size"]),
                entry["lfs"]["oid"],
            )
            for entry in entries
            if entry["path"].endswith(".parquet")
        ]
        if not sources:
            raise ValueError("it names no Parquet file")
    except (requests.RequestException, LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"Cannot list {url}: {error}. Run the command again. Or fetch {_SAMPLE} elsewhere, "
            "and give its folder to `algoperf data prepare --archives`."
        ) from None
    return sources


def unpacked(raw: Path) -> list[Path]:
    """Looks in the folder, and where a download of the whole repository puts the files."""
    found = (sorted(folder.glob("[!.]*.parquet")) for folder in (raw, raw / "sample" / "10BT"))
    return next(filter(None, found), [])


def first_listed() -> list[RemoteFile]:
    return [min(listed(), key=lambda source: source.name)]


def first_unpacked(raw: Path) -> list[Path]:
    return unpacked(raw)[:1]


def read_texts(path: Path, advance: Callable[[int], None]) -> Iterator[str]:
    for first, batch, size in parquet.batches(path, ["text"], _DOCUMENTS_PER_READ):
        for row, cell in enumerate(batch["text"], first):
            try:
                if not isinstance(text := cell.as_py(), str | None):
                    raise ValueError(f"its text is of the type {cell.type}")
            except ValueError as error:  # That, or bytes that are not UTF-8.
                raise parquet.unreadable(path, row, error) from None
            yield text or ""
        advance(size)


def generate(raw: Path) -> None:
    pyarrow, generator = parquet.arrow(), np.random.default_rng(0)
    for number in range(2):
        texts = [" ".join(generator.choice(_SMOKE_WORDS, size)) for size in range(30)]
        table = pyarrow.table({"id": range(len(texts)), "text": texts})
        pyarrow.parquet.write_table(table, raw / f"{number:03}_00000.parquet")
    merges = ["t h", "th e", "a t"]
    pieces = [*tokenizer.alphabet(), *(merge.replace(" ", "") for merge in merges), tokenizer.END]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    files.write_json(raw / tokenizer.FILE_NAME, {"model": {"vocab": vocabulary, "merges": merges}})
