"""CIFAR-10 at each scale."""

from algoperf.data.builder import Builder
from algoperf.data.store import Dataset, Reference
from algoperf.datasets import by_scale, digits, generated, labelled_images
from algoperf.datasets.cifar import raw_files, reference


def build(builder: Builder) -> dict[str, int]:
    archive = builder.raw / raw_files.ARCHIVE.name
    folder = None if archive.is_file() else raw_files.batch_folder(builder.raw)
    splits = raw_files.read(folder or archive)
    builder.is_published_data = labelled_images.counts(splits) == raw_files.PUBLISHED
    return labelled_images.write(builder.folder, splits)


DATASETS = by_scale(
    "cifar",
    full=Dataset(
        description="60,000 small colour photographs",
        credit="CIFAR-10, by Alex Krizhevsky, Vinod Nair and Geoffrey Hinton; no licence stated",
        disk_bytes=185_000_000,
        build=build,
        sources=(raw_files.ARCHIVE,),
        unpacked=raw_files.unpacked,
        reference=Reference(reference.find, reference.adopt),
    ),
    mini=digits.blended(reduction=2),
    smoke=generated("120 images of noise", 800_000, build, raw_files.generate),
)
