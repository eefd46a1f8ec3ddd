"""The list of a split's photographs, in our store, in class folders or in TFDS's shards."""

import contextlib
import hashlib
import os
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from algoperf import files
from algoperf.data import stream, tfds, tfrecord
from algoperf.data.builder import stamp_of
from algoperf.datasets.imagenet import photos
from algoperf.errors import InputError

CLASSES = 1000
V2_FOLDER = "imagenetv2-matched-frequency-format-val"

_SUBFOLDERS = {"train": ["train"], "validation": ["val", "validation"], "test": ["test"]}
_CACHE_VERSION = 1
_LISTING_THREADS = 8  # Each mostly waits for the disk.


class Listing(NamedTuple):
    folder: Path
    table: np.ndarray
    """A row a photograph, with the fields of `StoredPhoto`. Paths are relative to the folder."""

    def photo(self, index: int) -> photos.StoredPhoto:
        path, *numbers = self.table[index].item()
        return photos.StoredPhoto(os.path.join(self.folder, os.fsdecode(path)), *numbers)

    def classes(self) -> int:
        highest = int(self.table["label"].max(initial=0))
        return CLASSES if (self.table["label"] == photos.IN_THE_RECORD).any() else highest + 1

    def checksum(self) -> str:
        return hashlib.sha256(self.table.view(np.uint8).data).hexdigest()


def table_of(rows: Iterable[tuple[str, int, int, int, int]]) -> np.ndarray:
    encoded: list[tuple[Any, ...]] = [(os.fsencode(path), *numbers) for path, *numbers in rows]
    longest = max((len(row[0]) for row in encoded), default=1)
    kinds = (f"S{longest}", "<i8", "<i4", "<i4", "<i4")
    return np.array(encoded, list(zip(photos.StoredPhoto._fields, kinds, strict=True)))


def read(folder: Path, split: str) -> Listing:
    if (stored := folder / f"{split}.npy").is_file() and (folder / "manifest.json").is_file():
        return Listing(folder, np.load(stored))
    if tfds.is_folder(folder):
        shards = tfds.shards(folder, split)
        counts = [shard.records for shard in shards]
        stamp = stamp_of(shard.path for shard in shards) + repr(counts)
        return Listing(folder, _cached(folder / split, stamp, lambda: _join(_list_shard, shards)))
    labelled = class_folders(folder, split)
    if not labelled:
        raise InputError(
            f"{folder} has no {_SUBFOLDERS[split][0]}/ with a folder for each class. Sort the "
            "images into such folders, or give the archives to `algoperf data prepare imagenet`."
        )
    parent = next(iter(labelled)).parent
    stamp = stamp_of(labelled) + repr(list(labelled.values()))
    table = _cached(parent, stamp, lambda: _join(_list_class, labelled.items()))
    if not len(table):
        raise InputError(f"The folders in {parent} hold no images. Unpack them there.")
    return Listing(parent, table)


def class_folders(folder: Path, split: str) -> Mapping[Path, int]:
    """A folder's label is its place among the training classes, or in ImageNet-v2 its name."""
    if folder.name == V2_FOLDER:
        found, labels = subfolders(folder), {str(label): label for label in range(CLASSES)}
    else:
        found = next(filter(None, (subfolders(folder / name) for name in _SUBFOLDERS[split])), [])
        labels = {path.name: label for label, path in enumerate(subfolders(folder / "train"))}
    for path in found:
        if path.name not in labels:
            raise InputError(f"{path} is not one of the training classes. Move it away.")
    return {path: labels[path.name] for path in found}


def subfolders(folder: Path) -> list[Path]:
    return [folder / name for name in _names(folder, lambda entry: entry.is_dir())]


def image_names(folder: Path) -> list[str]:
    return _names(folder, lambda entry: is_image(entry.name))


def is_image(name: str) -> bool:
    return name.lower().endswith(photos.SUFFIXES) and not name.startswith(".")


def _names(folder: Path, is_wanted: Callable[[os.DirEntry[str]], bool]) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            visible = (entry for entry in entries if not entry.name.startswith("."))
            return sorted(entry.name for entry in visible if is_wanted(entry))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise files.unreadable(folder, error) from None


def _list_class(labelled: tuple[Path, int]) -> np.ndarray:
    folder, label = labelled
    paths = (f"{folder.name}/{name}" for name in image_names(folder))
    return table_of((path, 0, photos.WHOLE_FILE, label, 0) for path in paths)


def _list_shard(shard: tfds.Shard) -> np.ndarray:
    table = table_of(
        (shard.path.name, *extent, photos.IN_THE_RECORD, number)
        for number, extent in enumerate(tfrecord.extents(shard.path))
    )
    shard.require_count(len(table))
    return table


def _join(list_one: Callable[..., np.ndarray], sources: Iterable[object]) -> np.ndarray:
    return np.concatenate(list(stream.prefetched(list_one, sources, _LISTING_THREADS)))


def _cached(source: Path, stamp: str, make: Callable[[], np.ndarray]) -> np.ndarray:
    """A cache that cannot be read or written costs only time."""
    key = hashlib.sha256(os.fsencode(source.resolve())).hexdigest()[:32]
    path = files.cache_folder() / "file_lists" / f"{key}.v{_CACHE_VERSION}.npz"
    with (
        contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile),
        path.open("rb") as file,
        np.load(file) as kept,
    ):
        if kept["stamp"] == stamp:
            return kept["table"]
    table = make()
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        # Each rank writes in a folder of its own, since all may be doing this at once.
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            np.savez(fresh := Path(scratch, path.name), stamp=stamp, table=table)
            fresh.replace(path)
    return table
