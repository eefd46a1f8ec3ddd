"""fastMRI's masks, preprocessing, SSIM and volumes."""

import lzma
import shutil

import h5py
import numpy as np
import pytest
from image_support import in_shards, open_data, whole
from support import both_frameworks, shared

import algoperf
from algoperf import InputError, spec
from algoperf.data import store
from algoperf.data.archives import tar
from algoperf.datasets.fastmri import kspace, layout
from algoperf.workloads import recipe
from algoperf.workloads.base import EvalBatch
from algoperf.workloads.fastmri import DATASETS
from algoperf.workloads.fastmri.ssim import ssim

FULL = DATASETS["full"]
# The figures in this file were measured on the benchmark's own code.
RANDOM_COLUMNS = """
10 11 19 20 25 28 30 32 38 49 53 55 63 66 69 76 82 86 91 105 113 118 122 125 135 140 153 156 162
164 202 203 208 219 226 228 232 233 237 242 245 249 250 253 266 274 283 286 294 296 301 302 305 309
312 320 321 322 326 330 333 346 351 352 358 361 363 366
"""


def write_volumes(root, train=2, val=2, slices=3, side=32, prefix="knee_"):
    """Each volume's `max` is its number, counted from 1."""
    random = np.random.RandomState(0)
    for subset, count in {"train": train, "val": val}.items():
        (folder := root / f"{prefix}singlecoil_{subset}").mkdir(parents=True)
        for number in range(count, 0, -1):
            path = folder / f"file{number:07}.h5"
            layout.write(path, *kspace.simulate(random.rand(slices, side, side), random))
            with h5py.File(path, "a") as file:
                file.attrs["max"] = number
    return root


@pytest.mark.parametrize(("width", "first_central"), [(368, 170), (372, 172)])
def test_the_eval_mask_is_the_benchmarks(width, first_central):
    mask = kspace.column_mask(kspace.eval_draws(width), 0.08, 4)
    central = range(first_central, first_central + 29)
    assert set(np.flatnonzero(mask)) == {*map(int, RANDOM_COLUMNS.split()), *central}


def test_a_slice_is_preprocessed_as_in_the_benchmark(tmp_path):
    real, imaginary = (recipe.uniform(f"kspace_{part}", (640, 372)) for part in ("real", "imag"))
    target = 1.5e-4 * (recipe.uniform("reconstruction", (320, 320)) + 1)
    for subset in ("train", "val"):
        (folder := tmp_path / f"knee_singlecoil_{subset}").mkdir()
        layout.write(folder / "a.h5", 1e-4 * (real + 1j * imaginary)[None], target[None])
    batch = whole(open_data("fastmri", tmp_path), "validation")
    assert {array.dtype.name for array in batch.values()} == {"float32"}
    np.testing.assert_allclose([*batch["mean"], *batch["std"]], [3.698312e-05, 1.935943e-05], 1e-5)
    inputs, targets = batch["inputs"].ravel(), batch["targets"].astype(np.float64)
    np.testing.assert_allclose(inputs[[0, 3303, -1]], [0.4263517, 0.4484126, 0.3621639], atol=1e-5)
    np.testing.assert_allclose([targets.mean(), targets.max()], [3.992051, 6], 1e-5)


@both_frameworks
def test_the_metrics_are_the_benchmarks_and_leave_out_padding(framework):
    workload = algoperf.load_workload("fastmri", framework)
    array = pytest.importorskip("jax.numpy" if framework == "jax" else "torch").asarray
    targets = 2 * recipe.uniform("metric_targets", (3, 32, 24))
    scales = np.float32([0.5, 1.5, 1])[:, None, None]
    outputs = array(targets + recipe.uniform("metric_noise", (3, 32, 24)) * scales)
    batch = {"mean": [5e-5, 8e-5, 0], "std": [2e-5, 3e-5, 0], "volume_max": [2e-4, 6e-4, 0]}
    batch = {name: array(np.float32(x)) for name, x in (batch | {"targets": targets}).items()}
    found = {
        "ssim": np.asarray(ssim(outputs, batch)),
        "loss": np.asarray(workload.loss_fn(batch["targets"], outputs)["per_example"]),
    }
    np.testing.assert_allclose(found["ssim"], [0.9696965, 0.788119, 1], 2e-6)
    metrics = workload.summarize([workload.tally(found, EvalBatch(batch, real=2))])
    assert metrics == pytest.approx({"ssim": 0.8789077, "loss": 0.4920047}, rel=2e-6)


