"""fastMRI at each scale."""

import functools
from collections.abc import Iterator
from pathlib import Path

from algoperf.data.archives import read_unpacked
from algoperf.data.builder import Builder, Part, stamp_of
from algoperf.data.store import Dataset, Reference
from algoperf.datasets import by_scale, generated
from algoperf.datasets.fastmri import layout, mini, raw_files, reference
from algoperf.errors import InputError


def build(builder: Builder) -> dict[str, int]:
    for subset, source in raw_files.ARCHIVES.items():
        if not ((builder.raw / source.name).is_file() or layout.volumes_in(builder.raw, subset)):
            raise InputError(f"--archives: {builder.raw} lacks {source.name}.")
    for subset in layout.SUBSETS:
        builder.make(_parts(builder.raw, subset))
    builder.discard_unused_parts()
    counts = layout.count_examples(builder.folder)
    builder.is_published_data = counts == layout.PUBLISHED
    return counts


def _parts(raw: Path, subset: str) -> Iterator[Part]:
    def part(source: Path, stamp: str, content: bytes | None = None) -> Part:
        return Part(f"{subset}-{source.stem}", stamp, functools.partial(_store, source, content))

    if (archive := raw / raw_files.ARCHIVES[subset].name).is_file():
        for path, content in raw_files.read_archive(archive):
            yield part(path, stamp_of([archive]), content)
    else:
        yield from (part(path, stamp_of([path])) for path in layout.volumes_in(raw, subset))


def _store(source: Path, content: bytes | None, folder: Path) -> None:
    path = folder / source.name
    path.write_bytes(read_unpacked(source, layout.MAX_BYTES) if content is None else content)
    layout.describe(path, source)


DATASETS = by_scale(
    "fastmri",
    full=Dataset(
        description="1,172 single-coil scans of knees",
        credit="fastMRI, by NYU Langone Health (Zbontar, Knoll et al.); its own terms, by "
        "registration",
        disk_bytes=113_000_000_000,
        build=build,
        sources=tuple(raw_files.ARCHIVES.values()),
        unpacked=raw_files.unpacked,
        reference=Reference(reference.find, reference.adopt),
    ),
    mini=mini.DATASET,
    smoke=generated("40 slices of blocks", 1_000_000, build, raw_files.generate),
)
