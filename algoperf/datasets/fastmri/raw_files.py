"""fastMRI's two archives, or the folders that they unpack to."""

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
    """Volumes of random blocks, in the folders that the archives unpack to."""
    random = np.random.RandomState(0)
    for subset, count in _SMOKE_VOLUMES.items():
        (folder := raw / f"singlecoil_{subset}").mkdir()
        for number in range(count):
            coarse = random.uniform(size=(_SMOKE_SLICES, _SMOKE_SIDE // 4, _SMOKE_SIDE // 4))
            images = coarse.repeat(4, 1).repeat(4, 2)
            layout.write(folder / f"file{number:07}.h5", *kspace.simulate(images, random))
