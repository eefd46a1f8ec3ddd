"""LibriSpeech as the benchmark's own set-up stores it: two arrays an utterance, listed in CSVs."""

import csv
import os
from pathlib import Path

import numpy as np

from algoperf import files
from algoperf.data.store import Prepared, fingerprint
from algoperf.datasets.librispeech import corpus
from algoperf.errors import InputError

_KINDS = ("audio", "targets")
_CURE = "Restore it, or run `algoperf data prepare librispeech` with another --data_dir."


class Utterances:
    """One split."""

    def __init__(self, folder: Path, split: str) -> None:
        self._folder, self._stems = folder, _stems(folder, split)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        audio, tokens = (
            _load(self._folder / f"{self._stems[index]}_{each}.npy") for each in _KINDS
        )
        return audio, tokens


def adopt(data_dir: Path) -> Prepared | None:
    for folder in (data_dir, data_dir / "librispeech"):
        if any((folder / f"{subset}.csv").is_file() for subset in corpus.SUBSET_NAMES):
            stems = {split: _stems(folder, split) for split in corpus.SUBSETS}
            everything = [stem for split in stems.values() for stem in split]
            _require_files(folder, everything)
            examples = {split: len(each) for split, each in stems.items()}
            return Prepared(
                folder, examples, False, True, fingerprint(*everything), by_reference=True
            )
    return None


def _stems(folder: Path, split: str) -> list[str]:
    """`<subset>/<utterance>`, in the order listed."""
    subsets = corpus.SUBSETS[split]
    stems = [f"{name}/{each}" for name in subsets for each in _listed(folder / f"{name}.csv")]
    if not stems:
        raise InputError(f"{folder} lists no utterance in {next(iter(subsets))}.csv. {_CURE}")
    return stems


def _listed(path: Path) -> list[str]:
    if not path.is_file():
        return []
    rows = csv.DictReader(files.read_text(path).splitlines(), restval="")
    if "id" not in (rows.fieldnames or []):
        raise InputError(f"{path} has no column called id. {_CURE}")
    return [utterance for row in rows if (utterance := row["id"].strip())]


def _require_files(folder: Path, stems: list[str]) -> None:
    """By listing, which on a network disk is far quicker than half a million look-ups."""
    subsets = (name for name in corpus.SUBSET_NAMES if (folder / name).is_dir())
    present = {f"{subset}/{name}" for subset in subsets for name in os.listdir(folder / subset)}
    for name in (f"{stem}_{kind}.npy" for stem in stems for kind in _KINDS):
        if name not in present:
            raise InputError(f"{folder / name} is listed, but missing. {_CURE}")


def _load(path: Path) -> np.ndarray:
    try:
        array = np.load(path)
        if array.ndim != 1 or array.dtype.kind != "i":
            raise ValueError("it is not a row of whole numbers")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path} is damaged ({error}). {_CURE}") from None
    return array
