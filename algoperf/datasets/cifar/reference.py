"""CIFAR-10 as the benchmark's own set-up leaves it: unpacked, or in TensorFlow's records."""

import hashlib
from pathlib import Path

from algoperf.data import tfds
from algoperf.data.store import Prepared, fingerprint, in_place
from algoperf.datasets import labelled_images
from algoperf.datasets.cifar import raw_files
from algoperf.datasets.cifar.raw_files import CLASSES, PUBLISHED, SIDE, VALIDATION_ONE_IN
from algoperf.datasets.labelled_images import Labelled


def find(data_dir: Path) -> Path | None:
    roots = (data_dir, data_dir / "cifar10")
    unpacked = next(filter(None, map(raw_files.batch_folder, roots)), None)
    return unpacked or tfds.find(roots, "cifar10/3.0.2")


def adopt(folder: Path) -> Prepared:
    if tfds.is_folder(folder):
        return labelled_images.adopt_records(folder, VALIDATION_ONE_IN, PUBLISHED)
    splits = raw_files.read(folder)
    counts = labelled_images.counts(splits)
    digests = (hashlib.sha256(array.data).hexdigest() for pair in splits.values() for array in pair)
    return in_place(folder, counts, counts == PUBLISHED, fingerprint(*digests))


def read(folder: Path) -> dict[str, Labelled]:
    if not tfds.is_folder(folder):
        return raw_files.read(folder)
    return labelled_images.read_records(
        folder, (SIDE, SIDE, 3), CLASSES, VALIDATION_ONE_IN, _place_in_archive
    )


def _place_in_archive(record: tfds.Example) -> int:
    return int(record["id"][0].rpartition(b"_")[2])
