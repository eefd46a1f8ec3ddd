"""ImageNet at each scale, and ImageNet-v2, which is its test set."""

import dataclasses
import re
from collections.abc import Callable
from pathlib import PurePath

from absl import logging

from algoperf.data.builder import Builder
from algoperf.data.store import Dataset, Locations, Prepared, Reference, fingerprint, verify
from algoperf.datasets import by_scale, digits, generated
from algoperf.datasets.imagenet import layout, listings, raw_files, reference
from algoperf.datasets.imagenet.raw_files import TEST, TRAIN, VALIDATION
from algoperf.errors import InputError

_VALIDATION_NAME = re.compile(r"ILSVRC2012_val_(\d+)")


def build(
    builder: Builder,
    validation_classes: Callable[[Builder], list[str]] = raw_files.validation_classes,
) -> dict[str, int]:
    """Takes each split from its archive, or else from class folders."""
    raw = builder.raw
    train, validation = raw / TRAIN.name, raw / VALIDATION.name
    train_folders = listings.subfolders(raw / "train")
    validation_folders = listings.subfolders(raw / "val") or listings.subfolders(raw / "validation")
    for archive, folders in ((train, train_folders), (validation, validation_folders)):
        if not (archive.is_file() or folders):
            raise InputError(f"--archives: {raw} lacks {archive.name}.")
    # This comes before the hours of work, since it may need the network.
    in_order = validation_classes(builder) if validation.is_file() else None

    made = builder.make(
        layout.of_nested_archive("train", train)
        if train.is_file()
        else layout.of_folders("train", train_folders)
    )
    labels = {pack.removeprefix("train-"): label for label, pack in enumerate(sorted(made))}
    counts = {"train": layout.write_listing(builder, "train", made, layout.by_folder(labels))}

    def label_of(name: PurePath) -> int | None:
        if in_order is None:
            return labels.get(name.parent.name)
        match = _VALIDATION_NAME.fullmatch(name.stem)
        if not (match and 0 < int(match[1]) <= len(in_order)):
            raise InputError(f"{validation} holds {name}, whose class is not known. Wrong file?")
        return labels.get(in_order[int(match[1]) - 1])

    made = builder.make(
        layout.of_flat_archive("validation", validation)
        if validation.is_file()
        else layout.of_folders("validation", validation_folders)
    )
    counts["validation"] = layout.write_listing(builder, "validation", made, label_of)
    builder.is_published_data = counts == reference.PUBLISHED
    return counts


def _build_v2(builder: Builder) -> dict[str, int]:
    made = builder.make(layout.of_flat_archive("test", builder.raw / TEST.name))
    labels = {str(label): label for label in range(listings.CLASSES)}
    return {"test": layout.write_listing(builder, "test", made, layout.by_folder(labels))}


def _add_test_split(prepared: Prepared, locations: Locations) -> Prepared:
    """Without a test split, a run goes ahead on the other splits, and is unofficial."""
    root = locations.imagenet_v2 or locations.data_dir
    test = verify(V2, root, checksums=False) if V2.is_prepared(root) else V2.adopted(root)
    problem = f"ImageNet-v2 is not in {root}. Run `{V2.prepare_command(root)}`."
    if test:
        classes = listings.read(prepared.folder, "train").classes()
        if listings.read(test.folder, "test").classes() > classes:
            problem = (
                f"ImageNet-v2's labels do not suit the {classes} classes in {prepared.folder}."
            )
            test = None
    if not test and locations.imagenet_v2:
        raise InputError(f"--imagenet_v2_data_dir: {problem}")
    if not test and reference.has_own_test_split(prepared.folder):
        own = listings.read(prepared.folder, "test")
        test = Prepared(prepared.folder, {"test": len(own.table)}, False, False, own.checksum())
    if not test:
        logging.warning(problem)
        return dataclasses.replace(prepared, examples=prepared.examples | {"test": 0})
    return dataclasses.replace(
        prepared,
        examples=prepared.examples | test.examples,
        expected_sources=prepared.expected_sources and test.expected_sources,
        fingerprint=fingerprint(prepared.fingerprint, test.fingerprint),
        companions={"test": test.folder},
    )


def _build_smoke(builder: Builder) -> dict[str, int]:
    return build(builder, lambda _: raw_files.SMOKE_VALIDATION_CLASSES) | _build_v2(builder)


V2 = Dataset(
    name="imagenet_v2",
    description="10,000 photographs, the test set of the ImageNet workloads",
    credit="ImageNet-v2, by Benjamin Recht, Rebecca Roelofs, Ludwig Schmidt and Vaishaal Shankar",
    disk_bytes=1_300_000_000,
    build=_build_v2,
    sources=(TEST,),
    reference=Reference(reference.find_v2, reference.adopt_v2),
)
DATASETS = by_scale(
    "imagenet",
    full=Dataset(
        description="1.3 million photographs in 1,000 classes",
        credit="ILSVRC 2012, by Olga Russakovsky, Jia Deng et al.; its own terms, by registration",
        disk_bytes=155_000_000_000,
        build=build,
        sources=(TRAIN, VALIDATION),
        unpacked=raw_files.unpacked,
        reference=Reference(reference.find, reference.adopt),
        add_companions=_add_test_split,
        related=(V2,),
    ),
    mini=digits.blended(),
    smoke=generated("52 images of noise", 600_000, _build_smoke, raw_files.generate),
)
