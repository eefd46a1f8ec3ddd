"""MNIST as the benchmark's own set-up stores it, in the records of TensorFlow Datasets."""

from pathlib import Path

from algoperf.data import tfds
from algoperf.data.store import Prepared
from algoperf.datasets import labelled_images
from algoperf.datasets.labelled_images import Labelled
from algoperf.datasets.mnist.raw_files import CLASSES, SIDE, VALIDATION_ONE_IN

_PUBLISHED = {"train": 50_000, "validation": 10_000, "test": 10_000}


def find(data_dir: Path) -> Path | None:
    return tfds.find((data_dir, data_dir / "MNIST"), "mnist/3.0.1")


def adopt(folder: Path) -> Prepared:
    return labelled_images.adopt_records(folder, VALIDATION_ONE_IN, _PUBLISHED)


def read(folder: Path) -> dict[str, Labelled]:
    return labelled_images.read_records(folder, (SIDE, SIDE), CLASSES, VALIDATION_ONE_IN)
