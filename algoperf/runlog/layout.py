"""Finds trials in `<dir>/<submission>/[<study>/]<workload>_<framework>/trial_<n>`."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from algoperf.definitions import workload_names
from algoperf.errors import InputError
from algoperf.rules import FRAMEWORKS

LAYOUT = "<dir>/<submission>/[<study>/]<workload>_<framework>/trial_<n>/eval_measurements.csv"
STUDY = re.compile(r"study_\d+")
MANIFEST = "comparison.json"
RUNG = re.compile(r"(length|width|batch_size)_[\d.]+x")

_TIMESTAMP = re.compile(r"-\d{4}(-\d\d){5}$")
_RUN = re.compile(rf"(.+)_({'|'.join(FRAMEWORKS)})")
_BEFORE_CONFIRMING = re.compile(r"tuning/point_\d+|calibration/\d+_steps")
_TRIAL = re.compile(r"trial_(\d+)")


class Place(NamedTuple):
    submission: str
    study: str
    workload: str
    framework: str
    number: int
    folder: Path


class Stray(NamedTuple):
    submission: str
    message: str
    folder: Path
    place: Place | None = None
    """For a run that was stopped before its first trial, where that trial would lie."""
    is_unreadable: bool = False


def find_trials(root: Path, output_dir: Path) -> tuple[list[Place], list[Stray]]:
    """Sorts the trials, so that no result depends on the order in which folders are listed."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Name the one that holds {LAYOUT}.")
    found = list(_Walk(root, output_dir).below(root, ()))
    places = sorted(item for item in found if isinstance(item, Place))
    return places, [item for item in found if isinstance(item, Stray)]


class _Walk:
    def __init__(self, root: Path, output_dir: Path) -> None:
        self._root_name = _plain(root.resolve().name)
        self._output_dir = output_dir.resolve()
        self._workloads: Collection[str] = set(workload_names())

    def below(self, folder: Path, names: tuple[str, ...]) -> Iterator[Place | Stray]:
        try:
            children = _subfolders(folder)
        except OSError as error:
            stray = self._stray(folder, names, f"cannot be read ({error.strerror})")
            yield stray._replace(is_unreadable=True)
            return
        run = _RUN.fullmatch(names[-1]) if names else None
        # A submission may be called muon_jax, and a user's own workload is not in our list.
        only_trials = children and all(_TRIAL.fullmatch(child.name) for child in children)
        if run and (run[1] in self._workloads or only_trials):
            yield from self._trials(folder, names, children, run)
        elif names and _TRIAL.fullmatch(names[-1]):
            yield self._stray(folder, names, "lies in no <workload>_<framework> folder")
        elif len(names) > 2 or (names and not children):
            yield self._stray(folder, names, "is no <workload>_<framework> folder, and holds none")
        else:
            for child in children:
                is_tuning = _BEFORE_CONFIRMING.fullmatch(f"{folder.name}/{child.name}")
                is_rung = RUNG.fullmatch(child.name) and os.path.exists(child / MANIFEST)
                if not (is_tuning or is_rung or self._is_output(child)):
                    yield from self.below(child, (*names, _plain(child.name)))

    def _trials(
        self, folder: Path, names: tuple[str, ...], children: list[Path], run: re.Match[str]
    ) -> Iterator[Place | Stray]:
        owner = self._owner(names[:-1])
        if not any(_TRIAL.fullmatch(child.name) for child in children):
            first = Place(*owner, run[1], run[2], 1, folder / "trial_1")
            yield self._stray(folder, names, "holds no trial")._replace(place=first)
        for child in children:
            if trial := _TRIAL.fullmatch(child.name):
                yield Place(*owner, run[1], run[2], int(trial[1]), child)
            else:
                yield self._stray(child, names, "is not named trial_<n>")

    def _owner(self, names: tuple[str, ...]) -> tuple[str, str]:
        """Returns the submission and the study. The root may itself be a submission's folder."""
        if not names or (len(names) == 1 and STUDY.fullmatch(names[0])):
            names = (self._root_name, *names)
        return names[0], names[1] if len(names) > 1 else ""

    def _stray(self, folder: Path, names: tuple[str, ...], fault: str) -> Stray:
        return Stray(self._owner(names[:1])[0], f"{folder} {fault}.", folder)

    def _is_output(self, folder: Path) -> bool:
        """Whether the folder holds only the output of a scoring, this one or an earlier one."""
        results = folder / "scores.json", folder / "trend.json"
        try:
            is_output = any(map(os.path.exists, results)) or folder.samefile(self._output_dir)
            return is_output and all(child.name == "figures" for child in _subfolders(folder))
        except OSError:
            return False


def _subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        names = [entry.name for entry in entries if entry.is_dir()]
    return [folder / name for name in sorted(names) if not name.startswith((".", "__MACOSX"))]


def _plain(name: str) -> str:
    return printable(_TIMESTAMP.sub("", name) or name)


def printable(text: str) -> str:
    """Escapes what no terminal or file can show, such as bytes that are not UTF-8."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
