"""Crops, RandAugment, mixup and the decoding processes."""

import collections
import gc
import os
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from image_support import flat, in_shards, open_data, private_cache, write_files  # noqa: F401
from PIL import Image

from algoperf.definitions import load_definition
from algoperf.processes.pool import Pool
from algoperf.workloads import recipe
from algoperf.workloads.imagenet import randaugment
from algoperf.workloads.imagenet.crops import Cropping
from algoperf.workloads.images.pixels import Normaliser

RESNET = load_definition("imagenet_resnet")
CROPPING = Cropping(*(RESNET.data[name] for name in Cropping._fields))
# Measured on the benchmark's own code, with the positive sign.
CHECKSUMS = {
    "ShearX": 1378856311,
    "ShearY": 2599463902,
    "TranslateX": 63430588,
    "TranslateY": 1700797866,
    "Rotate": 3853001654,
    "Brightness": 3893903636,
    "Color": 4129555693,
    "Contrast": 2369890213,
    "Sharpness": 499908977,
    "Posterize": 374374434,
    "Solarize": 1503642894,
    "SolarizeAdd": 3627768611,
    "AutoContrast": 3140271024,
    "Equalize": 2444397801,
    "Invert": 85407639,
}


def noise(name, shape, low, high):
    return Image.fromarray(recipe.integers(name, shape, low, high).astype(np.uint8))


def test_the_central_crop_is_the_benchmarks():
    crop = np.asarray(CROPPING.central(noise("photo", (375, 500, 3), 0, 256)))
    found = Normaliser(RESNET, full_scale=255)(crop[None]).astype(np.float64).ravel()
    figures = [found.mean(), np.sqrt((found**2).mean()), found[0], found[4855], found[-1]]
    np.testing.assert_allclose(
        figures, [0.2270056, 0.6431259, 0.1596884, 0.9404762, 0.6530721], 2e-6
    )


def test_random_crops_have_the_benchmarks_areas():
    generator = np.random.default_rng(0)
    boxes = np.array([CROPPING.random_box(500, 375, generator) for _ in range(40_000)])
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) / (500 * 375)
    figures = [areas.mean(), *np.percentile(areas, [10, 50, 90])]
    np.testing.assert_allclose(figures, [0.435, 0.150, 0.422, 0.734], atol=0.006)
    assert [*boxes[:, :2].min(axis=0), *boxes[:, 2:].max(axis=0)] == [0, 0, 500, 375]


@given(st.integers(1, 3000), st.integers(1, 3000), st.integers(0, 99))
def test_a_random_crop_lies_within_any_image(width, height, seed):
    left, top, right, bottom = CROPPING.random_box(width, height, np.random.default_rng(seed))
    assert 0 <= left < right <= width and 0 <= top < bottom <= height


def test_a_narrow_image_falls_back_to_its_centre():
    assert CROPPING.random_box(3000, 30, np.random.default_rng(0)) == (1480, 0, 1520, 30)


def test_half_the_crops_are_mirrored():
    ramp = Image.fromarray(np.tile(np.arange(0, 256, 4, np.uint8), (64, 1))).convert("RGB")
    small, generator = CROPPING._replace(crop_size=4), np.random.default_rng(0)
    crops = np.array([small.augmented(ramp, generator) for _ in range(1000)])
    assert 450 < (crops[:, 0, 0, 0] > crops[:, 0, -1, 0]).sum() < 550


@pytest.mark.parametrize("name", CHECKSUMS)
def test_an_operation_gives_the_benchmarks_bytes(name):
    image, operation = noise("image", (224, 224, 3), 20, 200), randaugment.OPERATIONS[name]
    # The first draws of these seeds give the two signs.
    up, down = (zlib.crc32(operation(image, np.random.default_rng(x)).tobytes()) for x in (2, 0))
    assert up == CHECKSUMS[name]
    assert (up != down) == name.startswith(("Shear", "Translate", "Rotate"))


def test_cutout_has_the_benchmarks_area():
    image, generator = Image.new("RGB", (224, 224)), np.random.default_rng(0)
    cuts = (randaugment.OPERATIONS["Cutout"](image, generator) for _ in range(2000))
    areas = [cut.getchannel(0).histogram()[128] for cut in cuts]
    assert max(areas) == 81**2 and np.mean(areas) == pytest.approx(5970, rel=0.015)


def test_two_of_sixteen_operations_are_drawn_independently(monkeypatch):
    assert len(randaugment._CHOICES) == 16
    notes = [lambda seen, _, number=number: (*seen, number) for number in range(16)]
    monkeypatch.setattr(randaugment, "_CHOICES", notes)
    count = load_definition("imagenet_vit").data.randaugment_operations
    generator = np.random.default_rng(0)
    pairs = collections.Counter(randaugment.randaugment((), count, generator) for _ in range(9999))
    assert len(pairs) == 256 and max(pairs.values()) < 70


def test_mixup_mixes_images_and_labels_alike_with_the_example_before(tmp_path):
    files = {f"train/{label}/a.png": flat(30 * label) for label in range(8)}
    write_files(tmp_path, files | {"val/0/a.png": flat(0)})
    small = {"data__crop_size": 16, "data__randaugment_operations": 0}
    mixed, plain = (open_data(x, tmp_path, **small) for x in ("imagenet_vit", "imagenet_resnet"))
    weights = []
    for position in range(300):
        batch, own = (in_shards(data, 4, 0, position, 1) for data in (mixed, plain))
        weights.append(weight := batch["targets"][0, own["targets"][0]])
        own["targets"] = (own["targets"][:, None] == np.arange(1000)).astype(np.float32)
        for key, values in own.items():
            assert batch[key].dtype == np.float32
            expected = weight * values + (1 - weight) * np.roll(values, 1, axis=0)
            np.testing.assert_allclose(batch[key], expected, atol=1e-6)
    # Those of Beta(0.2, 0.2), as drawn.
    assert (np.mean(weights), np.std(weights)) == pytest.approx((0.5, 0.4226), abs=0.05)
    assert mixed.load("train", np.arange(2), None)["targets"].tolist() == [0, 1]


@pytest.mark.parametrize("name", ["imagenet_resnet", "imagenet_vit"])
def test_a_batch_depends_on_seed_and_position_but_not_on_ranks_or_decoders(name, tmp_path):
    alone, pooled = (open_data(name, tmp_path, "smoke", data__decoders=n) for n in (0, 2))
    batch = in_shards(alone, 32, 7, 3, ranks=1)
    np.testing.assert_equal(in_shards(pooled, 32, 7, 3, ranks=2), batch)
    images = set(map(bytes, batch["inputs"]))
    for seed, position in [(8, 3), (7, 4)]:
        assert len(images & set(map(bytes, in_shards(alone, 32, seed, position, 1)["inputs"]))) < 3


def test_workers_pass_errors_on_and_end_with_their_pool():
    pool = Pool.of_size(2)
    workers = set(pool.map(lambda _, pool=pool: pool.call(os.getpid), range(8)))
    assert len(workers) == 2 and os.getpid() not in workers
    with pytest.raises(ValueError, match="invalid literal"):
        pool.call(int, "x")
    assert [pool.call(int, text) for text in "12"] == [1, 2]
    with pytest.raises(RuntimeError, match="A worker process ended with status 3"):
        pool.call(os._exit, 3)
    del pool
    gc.collect()
    for worker in workers:
        with pytest.raises(ProcessLookupError):
            os.kill(worker, 0)
