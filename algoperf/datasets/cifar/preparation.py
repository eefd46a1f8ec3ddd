"""From CIFAR-10's archive to a pair of uint8 arrays a split, at each scale."""

import gzip
import hashlib
from pathlib import Path

import numpy as np

from algoperf.data import tfds
from algoperf.data.archives import read_tar
from algoperf.data.builder import Workshop
from algoperf.data.downloads import RemoteFile
from algoperf.data.store import Dataset, Prepared, fingerprint
from algoperf.datasets import blended_digits, generated_archives
from algoperf.datasets.cifar import formats

_ARCHIVE = RemoteFile(
    "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
    170_052_171,
    "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
)
_PUBLISHED = {"train": 45_000, "validation": 5_000, "test": 10_000}
_MAX_ARCHIVE_BYTES = 2**29
_SMOKE_BATCH = 20


def _batch_folder(root: Path) -> Path | None:
    folders = (root / formats.BINARY_FOLDER, root / formats.PICKLE_FOLDER, root)
    return next((folder for folder in folders if any(folder.glob("data_batch_*"))), None)


def _unpacked(raw: Path) -> list[Path]:
    folder = _batch_folder(raw)
    return list(folder.glob("*_batch*")) if folder else []


def _build(workshop: Workshop) -> dict[str, int]:
    archive = workshop.raw / _ARCHIVE.name
    if not archive.is_file() and (folder := _batch_folder(workshop.raw)):
        splits = formats.read_folder(folder)
    else:
        members = read_tar(archive, formats.MAX_BATCH_BYTES, _MAX_ARCHIVE_BYTES)
        splits = formats.read_batches({archive / name: each for name, each in members}, archive)
    for split, (images, labels) in splits.items():
        np.save(workshop.folder / f"{split}_images.npy", images)
        np.save(workshop.folder / f"{split}_labels.npy", labels)
    counts = {split: len(labels) for split, (_, labels) in splits.items()}
    workshop.is_published_data = counts == _PUBLISHED
    return counts


def _adopt(data_dir: Path) -> Prepared | None:
    roots = (data_dir, data_dir / "cifar10")
    if folder := next(filter(None, map(_batch_folder, roots)), None):
        splits = formats.read_folder(folder)
        counts = {split: len(labels) for split, (_, labels) in splits.items()}
        arrays = (array for pair in splits.values() for array in pair)
        mark = fingerprint(*(hashlib.sha256(array.data).hexdigest() for array in arrays))
    elif folder := tfds.find(roots, "cifar10/3.0.2"):
        counts = formats.split_sizes(
            tfds.count(folder, "train"), tfds.count(folder, "test"), folder
        )
        mark = tfds.folder_fingerprint(folder)
    else:
        return None
    return Prepared(folder, counts, False, counts == _PUBLISHED, mark, by_reference=True)


def _generate(raw: Path) -> None:
    """Noise, whose brightness is the label."""
    generator = np.random.default_rng(0)
    contents = {}
    for name in (name for names in formats.BATCHES.values() for name in names):
        labels = generator.integers(formats.CLASSES, size=(_SMOKE_BATCH, 1), dtype=np.uint8)
        noise = generator.integers(64, size=(_SMOKE_BATCH, 3 * formats.SIDE**2), dtype=np.uint8)
        records = np.hstack([labels, noise + 20 * labels])
        contents[f"{formats.BINARY_FOLDER}/{name}.bin"] = records.tobytes()
    (raw / _ARCHIVE.name).write_bytes(gzip.compress(generated_archives.tar(contents)))


DATASETS = {
    "full": Dataset(
        "cifar",
        "full",
        "60,000 small colour photographs",
        "CIFAR-10, by Alex Krizhevsky, Vinod Nair and Geoffrey Hinton; no licence stated",
        185_000_000,
        _build,
        (_ARCHIVE,),
        unpacked=_unpacked,
        adopt=_adopt,
    ),
    "mini": blended_digits.dataset("cifar", reduction=2),
    "smoke": Dataset(
        "cifar", "smoke", "120 images of noise", "generated", 800_000, _build, generate=_generate
    ),
}
