"""ImageNet from archives, class folders and TFDS folders."""

import dataclasses
import gzip
import os
import shutil
import zipfile

import numpy as np
import pytest
from image_support import (
    encoded,
    flat,
    open_data,
    private_cache,  # noqa: F401
    record,
    whole,
    write_files,
    write_tfds,
)
from support import eval_rows, shared

import algoperf
from algoperf import InputError
from algoperf.cli.main import main
from algoperf.data import downloads, store
from algoperf.data.archives import tar
from algoperf.datasets.imagenet import layout, listings, raw_files
from algoperf.datasets.imagenet.preparation import DATASETS, V2
from algoperf.datasets.imagenet.raw_files import TEST, TRAIN, VALIDATION

FULL = DATASETS["full"]
# Neither in order nor of one length, since labels follow the sorted names.
CLASSES = {"n20": 1, "n100": 0, "n3": 2}
TRAIN_FILES = {
    f"train/{name}/{name}_{number}.JPEG": flat(50 * label + number)
    for name, label in CLASSES.items()
    for number in (2, 1)
}
VALIDATION_FILES = {"val/n3/a.JPEG": flat(200), "val/n100/b.JPEG": flat(210)}
EXPECTED_TRAIN = [(1, 0), (2, 0), (51, 1), (52, 1), (101, 2), (102, 2)]


def resnet(data_dir, **options):
    return open_data("imagenet_resnet", data_dir, **options)


def content(data, split):
    """Each image's grey level, and its label."""
    batch = whole(data, split)
    levels = (batch["inputs"][:, 0, 0, 0] * 58.395 + 123.675).round().astype(int)
    return list(zip(levels.tolist(), batch["targets"].tolist(), strict=True))


@pytest.fixture
def folders(tmp_path):
    return write_files(tmp_path / "folders", TRAIN_FILES | VALIDATION_FILES)


@pytest.fixture
def archives(tmp_path, monkeypatch):
    """The two archives, and a stand-in for the wheel that lists the validation classes."""
    inner = {
        f"{name}.tar": tar(
            {os.path.basename(path): x for path, x in TRAIN_FILES.items() if f"/{name}/" in path}
        )
        for name in CLASSES
    }
    validation = {f"ILSVRC2012_val_{number:08}.JPEG": flat(200 + number) for number in (3, 1, 2)}
    raw = write_files(tmp_path / "raw", {TRAIN.name: tar(inner), VALIDATION.name: tar(validation)})
    with zipfile.ZipFile(path := raw / raw_files.LABELS.name, "w") as wheel:
        wheel.writestr(raw_files._LABELS_MEMBER, "n3\nn999\nn100\n")
    labels = dataclasses.replace(raw_files.LABELS, sha256=downloads.sha256(path))
    monkeypatch.setattr(raw_files, "LABELS", labels)
    return raw


def test_archives_become_labelled_images(archives, tmp_path, caplog):
    with pytest.raises(InputError, match=r"Register at https://image-net.org/"):
        store.prepare(
            dataclasses.replace(FULL, sources=(dataclasses.replace(TRAIN, size=1),), disk_bytes=1),
            tmp_path,
        )
    with pytest.raises(InputError, match="--allow_other_data"):
        store.prepare(FULL, tmp_path, archives)
    assert not store.prepare(FULL, tmp_path, archives, allow_other_data=True).expected_sources
    assert "1 validation images are of no training class" in caplog.text
    shutil.rmtree(archives)
    data = resnet(tmp_path)
    assert content(data, "train") == EXPECTED_TRAIN
    assert content(data, "validation") == [(203, 0), (201, 2)]


