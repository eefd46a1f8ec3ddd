"""Finds and reads the folders that TensorFlow Datasets writes."""

import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from algoperf import files
from algoperf.data import tfrecord
from algoperf.data.store import Prepared, fingerprint_of_sizes, in_place
from algoperf.data.tfrecord import Example
from algoperf.errors import InputError

_T = TypeVar("_T")
_RECORDS_A_TURN = 16
_INFO = "dataset_info.json"
_HINT = "Restore the folder."


class Shard(NamedTuple):
    path: Path
    records: int

    def read(self, convert: Callable[[Example], _T]) -> Iterator[_T]:
        """Applies `convert` to each example, in the order stored."""
        found = 0
        for value in tfrecord.read(self.path, lambda record, _: convert(tfrecord.decode(record))):
            yield value
            found += 1
        self.require_count(found)

    def require_count(self, found: int) -> None:
        if found != self.records:
            raise InputError(
                f"{self.path} has {found:,} records, but {_INFO} lists {self.records:,}. {_HINT}"
            )


def is_folder(folder: Path) -> bool:
    return (folder / _INFO).is_file()


def find(roots: Iterable[Path], name: str) -> Path | None:
    """`name` is as in `mnist/3.0.1`. A root may lie above that folder, or be any part of it."""
    parts = Path(name).parts
    for root in roots:
        for start in range(len(parts) + 1):
            folder = root.joinpath(*parts[start:])
            if (not start or folder.resolve().parts[-len(parts) :] == parts) and is_folder(folder):
                return folder
    return None


def shards(folder: Path, split: str) -> list[Shard]:
    """Lists only the shards that are present, so that part of a set can be used."""
    info = files.read_json(folder / _INFO)
    try:
        (lengths,) = (entry["shardLengths"] for entry in info["splits"] if entry["name"] == split)
        listed = [
            Shard(folder / f"{info['name']}-{split}.tfrecord-{index:05}-of-{len(lengths):05}", size)
            for index, size in enumerate(map(int, lengths))
        ]
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{folder / _INFO} lists no shards of {split}. {_HINT}") from None
    if not (present := [shard for shard in listed if shard.path.is_file()]):
        raise InputError(f"{folder} has no TFRecord file of {split}. {_HINT}")
    return present


def count(folder: Path, split: str) -> int:
    return sum(shard.records for shard in shards(folder, split))


def adopt(folder: Path, examples: dict[str, int], published: dict[str, int]) -> Prepared:
    mark = fingerprint_of_sizes(sorted(folder.glob("*.tfrecord-*")))
    return in_place(folder, examples, examples == published, mark)


def read(folder: Path, split: str, convert: Callable[[Example], _T]) -> Iterator[_T]:
    for shard in shards(folder, split):
        yield from shard.read(convert)


def shuffle_key(split: str, record: object) -> bytes:
    """TensorFlow Datasets stores the records of a split in the order of this key."""
    return hashlib.md5(f"{split}{record}".encode(), usedforsecurity=False).digest()


def stored_order(split: str, count: int) -> np.ndarray:
    """That order for numbered records. It decides some of the benchmark's validation splits."""
    return np.array(sorted(range(count), key=functools.partial(shuffle_key, split)), int)


def reading_order(shard_sizes: Sequence[int]) -> np.ndarray:
    """The order in which shards laid end to end are read: a few records from each in turn."""
    turns = np.concatenate([np.arange(size) // _RECORDS_A_TURN for size in shard_sizes])
    return np.argsort(turns, kind="stable")
