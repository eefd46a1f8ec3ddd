"""MNIST at each scale."""

from algoperf.data import tfds
from algoperf.data.builder import Builder
from algoperf.data.store import Dataset, Reference
from algoperf.datasets import by_scale, digits, generated, labelled_images
from algoperf.datasets.labelled_images import Labelled
from algoperf.datasets.mnist import raw_files, reference


def build(builder: Builder) -> dict[str, int]:
    def in_stored_order(split: str, prefix: str) -> Labelled:
        images, labels = raw_files.read_pair(builder.raw, prefix)
        order = tfds.stored_order(split, len(labels))
        return images[order], labels[order]

    train, test = in_stored_order("train", "train"), in_stored_order("test", "t10k")
    splits = labelled_images.with_validation(train, test, raw_files.VALIDATION_ONE_IN, builder.raw)
    return labelled_images.write(builder.folder, splits)


DATASETS = by_scale(
    "mnist",
    full=Dataset(
        description="70,000 handwritten digits",
        credit=digits.CREDIT,
        disk_bytes=55_000_000,
        build=build,
        sources=raw_files.SOURCES,
        reference=Reference(reference.find, reference.adopt),
    ),
    mini=digits.plain(),
    smoke=generated("270 images of bars", 400_000, build, raw_files.generate),
)
