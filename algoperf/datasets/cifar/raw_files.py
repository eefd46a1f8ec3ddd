"""CIFAR-10's batches, in the binary or the Python version, packed or not."""

import io
import math
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from algoperf.data.archives import read_tar, read_unpacked
from algoperf.data.downloads import RemoteFile
from algoperf.datasets import labelled_images
from algoperf.datasets.labelled_images import Labelled
from algoperf.errors import InputError

ARCHIVE = RemoteFile(
    "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
    170_052_171,
    "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
)
PUBLISHED = {"train": 45_000, "validation": 5_000, "test": 10_000}
SIDE = 32
CLASSES = 10
VALIDATION_ONE_IN = 10
"""The last tenth of the training images is for validation."""
_BINARY_FOLDER, _PICKLE_FOLDER = "cifar-10-batches-bin", "cifar-10-batches-py"
_BATCHES = {"train": [f"data_batch_{number}" for number in range(1, 6)], "test": ["test_batch"]}

_MAX_BATCH_BYTES = 2**26
_MAX_ARCHIVE_BYTES = 2**29
_SMOKE_BATCH = 20
_PLANES = (3, SIDE, SIDE)
_RECORD_BYTES = 1 + math.prod(_PLANES)
_HINT = "Replace it with a whole copy."


def batch_folder(root: Path) -> Path | None:
    folders = (root / _BINARY_FOLDER, root / _PICKLE_FOLDER, root)
    return next((folder for folder in folders if any(folder.glob("data_batch_*"))), None)


def unpacked(raw: Path) -> list[Path]:
    folder = batch_folder(raw)
    return list(folder.glob("*_batch*")) if folder else []


def _contents(source: Path) -> dict[Path, bytes]:
    if source.is_file():
        members = read_tar(source, _MAX_BATCH_BYTES, _MAX_ARCHIVE_BYTES)
        return {source / name: content for name, content in members}
    names = {name for batches in _BATCHES.values() for name in batches}
    paths = (path for path in source.iterdir() if path.name.removesuffix(".bin") in names)
    return {path: read_unpacked(path, _MAX_BATCH_BYTES) for path in paths}


def read(source: Path) -> dict[str, Labelled]:
    """Reads the archive, or a folder of batches. Some training batches may be absent."""
    contents = _contents(source)
    subsets = {}
    for subset, names in _BATCHES.items():
        batches = [
            (_from_binary if path.suffix else _from_pickle)(path, contents[path])
            for path in sorted(contents)
            if path.stem in names
        ]
        if not batches:
            raise InputError(f"{source} lacks {names[0]}. {_HINT}")
        images, labels = map(np.concatenate, zip(*batches, strict=True))
        subsets[subset] = images, labels
    return labelled_images.with_validation(
        subsets["train"], subsets["test"], VALIDATION_ONE_IN, source
    )


def _checked(path: Path, planes: np.ndarray, labels: np.ndarray) -> Labelled:
    if (wrong := np.flatnonzero((labels < 0) | (labels >= CLASSES))).size:
        raise InputError(f"{path}, index {wrong[0]}: {labels[wrong[0]]} is not a class. {_HINT}")
    return np.ascontiguousarray(np.moveaxis(planes, 1, -1)), labels.astype(np.uint8)


def _from_binary(path: Path, content: bytes) -> Labelled:
    count, rest = divmod(len(content), _RECORD_BYTES)
    if rest:
        raise InputError(f"{path}, index {count}: the file ends within this image. {_HINT}")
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
        raise InputError(f"{path} is not a batch of CIFAR-10 ({error}). {_HINT}") from None
    return _checked(path, planes, labels)


def generate(raw: Path) -> None:
    """Noise, whose brightness is the label."""
    generator = np.random.default_rng(0)
    for name in (name for names in _BATCHES.values() for name in names):
        labels = generator.integers(CLASSES, size=(_SMOKE_BATCH, 1), dtype=np.uint8)
        noise = generator.integers(64, size=(_SMOKE_BATCH, 3 * SIDE**2), dtype=np.uint8)
        records = np.hstack([labels, noise + 20 * labels])
        records.tofile(raw / f"{name}.bin")
