"""ImageNet where the benchmark's own set-up, or the user, left it. It is read in place."""

from pathlib import Path

from algoperf.data import tfds
from algoperf.data.store import Prepared, fingerprint, in_place
from algoperf.datasets.imagenet import listings

PUBLISHED = {"train": 1_281_167, "validation": 50_000}
PUBLISHED_V2 = {"test": 10_000}

_ROOTS = ("", "pytorch", "jax", "imagenet", "imagenet/pytorch", "imagenet/jax")


def find(data_dir: Path) -> Path | None:
    for root in (data_dir / name for name in _ROOTS):
        # One set-up's leftovers may lie beside the other's records, as a `train` with no `val`.
        folder = tfds.find([root], "imagenet2012/5.1.0")
        if folder or listings.subfolders(root / "train"):
            return folder or root
    return None


def adopt(folder: Path, published: dict[str, int] = PUBLISHED) -> Prepared:
    splits = {split: listings.read(folder, split) for split in published}
    counts = {split: len(listing.table) for split, listing in splits.items()}
    mark = fingerprint(*(listing.checksum() for listing in splits.values()))
    return in_place(folder, counts, counts == published, mark)


def find_v2(data_dir: Path) -> Path | None:
    roots = [data_dir / name for name in _ROOTS]
    places = (data_dir, *(root / listings.V2_FOLDER for root in roots))
    unpacked = (place for place in places if place.name == listings.V2_FOLDER and place.is_dir())
    return tfds.find(roots, "imagenet_v2/matched-frequency/3.0.0") or next(unpacked, None)


def adopt_v2(folder: Path) -> Prepared:
    return adopt(folder, PUBLISHED_V2)


def has_own_test_split(folder: Path) -> bool:
    """ILSVRC's own test images have no labels, so they do not count."""
    train = {path.name for path in listings.subfolders(folder / "train")}
    test = {path.name for path in listings.subfolders(folder / "test")}
    return bool(test) and test <= train