def test_a_training_slice_keeps_its_mask_which_follows_the_seed(tmp_path):
    data = open_data("fastmri", write_volumes(tmp_path))

    def epoch(seed, position):
        return set(map(bytes, in_shards(data, 6, seed, position, ranks=1)["inputs"]))

    assert len(epoch(0, 0)) == 6 and epoch(0, 0) == epoch(0, 5) and not epoch(0, 0) & epoch(1, 0)
    np.testing.assert_equal(in_shards(data, 4, 0, 1, ranks=2), in_shards(data, 4, 0, 1, ranks=1))


@pytest.mark.parametrize(("count", "validation"), [(103, 100), (5, 3), (1, 1)])
def test_the_first_hundred_volumes_by_name_are_for_validation(tmp_path, count, validation):
    splits = layout.read(write_volumes(tmp_path, 1, count, slices=1, side=8))
    assert [each.maximum for each in splits["validation"]] == list(range(1, validation + 1))
    assert [each.maximum for each in splits["test"]] == list(range(validation + 1, count + 1))


def test_archives_give_what_the_folders_do_and_are_not_taken_for_the_published_set(tmp_path):
    folders, raw = write_volumes(tmp_path / "folders", prefix=""), tmp_path / "raw"
    raw.mkdir()
    for folder in sorted(folders.iterdir()):
        with pytest.raises(InputError, match=f"lacks knee_{folder.name}.tar.xz"):
            store.prepare(FULL, tmp_path, raw)
        files = {f"{folder.name}/{path.name}": path.read_bytes() for path in folder.iterdir()}
        (raw / f"knee_{folder.name}.tar.xz").write_bytes(lzma.compress(tar(files), preset=0))
    prepared = store.prepare(FULL, tmp_path, raw)
    assert prepared.examples == {"train": 6, "validation": 3, "test": 3}
    assert not prepared.expected_sources and store.prepare(FULL, tmp_path, raw) == prepared
    ours, theirs = (open_data("fastmri", each) for each in (tmp_path, folders))
    for split in prepared.examples:
        np.testing.assert_equal(whole(ours, split), whole(theirs, split))


def in_file(change):
    def damage(path):
        with h5py.File(path, "a") as file:
            change(file)

    return damage


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-100])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (cut_short, "file0000002.h5 is damaged"),
        (in_file(lambda file: file.pop("reconstruction_esc")), "2.h5 has no reconstruction_esc"),
        (in_file(lambda file: file["kspace"].__setitem__(1, np.nan)), "2.h5, slice 1: it is blank"),
        (in_file(lambda file: file["kspace"].__setitem__(2, 0)), "2.h5, slice 2: it is blank"),
        (lambda path: layout.write(path, *np.ones((2, 1, 64, 64))), r"has targets of \(64, 64\)"),
        (lambda path: shutil.rmtree(path.parents[1] / "knee_singlecoil_val"), "has no volumes in"),
    ],
)
def test_a_bad_volume_is_named(tmp_path, damage, message):
    damage(write_volumes(tmp_path) / "knee_singlecoil_train/file0000002.h5")
    with pytest.raises(InputError, match=message):
        whole(open_data("fastmri", tmp_path), "train")


def test_a_damaged_volume_leaves_no_prepared_set(tmp_path):
    cut_short(write_volumes(tmp_path / "raw") / "knee_singlecoil_val/file0000002.h5")
    with pytest.raises(InputError, match=r"raw/knee_singlecoil_val/file0000002.h5 is damaged"):
        store.prepare(FULL, tmp_path, tmp_path / "raw")
    assert not FULL.is_prepared(tmp_path)


def test_with_every_column_the_samples_image_is_its_target():
    batch = whole(open_data("fastmri", shared("samples/fastmri"), data__acceleration=1), "train")
    assert batch["inputs"].shape == (2, 320, 320)
    np.testing.assert_allclose(batch["inputs"], batch["targets"], atol=1e-4)


def test_odd_sizes_agree_between_the_frameworks():
    import torch

    ours, theirs = (algoperf.load_workload("fastmri", x, "smoke") for x in ("jax", "pytorch"))
    model, _ = theirs.init_model_fn(np.zeros(2, np.int32))
    params, _ = algoperf.weights_to_jax(theirs, model.state_dict())
    inputs, others = (
        recipe.uniform("inputs", (1, 19, 14)),
        (None, spec.ForwardPassMode.EVAL, None, False),
    )
    expected, _ = theirs.model_fn(model, {"inputs": torch.from_numpy(inputs)}, *others)
    found, _ = pytest.importorskip("jax").jit(
        lambda x: ours.model_fn(params, {"inputs": x}, *others)
    )(inputs)
    np.testing.assert_allclose(found, expected, atol=1e-4)