def test_a_damaged_image_is_named_and_finished_classes_are_kept(folders, tmp_path, monkeypatch):
    path = folders / "train/n3/n3_1.JPEG"
    path.write_bytes(
        encoded(np.random.default_rng(0).integers(256, size=(64, 64, 3)), "JPEG")[:-900]
    )
    with pytest.raises(InputError, match=r"n3/n3_1.JPEG is damaged.*is kept"):
        store.prepare(FULL, tmp_path, folders)
    assert not FULL.is_prepared(tmp_path)
    with pytest.raises(InputError, match=r"n3/n3_1.JPEG is damaged"):
        whole(resnet(folders, data__decoders=1), "train")

    path.write_bytes(flat(101))
    packed, pack = [], layout._pack
    monkeypatch.setattr(layout, "_pack", lambda *x: packed.append(x[-1].name) or pack(*x))
    store.prepare(FULL, tmp_path, folders)
    assert sorted(packed) == ["train-n3", "validation-n100", "validation-n3"]
    assert content(resnet(tmp_path), "train") == EXPECTED_TRAIN


@pytest.mark.parametrize("place", ["", "pytorch", "imagenet", "imagenet/pytorch"])
def test_class_folders_are_read_in_place(tmp_path, place):
    clutter = {"train/n3.tar": b"", "train/n3/._n3_1.JPEG": b"", "train/.git/a.png": b""}
    clutter |= {"train/n3/notes.txt": b""}
    root = tmp_path / "data"
    write_files(root / place, TRAIN_FILES | VALIDATION_FILES | clutter)
    before = set(root.rglob("*"))
    data = resnet(root)
    assert content(data, "train") == EXPECTED_TRAIN
    assert content(data, "validation") == [(210, 0), (200, 2)]
    assert set(root.rglob("*")) == before


def test_the_file_list_is_cached_until_a_folder_changes(folders, tmp_path, monkeypatch):
    listed, names = [], listings.image_names
    monkeypatch.setattr(listings, "image_names", lambda x: listed.append(x) or names(x))

    def count_and_folders_listed():
        listed.clear()
        return len(listings.read(folders, "train").table), len(listed)

    assert [count_and_folders_listed() for _ in range(2)] == [(6, 3), (6, 0)]
    (folders / "train/n3/n3_1.JPEG").unlink()
    os.utime(folders / "train/n3", (1, 1))  # The clock may not have ticked since it was made.
    assert count_and_folders_listed() == (5, 3)
    (kept,) = (tmp_path / "cache").rglob("*.npz")
    kept.write_bytes(kept.read_bytes()[:100])
    assert [count_and_folders_listed() for _ in range(2)] == [(5, 3), (5, 0)]
    monkeypatch.setenv("XDG_CACHE_HOME", str(kept))  # Not a folder, so nothing can be kept.
    assert count_and_folders_listed() == (5, 3)


def test_every_kind_of_file_named_jpeg_gives_its_colour(tmp_path):
    colour = np.full((40, 30, 3), (200, 100, 50))
    kinds = [("JPEG", "RGB"), ("JPEG", "CMYK"), ("PNG", "RGBA"), ("JPEG", "L")]
    files = {f"train/a/{index}.JPEG": encoded(colour, *kind) for index, kind in enumerate(kinds)}
    data = resnet(write_files(tmp_path, files | {"val/a/0.JPEG": flat(0)}))
    found = whole(data, "train")["inputs"].mean((1, 2), np.float64)
    found = found * data.definition.train_stddev + data.definition.train_mean
    np.testing.assert_allclose(found, [(200, 100, 50)] * 3 + [(124, 124, 124)], atol=2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda root: shutil.rmtree(root / "val"), "has no val/ with a folder for each class"),
        (lambda root: (root / "val/n4").mkdir(), "n4 is not one of the training classes"),
        (lambda root: [each.unlink() for each in root.glob("val/*/*")], "hold no images"),
    ],
)
def test_a_wrong_layout_is_explained(folders, change, message):
    change(folders)
    with pytest.raises(InputError, match=message):
        resnet(folders)


def test_a_model_with_too_few_classes_is_refused(folders):
    with pytest.raises(InputError, match=r"has 3 classes, but model.classes is 2"):
        resnet(folders, model__classes=2)


@pytest.fixture
def records(tmp_path):
    def shard(*labels):
        return [record(image=flat(label % 256), label=label, file_name=b"a") for label in labels]

    root = tmp_path / "imagenet/jax"
    write_tfds(root, "imagenet_v2/matched-frequency/3.0.0", test=[shard(10, 2)])
    train, validation = [shard(999, 5), shard(7), shard(300)], [shard(1)]
    return write_tfds(root, "imagenet2012/5.1.0", train=train, validation=validation)


