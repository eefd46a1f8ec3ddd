"""Keeps the definitions and the default workloads that a comparison's folder began with."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from algoperf.definitions import Definition
from algoperf.errors import DamagedFileError
from algoperf.harness import provenance, stored_definition
from algoperf.runlog import records, versioned
from algoperf.runlog.identity import Record
from algoperf.scoring import manifest

FORMAT_VERSION = 1
SET_ASIDE = ".set_aside"
NOT_BY_DEFAULT = ("wmt",)
"""Below full scale, its data is generated, and its results predict nothing."""
_NAME = "definitions.json"
_TARGET, _STEPS, _PERIOD = _SEARCHED = ("validation_target_value", "step_hint", "eval_period_steps")


class KeptDefinitions:
    """Reads `definitions.json`. For a folder of a release that wrote none, it reads the trials."""

    def __init__(self, root: Path) -> None:
        self._root = root
        hint = "Remove it, and the definitions are read from the trials."
        stored = versioned.load(root / _NAME, FORMAT_VERSION, _content, hint)
        self.not_by_default, self._records = stored or (_not_by_default_in(root), [])
        self.superseded: dict[str, Record] = {}
        """For each workload whose definition has changed since, the record that is kept."""

    def choose(self, today: Definition, framework: str) -> None:
        """Decides on a workload's definition. `today` has only the user's overrides."""
        if today.scale == "full" or "source" in today:
            return

        def fits(record: Record) -> bool:
            return record.get("framework") == framework and stored_definition.is_asked_for(
                record, today
            )

        known = itertools.chain(self._records, _recorded_by_trials(self._root, today, framework))
        record = next(filter(fits, known), None)
        if record and stored_definition.is_superseded(record, today):
            self.superseded[today.name] = record
        else:
            record = provenance.describe_release()
        entry = {name: record.get(name) for name in provenance.describe_release()}
        entry |= {"framework": framework} | provenance.workload_facts(self.in_place_of(today))
        self._records = [*itertools.filterfalse(fits, self._records), entry]

    def in_place_of(self, today: Definition) -> Definition:
        """The chosen definition. `today` may have further overrides, and these apply to it too."""
        record = self.superseded.get(today.name)
        return stored_definition.rebuilt(record, today, self._root) if record else today

    def write(self) -> None:
        content = {"not_by_default": self.not_by_default, "definitions": self._records}
        versioned.write(self._root / _NAME, FORMAT_VERSION, content)


def _content(not_by_default: Any, definitions: Any) -> tuple[list[str], list[Record]]:
    return list(not_by_default), [dict(record) for record in definitions]


def _not_by_default_in(root: Path) -> list[str]:
    """The releases that wrote no `definitions.json` had all scored workloads in their default."""
    with contextlib.suppress(DamagedFileError):  # The command writes it again.
        if (asked := manifest.read(root)) and "--workloads=" not in asked.command:
            return []
    return [name for name in NOT_BY_DEFAULT if not any(root.glob(f"*/study_*/{name}_*/"))]


def _recorded_by_trials(root: Path, today: Definition, framework: str) -> Iterator[Record]:
    """The trials that counted last come first, and those that were set aside come last."""
    left_out: set[Path] = set()
    with contextlib.suppress(DamagedFileError):
        if asked := manifest.read(root):
            left_out = {root / folder for folder in asked.left_out}
    for base, trials in ((root, "trial_*/"), (root / SET_ASIDE, "*/trial_*/")):
        for stage in ("study_*", "tuning/point_*", "calibration/*_steps/*"):
            found = base.glob(f"*/{stage}/*_{framework}/{trials}")
            ours = (trial for trial in found if f"{today.name}_{framework}" in trial.parts[-3:])
            for trial in sorted(ours, key=lambda trial: (trial in left_out, -_steps(trial), trial)):
                start = records.last_start(trial, strict=False)
                if start and "algoperf_version" in start:  # It is missing after an early crash.
                    yield _before_the_search(start, trial, today) if _steps(trial) else start


def _steps(trial: Path) -> int:
    """The budget at which this trial looked for a target, or 0. The first budget is the longest."""
    stages = (name.removesuffix("_steps") for name in trial.parts[-5:] if name.endswith("_steps"))
    return next((int(steps) for steps in stages if steps.isdecimal()), 0)


def _before_the_search(start: Record, trial: Path, today: Definition) -> Record:
    """Undoes the overrides that the search for a target put after the user's."""
    overrides = dict(start.get("overrides", {}))
    config = records.read_flags(trial).get("config", [])[: -len(_SEARCHED)]
    by_user = {*itertools.takewhile(lambda name: name != _TARGET, overrides), _TARGET}
    by_user |= {entry.partition("=")[0].strip() for entry in config}
    period = dict(today.overrides).get(_PERIOD, overrides.get(_PERIOD))
    stated = {_TARGET: None, _STEPS: _steps(trial), _PERIOD: period}
    theirs = [
        (name, stated.get(name, value))
        for name, value in overrides.items()
        if name in by_user or name not in stated
    ]
    return {**start, "workload.overrides": theirs, f"workload.{_STEPS}": stated[_STEPS]}
