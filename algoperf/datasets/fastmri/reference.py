"""The unpacked volumes that the benchmark's own set-up leaves. They are read in place."""

from pathlib import Path

from algoperf.data.store import Prepared, fingerprint_of_sizes, in_place
from algoperf.datasets.fastmri import layout


def find(data_dir: Path) -> Path | None:
    folders = (data_dir, data_dir / "fastmri")
    return next((folder for folder in folders if any(folder.glob("*singlecoil_train/"))), None)


def adopt(folder: Path) -> Prepared:
    counts = layout.count_examples(folder)
    paths = (path for subset in layout.SUBSETS for path in layout.volumes_in(folder, subset))
    return in_place(folder, counts, counts == layout.PUBLISHED, fingerprint_of_sizes(paths))
