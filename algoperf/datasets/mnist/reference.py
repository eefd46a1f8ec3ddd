"""MNIST as the benchmark's own set-up stores it, in the records of TensorFlow Datasets."""

import functools
from pathlib import Path

from algoperf.data import tfds
from algoperf.data.store import Prepared
from algoperf.datasets import labelled_images
from algoperf.datasets.labelled_images import Labelled
from algoperf.datasets.mnist.raw_files import CLASSES, FEWEST_IMAGES, SIDE, training_share
from algoperf.errors import InputError

_PUBLISHED = {"train": 50_000, "validation": 10_000, "test": 10_000}


def find(data_dir: Path) -> Path | None:
    return tfds.find((data_dir, data_dir / "MNIST"), "mnist/3.0.1")


def adopt(folder: Path) -> Prepared:
    if (total := tfds.count(folder, "train")) < FEWEST_IMAGES:
        raise InputError(f"{folder} has {total} training images, and needs {FEWEST_IMAGES}.")
    kept = training_share(total)
    counts = {"train": kept, "validation": total - kept, "test": tfds.count(folder, "test")}
    return tfds.adopt(folder, counts, _PUBLISHED)


def read(folder: Path) -> dict[str, Labelled]:
    decode = functools.partial(labelled_images.from_record, shape=(SIDE, SIDE), classes=CLASSES)
    train, test = (
        labelled_images.stack(tfds.read(folder, name, decode)) for name in ("train", "test")
    )
    return labelled_images.with_validation(train, test, training_share(len(train[1])))