def test_tfds_shards_are_read_in_place_and_some_may_be_absent(records, tmp_path):
    for data_dir in (tmp_path, tmp_path / "imagenet/jax"):
        data = resnet(data_dir)
        assert content(data, "train") == [(231, 999), (5, 5), (7, 7), (44, 300)]
        assert content(data, "test") == [(10, 10), (2, 2)]
    next(records.glob("*train*-00001-of-*")).unlink()
    assert [label for _, label in content(resnet(records), "train")] == [999, 5, 300]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda x: x[:-30] + b"?" + x[-29:], "00000-of-00003, record 1, is damaged"),
        (lambda x: x[:-1], "00000-of-00003, record 1, is damaged"),
        (lambda x: b"?" + x[1:], "00000-of-00003, record 0, is damaged"),
        (lambda x: b"", "has 0 records, but dataset_info.json lists 2"),
    ],
)
def test_a_damaged_record_is_named(records, damage, message):
    path = next(records.glob("*train*-00000-of-*"))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        whole(resnet(records), "train")


@pytest.mark.parametrize("form", ["archive", "unpacked"])
def test_imagenet_v2s_folder_names_are_its_labels(records, tmp_path, form):
    files = {f"{listings.V2_FOLDER}/{label}/x.jpeg": flat(label) for label in (100, 20, 3)}
    elsewhere = tmp_path / "elsewhere"
    if form == "archive":
        raw = write_files(tmp_path / "raw", {TEST.name: gzip.compress(tar(files))})
        flags = [f"--archives={raw}", "--allow_other_data", f"--data_dir={elsewhere}"]
        assert main(["data", "prepare", V2.name, *flags]) == 0
    else:
        write_files(elsewhere, files)
    found = content(resnet(tmp_path, imagenet_v2=elsewhere), "test")
    assert sorted(found) == [(3, 3), (20, 20), (100, 100)]


def test_a_test_set_that_was_asked_for_must_exist_and_suit(folders, records, tmp_path):
    with pytest.raises(InputError, match=r"--imagenet_v2_data_dir: .* prepare imagenet_v2"):
        resnet(folders, imagenet_v2=tmp_path / "absent")
    with pytest.raises(InputError, match="do not suit the 3 classes"):
        resnet(folders, imagenet_v2=tmp_path)


def test_a_folders_own_test_split_serves_without_imagenet_v2(folders):
    write_files(folders, {"test/n20/a.png": flat(9)})
    assert content(resnet(folders), "test") == [(9, 1)]


def test_with_no_test_set_a_run_says_so_and_ends_at_the_validation_target(folders, flags, caplog):
    small = ["model.width=2", "model.stages=[1]", "data.crop_size=8", "data.resize_size=8"]
    small += ["baseline_batch_size=2", "eval_batch_size=2", "validation_target_value=-1"]
    flags |= {"workload": "imagenet_resnet", "scale": "full", "data_dir": folders}
    (result,) = algoperf.run(**flags, config=small, max_global_steps=3)
    assert "algoperf data prepare imagenet_v2" in caplog.text
    assert "fewer examples than the definition states" in result.provenance["unofficial_because"]
    (row,) = eval_rows(result.folder)
    assert result.steps_to_target == result.global_step == 1
    assert row["validation/num_examples"] == 2 and "test/accuracy" not in row


def test_real_tfds_records_hold_the_photographs_of_the_class_folders():
    def photographs(path):
        batch = whole(resnet(shared(path)), "train")
        return dict(zip(map(bytes, batch["inputs"]), batch["targets"].tolist(), strict=True))

    in_records, in_folders = photographs("samples/tfds"), photographs("samples/imagenet")
    assert (len(in_records), len(in_folders)) == (10, 12)
    # The folders have three of the thousand classes.
    assert {(in_folders[x], label) for x, label in in_records.items()} == {
        (0, 0),
        (1, 59),
        (2, 230),
    }
