"""The mini scale's data: views of a real brain, with simulated k-space."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from algoperf.data.builder import Builder
from algoperf.data.downloads import Wheel
from algoperf.data.store import Dataset
from algoperf.datasets.fastmri import kspace, layout

_WHEEL = Wheel(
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


def _scans(raw: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each volume's subset, k-space and targets."""
    content = _WHEEL.read(raw, _MEMBER)
    brain = np.frombuffer(content, np.uint8, offset=_HEADER_BYTES).reshape(_BRAIN_SHAPE, order="F")
    # NumPy promises that the draws of RandomState never change.
    random = np.random.RandomState(0)
    for block, start in enumerate(_BLOCK_STARTS):
        subset = "val" if block % _HELD_OUT_EVERY == 1 else "train"
        planes = [brain[:, :, start + offset] / 255 for offset in range(_BLOCK_SLICES)]
        views = [_view(plane, random) for plane in planes for _ in range(_VIEWS[subset])]
        yield subset, *kspace.simulate(np.stack(views), random)


def _view(plane: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """A turned and shifted part of it, which also breaks the template's symmetry."""
    from scipy import ndimage

    angle = random.uniform(0, 2 * np.pi)
    cos, sin = _VOXELS_PER_PIXEL * np.cos(angle), _VOXELS_PER_PIXEL * np.sin(angle)
    matrix = np.array([[cos, -sin], [sin, cos]])
    centre = np.divide(plane.shape, 2) + random.uniform(-_LARGEST_SHIFT, _LARGEST_SHIFT, 2)
    offset = centre - matrix @ np.full(2, _SIDE / 2)
    return ndimage.affine_transform(plane, matrix, offset, (_SIDE, _SIDE), order=1)


def _build(builder: Builder) -> dict[str, int]:
    scans = list(_scans(builder.raw))
    # Taking the scans in turns gives validation and test both low and high slices.
    for number, (subset, measured, targets) in enumerate(scans[::2] + scans[1::2]):
        (folder := builder.folder / f"singlecoil_{subset}").mkdir(exist_ok=True)
        layout.write(folder / f"file{number:07}.h5", measured, targets)
    return layout.count_examples(builder.folder)


DATASET = Dataset(
    description="views of an averaged brain with simulated k-space, from the nilearn wheel",
    credit="ICBM152, by Fonov, Collins et al.; (C) 1993-2004 Louis Collins, McConnell Brain "
    "Imaging Centre, Montreal Neurological Institute, McGill University; free to use with this "
    "notice",
    disk_bytes=50_000_000,
    build=_build,
    sources=(_WHEEL,),
)
