"""Small labelled images, which are prepared as two uint8 arrays for each split."""

import io
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeAlias

import numpy as np
from PIL import Image

from algoperf.data import tfds
from algoperf.data.store import Prepared
from algoperf.errors import InputError

Labelled: TypeAlias = tuple[np.ndarray, np.ndarray]
"""Images of [example, row, column] or [example, row, column, channel], and their labels."""


def write(folder: Path, splits: Mapping[str, Labelled]) -> dict[str, int]:
    for split, (images, labels) in splits.items():
        np.save(folder / f"{split}_images.npy", images)
        np.save(folder / f"{split}_labels.npy", labels)
    return counts(splits)


def read(folder: Path) -> dict[str, Labelled]:
    return {
        split: (np.load(folder / f"{split}_images.npy"), np.load(folder / f"{split}_labels.npy"))
        for split in ("train", "validation", "test")
    }


def counts(splits: Mapping[str, Labelled]) -> dict[str, int]:
    return {split: len(labels) for split, (_, labels) in splits.items()}


def with_validation(
    train: Labelled, test: Labelled, one_in: int, source: Path
) -> dict[str, Labelled]:
    """The last `1 / one_in` of the training images becomes the validation split."""
    images, labels = train
    kept = _split_sizes(len(labels), len(test[1]), one_in, source)["train"]
    return {
        "train": (images[:kept], labels[:kept]),
        "validation": (images[kept:], labels[kept:]),
        "test": test,
    }


def _split_sizes(train: int, test: int, one_in: int, source: Path) -> dict[str, int]:
    if train < one_in or not test:
        raise InputError(f"{source} needs at least {one_in} training images and a test image.")
    return {"train": train - train // one_in, "validation": train // one_in, "test": test}


def adopt_records(folder: Path, one_in: int, published: dict[str, int]) -> Prepared:
    sizes = _split_sizes(tfds.count(folder, "train"), tfds.count(folder, "test"), one_in, folder)
    return tfds.adopt(folder, sizes, published)


def read_records(
    folder: Path,
    shape: tuple[int, ...],
    classes: int,
    one_in: int,
    sort_key: Callable[[tfds.Example], int] = lambda _: 0,
) -> dict[str, Labelled]:
    """Reads the PNG images in a folder of TensorFlow Datasets, by default in the order stored."""

    def decode(record: tfds.Example) -> tuple[int, np.ndarray, int]:
        image = np.asarray(Image.open(io.BytesIO(record["image"][0]), formats=["PNG"]))
        (label,) = record["label"]
        if image.shape != shape or not 0 <= label < classes:
            raise ValueError(f"an image of {image.shape} with label {label}")
        return sort_key(record), image, label

    def subset(name: str) -> Labelled:
        rows = sorted(tfds.read(folder, name, decode), key=lambda row: row[0])
        _, images, labels = zip(*rows, strict=True)
        return np.array(images), np.array(labels, np.uint8)

    return with_validation(subset("train"), subset("test"), one_in, folder)
