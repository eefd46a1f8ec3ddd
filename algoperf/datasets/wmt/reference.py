"""The benchmark's own set-up leaves the records of TensorFlow Datasets, which are raw files."""

from pathlib import Path

from algoperf.datasets.wmt import raw_files


def find(data_dir: Path) -> Path | None:
    folders = data_dir, data_dir / "wmt"
    return next((folder for folder in folders if raw_files.tfds_folder(folder, "train")), None)
