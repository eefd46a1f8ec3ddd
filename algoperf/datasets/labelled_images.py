"""Small labelled images, which are prepared as two uint8 arrays for each split."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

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


def with_validation(train: Labelled, test: Labelled, kept: int) -> dict[str, Labelled]:
    """The training images after the first `kept` become the validation split."""
    images, labels = train
    return {
        "train": (images[:kept], labels[:kept]),
        "validation": (images[kept:], labels[kept:]),
        "test": test,
    }


def from_record(
    record: dict[str, list[Any]], shape: tuple[int, ...], classes: int
) -> tuple[np.ndarray, int]:
    """Decodes a record of TensorFlow Datasets that holds a PNG image."""
    image = np.asarray(Image.open(io.BytesIO(record["image"][0]), formats=["PNG"]))
    (label,) = record["label"]
    if image.shape != shape or not 0 <= label < classes:
        raise ValueError(f"an image of {image.shape} with label {label}")
    return image, label


def stack(pairs: Sequence[tuple[np.ndarray, int]]) -> Labelled:
    return np.array([image for image, _ in pairs]), np.array([label for _, label in pairs], "u1")
