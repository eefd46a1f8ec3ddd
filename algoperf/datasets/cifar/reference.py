"""CIFAR-10 as the benchmark's own set-up leaves it: unpacked, or in TensorFlow's records."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from algoperf.data import tfds
from algoperf.data.store import Prepared, fingerprint, in_place
from algoperf.datasets import labelled_images
from algoperf.datasets.cifar import raw_files
from algoperf.datasets.cifar.raw_files import CLASSES, PUBLISHED, SIDE
from algoperf.datasets.labelled_images import Labelled


def find(data_dir: Path) -> Path | None:
    roots = (data_dir, data_dir / "cifar10")
    unpacked = next(filter(None, map(raw_files.batch_folder, roots)), None)
    return unpacked or tfds.find(roots, "cifar10/3.0.2")


def adopt(folder: Path) -> Prepared:
    if tfds.is_folder(folder):
        train, test = tfds.count(folder, "train"), tfds.count(folder, "test")
        return tfds.adopt(folder, raw_files.split_sizes(train, test, folder), PUBLISHED)
    splits = raw_files.read_folder(folder)
    counts = labelled_images.counts(splits)
    digests = (hashlib.sha256(array.data).hexdigest() for pair in splits.values() for array in pair)
    return in_place(folder, counts, counts == PUBLISHED, fingerprint(*digests))


def read(folder: Path) -> dict[str, Labelled]:
    if not tfds.is_folder(folder):
        return raw_files.read_folder(folder)
    return raw_files.split({name: _records(folder, name) for name in ("train", "test")}, folder)


def _records(folder: Path, subset: str) -> Labelled:
    """Their ids put the images back into the archive's order."""

    def decode(record: dict[str, list[Any]]) -> tuple[int, tuple[np.ndarray, int]]:
        index = int(record["id"][0].rpartition(b"_")[2])
        return index, labelled_images.from_record(record, (SIDE, SIDE, 3), CLASSES)

    numbered = sorted(tfds.read(folder, subset, decode), key=lambda entry: entry[0])
    return labelled_images.stack([pair for _, pair in numbered])
