"""The prepared photographs: the original image files, joined into packs of about a thousand.

A pack's folder has `images.bin` and `images.json`, which lists each file's name and size.
`<split>.npy` is the table of a `Listing`.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path, PurePath
from typing import TypeAlias

import numpy as np
from absl import logging

from algoperf import files
from algoperf.data.archives import read_tar, read_unpacked
from algoperf.data.builder import Builder, Part, stamp_of
from algoperf.datasets.imagenet import listings, photos
from algoperf.errors import InputError

_Files: TypeAlias = Iterable[tuple[PurePath, bytes]]

_IMAGES_PER_PACK = 1000
_MAX_IMAGE_BYTES = 2**26
_MAX_CLASS_BYTES = 2**30
_MAX_ARCHIVE_BYTES = 2**38


def of_nested_archive(split: str, archive: Path) -> Iterator[Part]:
    """The archive holds an inner archive for each class."""

    def images(name: PurePath, content: bytes) -> _Files:
        for path, image in read_tar(archive / name, _MAX_IMAGE_BYTES, _MAX_CLASS_BYTES, content):
            yield PurePath(name.stem, path.name), image

    for name, content in read_tar(archive, _MAX_CLASS_BYTES, _MAX_ARCHIVE_BYTES):
        if name.suffix == ".tar" and not name.name.startswith("."):
            yield _part(f"{split}-{name.stem}", [archive], archive, images(name, content))


def of_flat_archive(split: str, archive: Path) -> Iterator[Part]:
    members = read_tar(archive, _MAX_IMAGE_BYTES, _MAX_ARCHIVE_BYTES)
    for number in itertools.count():
        if not (some := _next_pack(members)):
            return
        yield _part(f"{split}-{number:04}", [archive], archive, some)


def _next_pack(members: _Files) -> _Files:
    """A pack waits in memory, so unusually large images make it shorter."""
    some, size = [], 0
    for name, content in itertools.islice(members, _IMAGES_PER_PACK):
        some.append((name, content))
        if (size := size + len(content)) > _MAX_CLASS_BYTES:
            break
    return some


def of_folders(split: str, folders: Iterable[Path]) -> Iterator[Part]:
    for folder in folders:
        paths = [folder / name for name in listings.image_names(folder)]
        images = (
            (PurePath(*path.parts[-2:]), read_unpacked(path, _MAX_IMAGE_BYTES)) for path in paths
        )
        yield _part(f"{split}-{folder.name}", paths, folder.parent, images)


def _part(name: str, inputs: list[Path], source: Path, images: _Files) -> Part:
    return Part(name, stamp_of(inputs), functools.partial(_pack, source, images))


def _pack(source: Path, images: _Files, folder: Path) -> str:
    sizes = []
    with (folder / "images.bin").open("wb") as pack:
        for name, content in images:
            if listings.is_image(name.name):
                photos.require_sound(content, source / name)
                sizes.append(("/".join(name.parts[-2:]), pack.write(content)))
    files.write_json(folder / "images.json", {"files": sizes})
    return folder.name


def write_listing(
    builder: Builder, split: str, packs: list[str], label_of: Callable[[PurePath], int | None]
) -> int:
    """Sorts by label and name, as class folders are read. It leaves out unlabelled images."""
    rows, total = [], 0
    for pack in packs:
        offset, path = 0, f"{pack}/images.bin"
        listed = files.read_json(builder.folder / pack / "images.json")["files"]
        total += len(listed)
        for number, (name, size) in enumerate(listed):
            if (label := label_of(PurePath(name))) is not None:
                rows.append((label, name, (path, offset, size, label, number)))
            offset += size
    if not rows:
        raise InputError(f"--archives: {builder.raw} holds no labelled {split} image. Wrong files?")
    if left_out := total - len(rows):
        logging.warning("%d %s images are of no training class, and are left out.", left_out, split)
    np.save(builder.folder / f"{split}.npy", listings.table_of(row for *_, row in sorted(rows)))
    return len(rows)


def by_folder(labels: Mapping[str, int]) -> Callable[[PurePath], int | None]:
    return lambda name: labels.get(name.parent.name)
