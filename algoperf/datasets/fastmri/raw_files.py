"""fastMRI's two archives, or the folders that they unpack to."""

import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from algoperf.data.archives import read_tar
from algoperf.data.downloads import GatedFile
from algoperf.datasets.fastmri import kspace, layout

# No checksums are published, so the numbers of slices tell whether these are the right files.
ARCHIVES = {
    subset: GatedFile(f"knee_singlecoil_{subset}.tar.xz", 0, "", "https://fastmri.med.nyu.edu/")
    for subset in layout.SUBSETS
}

_MAX_ARCHIVE_BYTES = 2**38

_SMOKE_SIDE = 16
_SMOKE_VOLUMES = {"train": 4, "val": 4}
_SMOKE_SLICES = 5


def unpacked(raw: Path) -> Iterator[Path]:
    for subset, source in ARCHIVES.items():
        archive = raw / source.name
        yield from [archive] if archive.is_file() else layout.volumes_in(raw, subset)


def read_archive(archive: Path) -> Iterator[tuple[Path, bytes]]:
    for name, content in read_tar(archive, layout.MAX_BYTES, _MAX_ARCHIVE_BYTES):
        if layout.is_volume(name):
            yield archive / name, content


def generate(raw: Path) -> None:
    """The two archives, of random blocks."""
    random = np.random.RandomState(0)
    for subset, count in _SMOKE_VOLUMES.items():
        with (
            tarfile.open(raw / ARCHIVES[subset].name, "w:xz") as archive,
            tempfile.TemporaryDirectory(dir=raw) as scratch,
        ):
            for number in range(count):
                coarse = random.uniform(size=(_SMOKE_SLICES, _SMOKE_SIDE // 4, _SMOKE_SIDE // 4))
                path = Path(scratch, f"file{number:07}.h5")
                layout.write(path, *kspace.simulate(coarse.repeat(4, 1).repeat(4, 2), random))
                archive.add(path, f"singlecoil_{subset}/{path.name}")
