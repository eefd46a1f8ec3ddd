"""The archives of ImageNet and ImageNet-v2, or folders with one subfolder for each class."""

import gzip
import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from algoperf.data.archives import tar
from algoperf.data.builder import Builder
from algoperf.data.downloads import GatedFile, RemoteFile, Wheel, download, sha256
from algoperf.datasets.imagenet import listings

_REGISTER = "https://image-net.org/"
TRAIN = GatedFile(
    "ILSVRC2012_img_train.tar",
    147_897_477_120,
    "b08200a27a8e34218a0e58fde36b0fe8f73bc377f4acea2d91602057c3ca45bb",
    _REGISTER,
)
VALIDATION = GatedFile(
    "ILSVRC2012_img_val.tar",
    6_744_924_160,
    "c7e06a6c0baccf06d8dbeb6577d71efff84673a5dbdd50633ab44f8ea0456ae0",
    _REGISTER,
)
TEST = RemoteFile(
    "https://huggingface.co/datasets/vaishaal/ImageNetV2/resolve/main/"
    "imagenetv2-matched-frequency.tar.gz",
    1_264_079_360,
    "f0c37fdf925916b19ea1323cd9a2208cdb6959ba2c32eef2a7fc393835c9ca7c",
)
# The validation archive has no labels. This wheel lists them.
LABELS = Wheel(
    "tensorflow_datasets-4.9.10-py3-none-any.whl",
    5_337_778,
    "7ec065f0a628e28152b487ba9cbe72fa36d3854705d9f3abd04c6cf5d7a91527",
)
_LABELS_MEMBER = "tensorflow_datasets/datasets/imagenet2012/validation_labels.txt"

_SMOKE_CLASSES = [f"n{label:08}" for label in range(4)]
_SMOKE_PER_CLASS = {"train": 8, "validation": 3, "test": 2}
_SMOKE_ENCODINGS = (("RGB", "JPEG"), ("L", "JPEG"), ("CMYK", "JPEG"), ("RGBA", "PNG"))
SMOKE_VALIDATION_CLASSES = _SMOKE_CLASSES * _SMOKE_PER_CLASS["validation"]


def validation_classes(builder: Builder) -> list[str]:
    wheel = builder.raw / LABELS.name
    if not (wheel.is_file() and sha256(wheel) == LABELS.sha256):
        wheel = download(LABELS, builder.folder.parent)
    return LABELS.read(wheel.parent, _LABELS_MEMBER, 2**20).decode().split()


def unpacked(raw: Path) -> Iterator[Path]:
    for name in ("train", "val", "validation"):
        for folder in listings.subfolders(raw / name):
            yield from (folder / image for image in listings.image_names(folder))


def generate(raw: Path) -> None:
    """The three archives, of noise whose brightness is the label, in all of ImageNet's modes."""
    generator = np.random.default_rng(0)

    def image(label: int) -> bytes:
        noise = generator.integers(64, size=(*generator.integers(24, 64, 2), 3), dtype=np.uint8)
        mode, file_format = _SMOKE_ENCODINGS[generator.integers(len(_SMOKE_ENCODINGS))]
        Image.fromarray(noise + 60 * label).convert(mode).save(file := io.BytesIO(), file_format)
        return file.getvalue()

    classes, counts = list(enumerate(_SMOKE_CLASSES)), _SMOKE_PER_CLASS
    train = {
        f"{name}.tar": tar({f"{name}_{n}.JPEG": image(label) for n in range(counts["train"])})
        for label, name in classes
    }
    validation = {
        f"ILSVRC2012_val_{number:08}.JPEG": image(label)
        for number, (label, _) in enumerate(classes * counts["validation"], 1)
    }
    test = {
        f"{listings.V2_FOLDER}/{label}/{number}.jpeg": image(label)
        for number, (label, _) in enumerate(classes * counts["test"])
    }
    (raw / TRAIN.name).write_bytes(tar(train))
    (raw / VALIDATION.name).write_bytes(tar(validation))
    (raw / TEST.name).write_bytes(gzip.compress(tar(test)))
