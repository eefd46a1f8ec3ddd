"""fastMRI's HDF5 files: one volume each, of which each slice is an example."""

import contextlib
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np

from algoperf.errors import InputError

SUBSETS = ("train", "val")
PUBLISHED = {"train": 34_742, "validation": 3_554, "test": 3_581}
KSPACE, TARGET = "kspace", "reconstruction_esc"
HINT = "Replace it with a whole copy."
MAX_BYTES = 2**29

_VALIDATION_VOLUMES = 100


class Volume(NamedTuple):
    path: Path
    slices: int
    shape: tuple[int, ...]
    """The shape of one target image."""
    maximum: float

    def read(self, index: int | slice) -> tuple[np.ndarray, np.ndarray]:
        with _opened(self.path, f"{self.path}, slice {index},") as file:
            kspace, target = file[KSPACE][index], file[TARGET][index]
        return kspace.astype(np.complex64, copy=False), target.astype(np.float32, copy=False)


def describe(path: Path, name: object = None) -> Volume:
    """`name` stands for the path in messages."""
    name = name or path
    with _opened(path, name) as file:
        for dataset in (KSPACE, TARGET):
            if dataset not in file or len(getattr(file[dataset], "shape", ())) != 3:
                raise InputError(
                    f"{name} has no {dataset} of [slice, row, column]. Use the single-coil knee "
                    "volumes for training and validation."
                )
            if file[dataset].nbytes > MAX_BYTES:
                raise ValueError(f"its {dataset} would take over {MAX_BYTES:,} bytes")
        measured, wanted = file[KSPACE].shape, file[TARGET].shape
        if measured[0] != wanted[0] or np.less(measured, wanted).any():
            raise ValueError(f"a k-space of {measured} cannot give targets of {wanted}")
        if file[KSPACE].dtype.kind != "c":
            raise ValueError("its k-space is not complex")
        return Volume(path, wanted[0], wanted[1:], float(file.attrs.get("max", 0)))


def write(path: Path, kspace: np.ndarray, targets: np.ndarray) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        file[KSPACE], file[TARGET] = kspace.astype(np.complex64), targets.astype(np.float32)
        file.attrs["max"] = float(targets.max())


def read(folder: Path) -> dict[str, list[Volume]]:
    """The first 100 held-out volumes are for validation, or half of them if there are fewer."""
    for subset in SUBSETS:
        if not volumes_in(folder, subset):
            name = f"knee_singlecoil_{subset}"
            raise InputError(f"{folder} has no volumes in {name}/. Unpack {name}.tar.xz there.")
    train, held_out = (list(map(describe, volumes_in(folder, subset))) for subset in SUBSETS)
    for volume in train + held_out:
        if volume.shape != train[0].shape:
            raise InputError(
                f"{volume.path} has targets of {volume.shape}, but {train[0].path} of "
                f"{train[0].shape}. Remove the one that does not belong."
            )
    cut = _VALIDATION_VOLUMES if len(held_out) >= _VALIDATION_VOLUMES else (len(held_out) + 1) // 2
    return {"train": train, "validation": held_out[:cut], "test": held_out[cut:]}


def count_examples(folder: Path) -> dict[str, int]:
    splits = read(folder).items()
    return {split: sum(volume.slices for volume in volumes) for split, volumes in splits}


def volumes_in(folder: Path, subset: str) -> list[Path]:
    """Looks in the benchmark's folder, then the archive's, then ours (one for each volume)."""
    for pattern in (f"knee_singlecoil_{subset}", f"singlecoil_{subset}", f"{subset}-*"):
        if paths := sorted(filter(is_volume, folder.glob(f"{pattern}/*.h5"))):
            return paths
    return []


def is_volume(path: PurePath) -> bool:
    return path.suffix == ".h5" and not path.name.startswith(".")


@contextlib.contextmanager
def _opened(path: Path, name: object) -> Iterator[Any]:
    import h5py

    try:
        # Locks are no use to a reader, and fail on some network disks.
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except (OSError, KeyError, ValueError, TypeError, IndexError, RuntimeError) as error:
        raise InputError(f"{name} is damaged ({error}). {HINT}") from None
