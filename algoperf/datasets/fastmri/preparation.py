"""The volumes at each scale: from archives, or where the benchmark's own set-up left them."""

import functools
from collections.abc import Iterator
from pathlib import Path, PurePath

from algoperf.data.archives import read_tar, read_unpacked
from algoperf.data.builder import Part, Workshop, stamp_of
from algoperf.data.downloads import GatedFile
from algoperf.data.store import Dataset, Prepared, fingerprint_of_sizes
from algoperf.datasets.fastmri import simulation, volumes
from algoperf.errors import InputError

_SUBSETS = ("train", "val")
_PUBLISHED = {"train": 34_742, "validation": 3_554, "test": 3_581}
# With no checksum: the numbers of slices tell whether they are the published ones.
_ARCHIVES = {
    subset: GatedFile(f"knee_singlecoil_{subset}.tar.xz", 0, "", "https://fastmri.med.nyu.edu/")
    for subset in _SUBSETS
}
_MAX_ARCHIVE_BYTES = 2**38


def read_splits(folder: Path) -> dict[str, list[volumes.Volume]]:
    paths = [_volumes_in(folder, subset) for subset in _SUBSETS]
    for subset, found in zip(_SUBSETS, paths, strict=True):
        if not found:
            raise InputError(
                f"{folder} has no volumes in knee_singlecoil_{subset}/. Unpack "
                f"{_ARCHIVES[subset].name} there."
            )
    return volumes.split(*paths)


def _volumes_in(folder: Path, subset: str) -> list[Path]:
    """In the benchmark's folder, else in the archive's, else in ours, which has one a volume."""
    for pattern in (f"knee_singlecoil_{subset}", f"singlecoil_{subset}", f"{subset}-*"):
        if paths := sorted(filter(_is_volume, folder.glob(f"{pattern}/*.h5"))):
            return paths
    return []


def _is_volume(path: PurePath) -> bool:
    return path.suffix == ".h5" and not path.name.startswith(".")


def _count(folder: Path) -> dict[str, int]:
    return {
        split: sum(volume.slices for volume in each) for split, each in read_splits(folder).items()
    }


def _reference_folder(data_dir: Path) -> Path | None:
    folders = (data_dir, data_dir / "fastmri")
    return next((each for each in folders if any(each.glob("*singlecoil_train/"))), None)


def _adopt(data_dir: Path) -> Prepared | None:
    if not (folder := _reference_folder(data_dir)):
        return None
    counts = _count(folder)
    paths = (path for subset in _SUBSETS for path in _volumes_in(folder, subset))
    listing = fingerprint_of_sizes(paths)
    return Prepared(folder, counts, False, counts == _PUBLISHED, listing, by_reference=True)


def _raw_files(raw: Path) -> Iterator[Path]:
    for subset, source in _ARCHIVES.items():
        archive = raw / source.name
        yield from [archive] if archive.is_file() else _volumes_in(raw, subset)


def _parts(raw: Path, subset: str) -> Iterator[Part]:
    def part(source: Path, stamp: str, content: bytes | None = None) -> Part:
        return Part(f"{subset}-{source.stem}", stamp, functools.partial(_store, source, content))

    if (archive := raw / _ARCHIVES[subset].name).is_file():
        for name, content in read_tar(archive, volumes.MAX_BYTES, _MAX_ARCHIVE_BYTES):
            if _is_volume(name):
                yield part(archive / name, stamp_of([archive]), content)
    else:
        yield from (part(path, stamp_of([path])) for path in _volumes_in(raw, subset))


def _store(source: Path, content: bytes | None, folder: Path) -> None:
    path = folder / source.name
    path.write_bytes(read_unpacked(source, volumes.MAX_BYTES) if content is None else content)
    volumes.describe(path, source)


def _build(workshop: Workshop) -> dict[str, int]:
    for subset, source in _ARCHIVES.items():
        if not ((workshop.raw / source.name).is_file() or _volumes_in(workshop.raw, subset)):
            raise InputError(f"--archives: {workshop.raw} lacks {source.name}.")
    for subset in _SUBSETS:
        workshop.make(_parts(workshop.raw, subset))
    workshop.describe_files()  # This drops the volumes of an earlier attempt with other files.
    counts = _count(workshop.folder)
    workshop.is_published_data = counts == _PUBLISHED
    return counts


def _build_brain(workshop: Workshop) -> dict[str, int]:
    scans = list(simulation.brain_scans(workshop.raw))
    # In turns, so that validation and test both have low and high slices.
    for number, (subset, measured, targets) in enumerate(scans[::2] + scans[1::2]):
        (folder := workshop.folder / f"singlecoil_{subset}").mkdir(exist_ok=True)
        volumes.write(folder / f"file{number:07}.h5", measured, targets)
    return _count(workshop.folder)


DATASETS = {
    "full": Dataset(
        "fastmri",
        "full",
        "1,172 single-coil scans of knees",
        "fastMRI, by NYU Langone Health (Zbontar, Knoll et al.); its own terms, by registration",
        113_000_000_000,
        _build,
        tuple(_ARCHIVES.values()),
        unpacked=_raw_files,
        can_adopt=_reference_folder,
        adopt=_adopt,
    ),
    "mini": Dataset(
        "fastmri",
        "mini",
        "views of an averaged brain with simulated k-space, from the nilearn wheel",
        "ICBM152, by Fonov, Collins et al.; (C) 1993-2004 Louis Collins, McConnell Brain Imaging "
        "Centre, Montreal Neurological Institute, McGill University; free to use with this notice",
        50_000_000,
        _build_brain,
        (simulation.WHEEL,),
    ),
    "smoke": Dataset(
        "fastmri",
        "smoke",
        "40 slices of blocks",
        "generated",
        1_000_000,
        _build,
        generate=simulation.generate,
    ),
}
