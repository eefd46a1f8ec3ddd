"""Image data that earlier releases prepared still opens. Never rewrite a stored sample.

After a change of format, add one:
python tests/datasets/test_image_formats.py tests/assets/formats/images/<n>.zip
In each, an example's pixels are generated, and follow from its label.
"""

import gzip
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from image_support import flat, open_data, whole, write_files

from algoperf.data import store
from algoperf.data.archives import tar
from algoperf.datasets.fastmri import layout
from algoperf.datasets.imagenet import listings, raw_files
from algoperf.workloads import all_datasets

NAMES = ("cifar", "fastmri", "imagenet", "imagenet_v2")
SAMPLES = sorted(Path(__file__).parents[1].glob("assets/formats/images/*.zip"))


def datasets():
    return [dataset for dataset in all_datasets(["full"]) if dataset.name in NAMES]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_stored_images_open(sample, tmp_path):
    shutil.unpack_archive(sample, tmp_path)
    assert len([store.verify(dataset, tmp_path) for dataset in datasets()]) == len(NAMES)
    for name, white in [("cifar", 1), ("imagenet_resnet", 255)]:
        data = open_data(name, tmp_path)
        mean, stddev = data.definition.train_mean, data.definition.train_stddev
        for split in ("train", "validation", "test"):
            batch = whole(data, split)
            assert batch["targets"][:2].tolist() == [0, 1]
            levels = (batch["inputs"] * stddev + mean) * 255 / white
            assert np.abs(levels.T - 100 * batch["targets"]).max() < 0.01
    batch = whole(open_data("fastmri", tmp_path), "test")
    assert batch["inputs"].shape == (1, 32, 32) and batch["volume_max"].tolist() == [3]


def write_sample(path):
    with tempfile.TemporaryDirectory() as scratch:
        raw, data_dir = Path(scratch, "raw"), Path(scratch, "data")
        records = b"".join(bytes([label] + [100 * label] * 3072) for label in (0, 1))
        files = {"data_batch_1.bin": 10 * records, "test_batch.bin": records}
        files |= {f"{x}/{n}/a.png": flat(100 * n) for x in ("train", "val") for n in (0, 1)}
        test = {f"{listings.V2_FOLDER}/{n}/a.png": flat(100 * n) for n in (0, 1)}
        write_files(raw, files | {raw_files.TEST.name: gzip.compress(tar(test))})
        for number, subset in enumerate(("train", "val", "val"), 1):
            (folder := raw / f"singlecoil_{subset}").mkdir(exist_ok=True)
            layout.write(
                folder / f"{number}.h5", np.ones((1, 64, 40)), np.full((1, 32, 32), number)
            )
        for dataset in datasets():
            store.prepare(dataset, data_dir, raw, allow_other_data=True)
        shutil.make_archive(str(path.with_suffix("")), "zip", data_dir)


if __name__ == "__main__":
    write_sample(Path(sys.argv[1]).absolute())
