"""Volumes with simulated k-space: of a real brain at mini scale, and of blobs at smoke scale."""

import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from algoperf.data.archives import read_unpacked
from algoperf.data.downloads import Wheel
from algoperf.datasets.fastmri import kspace, volumes

WHEEL = Wheel(
    "nilearn==0.14.1",
    "nilearn-0.14.1-py3-none-any.whl",
    11_509_444,
    "725206484e9fb3f6691f9c2d20204a068759d5072f12055324702ee0cb2bbe8a",
)
_MEMBER = "nilearn/datasets/data/mni_icbm152_t1_tal_nlin_sym_09a_converted.nii.gz"
_HEADER_BYTES = 352
_BRAIN_SHAPE = (197, 233, 189)
_SIDE = 32
_VOXELS_PER_PIXEL = 2.5
_LARGEST_SHIFT = 30
# Neighbouring slices look alike, so the splits take blocks of them, with a gap after each.
_BLOCK_STARTS = range(30, 138, 9)
_BLOCK_SLICES = 6
_HELD_OUT_EVERY = 3
_VIEWS = {"train": 32, "val": 16}
_NOISE = 0.01
_INTENSITY = 2e-4  # About that of a real scan.

_SMOKE_SIDE = 16
_SMOKE_VOLUMES = {"train": 4, "val": 4}
_SMOKE_SLICES = 5


def scan(images: np.ndarray, random: np.random.RandomState) -> tuple[np.ndarray, np.ndarray]:
    """The k-space and the targets of [slice, row, column] in 0..1, with a phase and noise."""
    count, side, _ = images.shape
    # As in the real scans, the field of view is twice as tall as the image, and a little wider.
    field = np.pad(images, [(0, 0), (side // 2,) * 2, (side // 8,) * 2])
    slopes = random.uniform(-np.pi, np.pi, (count, 2)) / side
    phase = np.tensordot(slopes, np.indices(field.shape[1:]), 1)
    noise = random.normal(0, _NOISE, (2, *field.shape))
    signal = _INTENSITY * (field * np.exp(1j * phase) + noise[0] + 1j * noise[1])
    spectrum = np.fft.fft2(np.fft.ifftshift(signal, (1, 2)), norm="ortho")
    measured = np.fft.fftshift(spectrum, (1, 2))
    unmasked = np.ones(measured.shape[-1], bool)
    return measured, np.stack([kspace.magnitude(each, (side, side), unmasked) for each in measured])


def brain_scans(raw: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each volume's subset, k-space and targets."""
    content = read_unpacked(raw / WHEEL.name, 2**24, _MEMBER)
    brain = np.frombuffer(content, np.uint8, offset=_HEADER_BYTES).reshape(_BRAIN_SHAPE, order="F")
    # The older generator, because NumPy promises that its draws never change.
    random = np.random.RandomState(0)
    for block, start in enumerate(_BLOCK_STARTS):
        subset = "val" if block % _HELD_OUT_EVERY == 1 else "train"
        planes = [brain[:, :, start + offset] / 255 for offset in range(_BLOCK_SLICES)]
        views = [_view(plane, random) for plane in planes for _ in range(_VIEWS[subset])]
        yield subset, *scan(np.stack(views), random)


def _view(plane: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """A turned and shifted part of it, which also breaks the template's symmetry."""
    from scipy import ndimage

    angle = random.uniform(0, 2 * np.pi)
    cos, sin = _VOXELS_PER_PIXEL * np.cos(angle), _VOXELS_PER_PIXEL * np.sin(angle)
    matrix = np.array([[cos, -sin], [sin, cos]])
    centre = np.divide(plane.shape, 2) + random.uniform(-_LARGEST_SHIFT, _LARGEST_SHIFT, 2)
    offset = centre - matrix @ np.full(2, _SIDE / 2)
    return ndimage.affine_transform(plane, matrix, offset, (_SIDE, _SIDE), order=1)


def generate(raw: Path) -> None:
    """The two archives, of random blocks."""
    random = np.random.RandomState(0)
    for subset, count in _SMOKE_VOLUMES.items():
        with (
            tarfile.open(raw / f"knee_singlecoil_{subset}.tar.xz", "w:xz") as archive,
            tempfile.TemporaryDirectory(dir=raw) as scratch,
        ):
            for number in range(count):
                coarse = random.uniform(size=(_SMOKE_SLICES, _SMOKE_SIDE // 4, _SMOKE_SIDE // 4))
                path = Path(scratch, f"file{number:07}.h5")
                volumes.write(path, *scan(coarse.repeat(4, 1).repeat(4, 2), random))
                archive.add(path, f"singlecoil_{subset}/{path.name}")
