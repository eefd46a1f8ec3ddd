"""Finds and reads the folders that TensorFlow Datasets writes."""

import io
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from algoperf import files
from algoperf.data import tfrecord
from algoperf.data.store import fingerprint_of_sizes
from algoperf.errors import InputError, full_disk

_T = TypeVar("_T")
_INFO = "dataset_info.json"
_CURE = "Restore the folder."


class Shard(NamedTuple):
    path: Path
    records: int

    def require_count(self, found: int) -> None:
        if found != self.records:
            raise InputError(
                f"{self.path} has {found:,} records, but {_INFO} lists {self.records:,}. {_CURE}"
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
    """Those that are present, so that part of a set can be used."""
    info = files.read_json(folder / _INFO)
    try:
        (lengths,) = (each["shardLengths"] for each in info["splits"] if each["name"] == split)
        listed = [
            Shard(folder / f"{info['name']}-{split}.tfrecord-{index:05}-of-{len(lengths):05}", size)
            for index, size in enumerate(map(int, lengths))
        ]
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{folder / _INFO} lists no shards of {split}. {_CURE}") from None
    if not (present := [shard for shard in listed if shard.path.is_file()]):
        raise InputError(f"{folder} has no TFRecord file of {split}. {_CURE}")
    return present


def count(folder: Path, split: str) -> int:
    return sum(shard.records for shard in shards(folder, split))


def folder_fingerprint(folder: Path) -> str:
    """From the names and sizes of the shards."""
    return fingerprint_of_sizes(sorted(folder.glob("*.tfrecord-*")))


def read(folder: Path, split: str, convert: Callable[[dict[str, list[Any]]], _T]) -> list[_T]:
    """`convert` of each record, in the order stored. What it raises names the record."""
    converted: list[_T] = []
    for shard in shards(folder, split):
        before = len(converted)
        for index, example in enumerate(tfrecord.examples(shard.path)):
            try:
                converted.append(convert(example))
            except (OSError, ValueError, LookupError, TypeError, SyntaxError) as error:
                raise full_disk(error) or tfrecord.damaged(shard.path, index, repr(error)) from None
        shard.require_count(len(converted) - before)
    return converted


def labelled_image(
    example: dict[str, list[Any]], shape: tuple[int, ...], classes: int
) -> tuple[np.ndarray, int]:
    """For sets of small PNG images."""
    from PIL import Image

    image = np.asarray(Image.open(io.BytesIO(example["image"][0]), formats=["PNG"]))
    (label,) = example["label"]
    if image.shape != shape or not 0 <= label < classes:
        raise ValueError(f"an image of {image.shape} with label {label}")
    return image, label
