"""LibriSpeech as the benchmark's own set-up stores it: two arrays an utterance, listed in CSVs."""

import csv
import os
from pathlib import Path

import numpy as np

from algoperf import files
from algoperf.data.store import Prepared, fingerprint, in_place
from algoperf.datasets.librispeech import raw_files
from algoperf.errors import InputError

_KINDS = ("audio", "targets")
_HINT = "Restore it, or run `algoperf data prepare librispeech` with another --data_dir."


class Utterances:
    """The audio and the tokens of one split."""

    def __init__(self, folder: Path, split: str) -> None:
        self._folder, self._stems = folder, _stems(folder, split)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        audio, tokens = (
            _load(self._folder / f"{self._stems[index]}_{kind}.npy") for kind in _KINDS
        )
        return audio, tokens


def find(data_dir: Path) -> Path | None:
    for folder in (data_dir, data_dir / "librispeech"):
        if any((folder / f"{subset}.csv").is_file() for subset in raw_files.SUBSET_NAMES):
            return folder
    return None


def adopt(folder: Path) -> Prepared:
    splits = {split: _stems(folder, split) for split in raw_files.SUBSETS}
    everything = [stem for stems in splits.values() for stem in stems]
    _require_files(folder, everything)
    examples = {split: len(stems) for split, stems in splits.items()}
    return in_place(folder, examples, True, fingerprint(*everything))


def _stems(folder: Path, split: str) -> list[str]:
    """`<subset>/<utterance>`, in the order listed."""
    subsets = raw_files.SUBSETS[split]
    stems = [f"{name}/{stem}" for name in subsets for stem in _listed(folder / f"{name}.csv")]
    if not stems:
        raise InputError(f"{folder} lists no utterance in {next(iter(subsets))}.csv. {_HINT}")
    return stems


def _listed(path: Path) -> list[str]:
    if not path.is_file():
        return []
    rows = csv.DictReader(files.read_text(path).splitlines(), restval="")
    if "id" not in (rows.fieldnames or []):
        raise InputError(f"{path} has no column called id. {_HINT}")
    return [utterance for row in rows if (utterance := row["id"].strip())]


def _require_files(folder: Path, stems: list[str]) -> None:
    """On a network disk, listing the folders is far quicker than half a million look-ups."""
    subsets = (name for name in raw_files.SUBSET_NAMES if (folder / name).is_dir())
    present = {f"{subset}/{name}" for subset in subsets for name in os.listdir(folder / subset)}
    for name in (f"{stem}_{kind}.npy" for stem in stems for kind in _KINDS):
        if name not in present:
            raise InputError(f"{folder / name} is listed, but missing. {_HINT}")


def _load(path: Path) -> np.ndarray:
    try:
        array = np.load(path)
        if array.ndim != 1 or array.dtype.kind != "i":
            raise ValueError("it is not a row of whole numbers")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path} is damaged ({error}). {_HINT}") from None
    return array
