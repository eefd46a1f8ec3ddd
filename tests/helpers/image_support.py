"""Small image data sets in the real formats, and ways to open and run them."""

import io
import json
import struct

import google_crc32c
import numpy as np
import pytest
from PIL import Image

import algoperf
from algoperf import workloads
from algoperf.data import store, stream
from algoperf.definitions import load_definition


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def encoded(pixels, file_format="PNG", mode=None):
    image = Image.fromarray(np.asarray(pixels, np.uint8))
    image.convert(mode or image.mode).save(file := io.BytesIO(), file_format)
    return file.getvalue()


def flat(level, **options):
    """An image whose one grey level tells which it is."""
    return encoded(np.full((12, 16, 3), level), **options)


def write_files(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def _varint(value):
    return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + _varint(value // 128)


def _field(number, content):
    return _varint(8 * number + 2) + _varint(len(content)) + content


def _checked(content):
    crc = google_crc32c.value(content)
    return content + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def record(**features):
    """A TFRecord that holds bytes and whole numbers."""
    entries = b""
    for name, value in features.items():
        kind, item = (1, value) if isinstance(value, bytes) else (3, _varint(value))
        entries += _field(1, _field(1, name.encode()) + _field(2, _field(kind, _field(1, item))))
    example = _field(1, entries)
    return _checked(struct.pack("<Q", len(example))) + _checked(example)


def write_tfds(root, path, **splits):
    """Each split is a list of shards, and each shard a list of records."""
    name, files = path.partition("/")[0], {}
    for split, shards in splits.items():
        for index, records in enumerate(shards):
            files[f"{name}-{split}.tfrecord-{index:05}-of-{len(shards):05}"] = b"".join(records)
    listed = [
        {"name": split, "shardLengths": [str(len(each)) for each in shards]}
        for split, shards in splits.items()
    ]
    files["dataset_info.json"] = json.dumps({"name": name, "splits": listed}).encode()
    return write_files(root / path, files)


def open_data(name, data_dir, scale="full", imagenet_v2=None, **overrides):
    """An override's `__` stands for a dot."""
    fields = {field.replace("__", "."): value for field, value in overrides.items()}
    if name.startswith("imagenet"):
        fields = {"data.decoders": 0} | fields
    definition = load_definition(name, scale, overrides=fields)
    prepared = workloads.find_data(definition, store.Locations(data_dir, imagenet_v2))
    return workloads.open_data(definition, prepared)


def whole(data, split):
    return data.load(split, np.arange(data.examples[split]), None)


def in_shards(data, batch_size, seed, position, ranks):
    """A training batch, put together from what each rank loads."""
    shards = (stream.Shard(rank, ranks) for rank in range(ranks))
    parts = [data.train_batches(batch_size, seed, shard)(position) for shard in shards]
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def run_full_size(name, framework, data_dir, **flags):
    """Two steps of the official model and an eval after each, on batches that suit a CPU."""
    (result,) = algoperf.run(
        framework=framework,
        workload=name,
        data_dir=data_dir,
        experiment_dir=data_dir / "experiments",
        config=["baseline_batch_size=2", "eval_batch_size=2", "num_eval_train_examples=2"],
        max_global_steps=2,
        save_checkpoints=False,
        rng_seed=0,
        **flags,
    )
    assert (result.error, result.global_step) == (None, 2)
    assert "fewer examples than the definition states" in result.provenance["unofficial_because"]
    return result
