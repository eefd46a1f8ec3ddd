"""MNIST's four IDX files."""

import gzip
import math
import struct
from pathlib import Path

import numpy as np

from algoperf.data.archives import read_unpacked
from algoperf.data.downloads import RemoteFile
from algoperf.datasets.labelled_images import Labelled
from algoperf.errors import InputError

SIDE = 28
CLASSES = 10
VALIDATION_ONE_IN = 6
"""The last sixth of the training images is for validation: 10,000 of the official 60,000."""

_MAX_UNPACKED_BYTES = 2**30
_UINT8 = b"\0\0\x08"
_SMOKE_EXAMPLES = {"train": 240, "t10k": 30}
_URL = "https://storage.googleapis.com/cvdf-datasets/mnist/"
SOURCES = (
    RemoteFile(
        _URL + "train-images-idx3-ubyte.gz",
        9_912_422,
        "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    ),
    RemoteFile(
        _URL + "train-labels-idx1-ubyte.gz",
        28_881,
        "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    ),
    RemoteFile(
        _URL + "t10k-images-idx3-ubyte.gz",
        1_648_877,
        "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    ),
    RemoteFile(
        _URL + "t10k-labels-idx1-ubyte.gz",
        4_542,
        "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
    ),
)


def _read_idx(path: Path, item_shape: tuple[int, ...]) -> np.ndarray:
    content = read_unpacked(path, _MAX_UNPACKED_BYTES)
    axes = 1 + len(item_shape)
    start = 4 + 4 * axes
    if len(content) < start or content[:4] != _UINT8 + bytes([axes]):
        raise InputError(f"{path} is not an IDX file of bytes with {axes} axes.")
    shape = struct.unpack(f">{axes}I", content[4:start])
    if shape[1:] != item_shape:
        raise InputError(f"{path} holds items of shape {shape[1:]}, not {item_shape}.")
    if len(content) - start != math.prod(shape):
        raise InputError(
            f"{path} should hold {math.prod(shape):,} bytes of data, not {len(content) - start:,}."
        )
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


def _idx_paths(raw: Path, prefix: str) -> tuple[Path, Path]:
    return raw / f"{prefix}-images-idx3-ubyte.gz", raw / f"{prefix}-labels-idx1-ubyte.gz"


def read_pair(raw: Path, prefix: str) -> Labelled:
    image_path, label_path = _idx_paths(raw, prefix)
    images, labels = _read_idx(image_path, (SIDE, SIDE)), _read_idx(label_path, ())
    if len(images) != len(labels):
        raise InputError(f"{label_path} has {len(labels):,} labels for {len(images):,} images.")
    if (wrong := np.flatnonzero(labels >= CLASSES)).size:
        raise InputError(f"{label_path}, index {wrong[0]}: {labels[wrong[0]]} is not a digit.")
    return images, labels


def generate(raw: Path) -> None:
    """Noise with a bright bar, whose height is the label."""
    generator = np.random.default_rng(0)
    for prefix, count in _SMOKE_EXAMPLES.items():
        labels = generator.integers(CLASSES, size=count, dtype=np.uint8)
        images = generator.integers(64, size=(count, SIDE, SIDE), dtype=np.uint8)
        images[np.arange(count), 4 + 2 * labels] = 255
        for path, array in zip(_idx_paths(raw, prefix), (images, labels), strict=True):
            header = _UINT8 + struct.pack(f">B{array.ndim}I", array.ndim, *array.shape)
            path.write_bytes(gzip.compress(header + array.tobytes()))
