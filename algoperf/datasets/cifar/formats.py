"""The three forms in which CIFAR-10 is kept. Each gives the images in the archives' order."""

import io
import math
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from algoperf.data import tfds
from algoperf.data.archives import read_unpacked
from algoperf.errors import InputError

SIDE = 32
CLASSES = 10
BINARY_FOLDER, PICKLE_FOLDER = "cifar-10-batches-bin", "cifar-10-batches-py"
BATCHES = {"train": [f"data_batch_{number}" for number in range(1, 6)], "test": ["test_batch"]}
MAX_BATCH_BYTES = 2**26

Labelled: TypeAlias = tuple[np.ndarray, np.ndarray]
"""Images of [example, row, column, channel], and their labels."""

_PLANES = (3, SIDE, SIDE)
_RECORD_BYTES = 1 + math.prod(_PLANES)
_CURE = "Replace it with a whole copy."


def read_folder(folder: Path) -> dict[str, Labelled]:
    if tfds.is_folder(folder):
        return _split({subset: _from_tfds(folder, subset) for subset in BATCHES}, folder)
    names = {name for batches in BATCHES.values() for name in batches}
    paths = (path for path in folder.iterdir() if path.name.removesuffix(".bin") in names)
    return read_batches({path: read_unpacked(path, MAX_BATCH_BYTES) for path in paths}, folder)


def read_batches(contents: Mapping[Path, bytes], source: Path) -> dict[str, Labelled]:
    """Of the binary or the Python version. Some training batches may be absent."""
    subsets = {}
    for subset, names in BATCHES.items():
        batches = [
            (_from_binary if path.suffix else _from_pickle)(path, contents[path])
            for path in sorted(contents)
            if path.stem in names
        ]
        if not batches:
            raise InputError(f"{source} lacks {names[0]}. {_CURE}")
        images, labels = map(np.concatenate, zip(*batches, strict=True))
        subsets[subset] = images, labels
    return _split(subsets, source)


def split_sizes(train: int, test: int, source: Path) -> dict[str, int]:
    """The last tenth is for validation: 5,000 of the official 50,000."""
    if train < 10 or not test:
        raise InputError(f"{source} needs at least 10 training images and a test image.")
    return {"train": train - train // 10, "validation": train // 10, "test": test}


def _split(subsets: Mapping[str, Labelled], source: Path) -> dict[str, Labelled]:
    (images, labels), test = subsets["train"], subsets["test"]
    cut = split_sizes(len(labels), len(test[1]), source)["train"]
    return {
        "train": (images[:cut], labels[:cut]),
        "validation": (images[cut:], labels[cut:]),
        "test": test,
    }


def _checked(path: Path, planes: np.ndarray, labels: np.ndarray) -> Labelled:
    if (wrong := np.flatnonzero((labels < 0) | (labels >= CLASSES))).size:
        raise InputError(f"{path}, index {wrong[0]}: {labels[wrong[0]]} is not a class. {_CURE}")
    return np.ascontiguousarray(np.moveaxis(planes, 1, -1)), labels.astype(np.uint8)


def _from_binary(path: Path, content: bytes) -> Labelled:
    count, rest = divmod(len(content), _RECORD_BYTES)
    if rest:
        raise InputError(f"{path}, index {count}: the file ends within this image. {_CURE}")
    records = np.frombuffer(content, np.uint8).reshape(count, _RECORD_BYTES)
    return _checked(path, records[:, 1:].reshape(count, *_PLANES), records[:, 0])


class _ArrayUnpickler(pickle.Unpickler):
    """Builds NumPy arrays and plain values, and so runs none of a file's own code."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            ("numpy", "ndarray"): np.ndarray,
            ("numpy", "dtype"): np.dtype,
            ("numpy.core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
            ("_codecs", "encode"): lambda text, _: text.encode("latin1"),  # How bytes are pickled.
        }
        if (key := (module.replace("._core.", ".core."), name)) not in allowed:
            raise pickle.UnpicklingError(f"it would call {module}.{name}")
        return allowed[key]


def _from_pickle(path: Path, content: bytes) -> Labelled:
    try:
        batch = _ArrayUnpickler(io.BytesIO(content), encoding="latin-1").load()
        labels = np.array(batch["labels"], np.int64)
        planes = batch["data"].astype(np.uint8, casting="no").reshape(len(labels), *_PLANES)
    except Exception as error:  # A damaged pickle can raise anything.
        raise InputError(f"{path} is not a batch of CIFAR-10 ({error}). {_CURE}") from None
    return _checked(path, planes, labels)


def _from_tfds(folder: Path, subset: str) -> Labelled:
    def convert(example: dict[str, list[Any]]) -> tuple[int, np.ndarray, int]:
        raw_index = int(example["id"][0].rpartition(b"_")[2])
        return raw_index, *tfds.labelled_image(example, (SIDE, SIDE, 3), CLASSES)

    records = sorted(tfds.read(folder, subset, convert), key=lambda record: record[0])
    return np.array([each[1] for each in records]), np.array([each[2] for each in records], "u1")
