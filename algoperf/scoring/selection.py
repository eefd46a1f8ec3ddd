"""Which folders are scored, under which names, and against which baseline."""

import collections
import json
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from algoperf import files
from algoperf.errors import DamagedFileError, InputError, require_choice
from algoperf.rules import FRAMEWORKS
from algoperf.runlog import records
from algoperf.runlog.layout import STUDY, Place, Stray, find_trials
from algoperf.scoring import published
from algoperf.scoring.manifest import Manifest
from algoperf.scoring.notes import listing
from algoperf.scoring.settings import ScoreSettings
from algoperf.scoring.tuned.records import TUNING

_USUAL_BASELINES = ("baseline", "nadamw")
_FLAGS_OF_AN_ALGORITHM = ("submission_path", "optimizer", "tuning_search_space", "hparams")


class Selection:
    def __init__(self, root: Path, settings: ScoreSettings, comparison: Manifest | None) -> None:
        places, strays = find_trials(root, files.expanded(settings.output_dir))
        if comparison:
            places, strays = _of_comparison(root, comparison, places, strays)
        places += [stray.place for stray in strays if stray.place]
        owners = {place.folder: place.submission for place in places}
        places = _split_by_framework(places)
        present = {*owners.values(), *(place.submission for place in places)}
        is_chosen = _chooser(settings, present | {stray.submission for stray in strays})
        logged = {place.workload for place in places}
        workloads = settings.workloads or logged
        for name in workloads if places else ():
            require_choice("--workloads entry", name, logged)
        places = [place for place in places if is_chosen(place.submission, owners[place.folder])]
        self.places = [place for place in places if place.workload in workloads]
        self.strays = [stray for stray in strays if is_chosen(stray.submission) and not stray.place]
        self._found = {place.submission for place in places}
        self._baseline = settings.baseline
        if comparison and settings.baseline is None and is_chosen(comparison.algorithms[0]):
            self._baseline = comparison.algorithms[0]
            self._found.add(self._baseline)
        for stray in self.strays:
            if stray.is_unreadable and stray.submission in owners.values():
                raise InputError(f"{stray.message} It may hold trials. Fix it, or move it away.")
        _require_each_once(self.places)
        _require_studies(self.places)

    def baseline(self, entries: Collection[str]) -> str:
        """A baseline whose folder has no usable trial is an error. No other entry replaces it."""
        found = {*entries, *self._found, *(stray.submission for stray in self.strays)}
        suffixes = ("", *(f" ({framework})" for framework in FRAMEWORKS))
        usual = [name + suffix for name in _USUAL_BASELINES for suffix in suffixes]
        usual += [name + published.SUFFIX for name in _USUAL_BASELINES]
        name = self._baseline or next(entry for entry in (*usual, *entries) if entry in found)
        if name in found and name not in entries:
            heading = f"The baseline {name} has no trial to score. Fix it, or give --baseline."
            faults = [stray.message for stray in self.strays if stray.submission == name]
            raise InputError(listing(heading, faults))
        require_choice("--baseline", name, entries)
        return name


def _of_comparison(
    root: Path, comparison: Manifest, places: list[Place], strays: list[Stray]
) -> tuple[list[Place], list[Stray]]:
    """Leaves out the trials of an earlier, larger comparison, but not those added since."""
    left_out = {root / path for path in comparison.left_out}
    places = [place for place in places if place.folder not in left_out]
    if comparison.is_finished:
        strays = [stray for stray in strays if not (stray.folder / "conditions.json").exists()]
    if not comparison.is_adaptive:
        return places, strays
    names = {place.submission for place in places}
    names |= {stray.place.submission for stray in strays if stray.place}
    untuned = [name for name in names if not (root / name / TUNING).is_file()]
    strays = [stray for stray in strays if stray.submission not in untuned]
    for name in sorted(untuned):
        strays.append(Stray(name, f"{root / name} was not tuned as the others were.", root / name))
    return [place for place in places if place.submission not in untuned], strays


def _split_by_framework(places: list[Place]) -> list[Place]:
    """A workload run in both frameworks makes two entries, not one with twice the trials."""
    runs = {(place.submission, place.workload, place.framework) for place in places}
    counts = collections.Counter(run[:2] for run in runs)
    twofold = {submission for (submission, _), count in counts.items() if count > 1}
    return sorted(
        place._replace(submission=f"{place.submission} ({place.framework})")
        if place.submission in twofold
        else place
        for place in places
    )


def _chooser(settings: ScoreSettings, present: Collection[str]) -> Callable[..., bool]:
    include, exclude = set(settings.include_submissions), set(settings.exclude_submissions)
    for name in sorted(include | exclude) if present else ():
        require_choice("submission", name, present)
    return lambda *names: exclude.isdisjoint(names) and not (include and include.isdisjoint(names))


def _require_each_once(places: Iterable[Place]) -> None:
    """Refuses two runs of one trial, since their study would take the luckier of them."""
    folders: dict[tuple[object, ...], Path] = {}
    for place in places:
        if (first := folders.setdefault(place[:-1], place.folder)) != place.folder:
            raise InputError(
                f"{first} and {place.folder} are the same trial of one study. Move one away, or "
                "put each repeat in its own study_<n> folder."
            )


def _require_studies(places: Iterable[Place]) -> None:
    """`sweep/nadamw` and `sweep/lion` lie just where two studies of `sweep` would."""
    by_entry: dict[str, dict[str, Place]] = collections.defaultdict(dict)
    for place in places:
        by_entry[place.submission].setdefault(place.study, place)
    for entry, studies in by_entry.items():
        if len(studies) == 1 or all(STUDY.fullmatch(name) for name in studies if name):
            continue
        algorithms = {_algorithm(place.folder) for place in studies.values()}
        is_numbered = len({re.sub(r"\d+$", "", name) for name in studies}) == 1
        if len(algorithms - {None}) > 1 or (None in algorithms and not is_numbered):
            heading = (
                f"These folders would be studies of {entry}, but nothing shows that they repeat "
                "one algorithm. If they do, name them study_0, study_1 and so on. If not, score "
                "the folder that holds them."
            )
            folders = [str(place.folder.parents[1]) for place in studies.values()]
            raise InputError(listing(heading, folders))


def _algorithm(trial: Path) -> str | None:
    """Only the flags name the search space, and the reference writes them too."""
    try:
        flags = records.read_flags(trial, start=0)
    except DamagedFileError:
        return None
    values = [flags.get(name) for name in _FLAGS_OF_AN_ALGORITHM]
    return json.dumps(values, sort_keys=True) if any(values) else None
