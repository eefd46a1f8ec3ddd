"""Finds the results that a comparison's folder holds, and decides which are still valid."""

import itertools
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from algoperf import files
from algoperf.comparison.kept_definitions import SET_ASIDE
from algoperf.comparison.plan import POINTS, Plan, Run, Trial, Workload
from algoperf.errors import InputError
from algoperf.harness import provenance
from algoperf.runlog import identity, records, versioned
from algoperf.runlog.identity import Difference, Kind, Record
from algoperf.runlog.records import Outcome, TrialResult

FORMAT_VERSION = 1
_CONDITIONS = "conditions.json"
_TIMED_AGAIN = "timed_again"


class _Survey(NamedTuple):
    changes: list[Difference]
    """What has changed since the trials in the run's own folder were run."""
    valid: Path | None
    """The folder that holds the run's valid results, if there are any."""


class ResultCache:
    """Reads a run's folder when it is first asked about, and changes it only in `tidy`.

    A trial is valid if its identity and `conditions.json` match what the comparison would run
    now. Other trials are set aside, and come back when they match again.
    """

    def __init__(self, plan: Plan, data: Callable[[Workload], str | None], resources: str) -> None:
        """`data` gives a workload's fingerprint, or None if a dry run did not fetch the data."""
        self._plan, self._data, self._resources = plan, data, resources
        self._surveys: dict[Run, _Survey] = {}
        self._results: dict[Trial, TrialResult | None] = {}
        self._attempted: set[Trial] = set()
        self._tidied: set[Run] = set()
        self.to_time_again: set[Run] = set()
        self._code: dict[str, dict[str, Any]] = {}

    def wanted(self, run: Run) -> dict[str, Any]:
        """A run's conditions, and as much of its identity as is known before it starts."""
        settings, data = self._plan.settings, self._data(run.workload)
        for_run = self._plan.settings_of(run.trials[0])
        names = ("scale", "rules", "tuning_ruleset", "micro_batches", "count_passes")
        return {
            **dict.fromkeys(POINTS),
            **run.facts,
            **{name: getattr(for_run, name) for name in names},
            **({"data_fingerprint": data} if data else {}),
            "eval_splits": sorted(split.strip() for split in settings.eval_splits.split(",")),
            "resources": self._resources,
        }

    def changes(self, run: Run) -> list[Difference]:
        """The changes for which the run's folder will be set aside, if any."""
        return self._survey(run).changes

    def result(self, trial: Trial) -> TrialResult | None:
        if trial not in self._results:
            folder = self._survey(trial.run).valid
            self._results[trial] = (
                records.read_result(folder / trial.folder.name) if folder else None
            )
        return self._results[trial]

    def record(self, trial: Trial, result: TrialResult | None) -> None:
        self._results[trial] = result
        self._attempted.add(trial)

    def edits_behind(self, trial: Trial) -> list[Difference]:
        """How the code that a trial has just run differs from what this command first saw."""
        if not (start := records.last_start(trial.folder, strict=False)):
            return []
        return self._counted(identity.differences(start, self._code_now(trial.run, start)))

    def has_failed(self, trial: Trial) -> bool:
        result = self.result(trial)
        return result is None or result.outcome == Outcome.FAILED

    def is_done(self, trial: Trial) -> bool:
        """Whether the trial need not run. Each command tries a failed trial once."""
        if trial in self._attempted:
            return True
        result = self.result(trial)
        limits = trial.run.step_limit, self.time_to_beat(trial)
        return result is not None and records.is_final(result, *limits)

    def time_to_beat(self, trial: Trial) -> float | None:
        """Under --prune, the shortest time to target in this study so far."""
        rivals = trial.run.trials if self._plan.settings.prune else ()
        results = filter(None, map(self.result, rivals))
        return min((hit.time_to_target for hit in results if hit.steps_to_target), default=None)

    def time_again(self, run: Run) -> bool:
        """Treats the trials that an earlier command ran as missing. Returns whether it had any."""
        if run in self._tidied or not any(map(self.result, run.trials)):
            return False
        if self._survey(run).valid == run.folder:
            self.to_time_again.add(run)
        self._surveys[run] = self._survey(run)._replace(valid=None)
        self._results |= dict.fromkeys(run.trials)
        return True

    def tidy(self, runs: Iterable[Run]) -> None:
        """Moves the valid trials into place by renames, so that a kill loses nothing."""
        for run in (run for run in runs if run not in self._tidied):
            valid = self._survey(run).valid
            with files.storing(run.folder):
                if valid != run.folder and any(run.folder.glob("trial_*/")):
                    name = _TIMED_AGAIN if run in self.to_time_again else "earlier"
                    _move(run.folder, _unused(self._aside(run) / name))
                if valid and valid != run.folder:
                    files.remove(run.folder)
                    _move(valid, run.folder)
                run.folder.mkdir(parents=True, exist_ok=True)
            if not valid:
                versioned.write(run.folder / _CONDITIONS, FORMAT_VERSION, self._conditions(run))
            self._surveys[run] = _Survey([], run.folder)
            self._tidied.add(run)
            for trial in run.trials if valid != run.folder else ():
                self._results.pop(trial, None)  # The cached result names its old folder.

    def _survey(self, run: Run) -> _Survey:
        if run not in self._surveys:
            self._data(run.workload)  # Missing data is reported before the plan.
            changes = self._changes_in(run.folder, run)
            aside = sorted(self._aside(run).glob("*/"), reverse=True)
            earlier = (folder for folder in aside if not folder.name.startswith(_TIMED_AGAIN))
            fitting = (folder for folder in earlier if self._changes_in(folder, run) == [])
            valid = run.folder if changes == [] else next(fitting, None)
            self._surveys[run] = _Survey(changes or [], valid)
        return self._surveys[run]

    def _changes_in(self, folder: Path, run: Run) -> list[Difference] | None:
        """Returns None if no trial has begun in the folder."""
        hint = "Move its folder away."
        stored = versioned.load(folder / _CONDITIONS, FORMAT_VERSION, dict[str, Any], hint)
        if stored is None and any(folder.glob("trial_*")):
            raise InputError(
                f"{folder} holds trials that no comparison made. Choose another --experiment_dir."
            )
        trials = sorted(folder.glob("trial_*/"))
        if stored is None or not trials:
            return None
        changes = [
            Difference(Kind.SETTING, name, stored.get(name), value)
            for name, value in self._conditions(run).items()
            if stored.get(name) != value
        ]
        wanted = self.wanted(run)
        for start in filter(None, map(records.last_start, trials)):
            now = wanted | self._code_now(run, start)
            changes += self._counted(identity.differences(start, now))
            changes += identity.unshared_fields(start, now)
        return changes

    def _counted(self, changes: list[Difference]) -> list[Difference]:
        """--allow_code_change covers the user's code and that of the bundled algorithms."""
        is_allowed = self._plan.settings.allow_code_change
        return [
            change
            for change in changes
            if not (is_allowed and change.kind in (Kind.CODE, Kind.RELEASE))
        ]

    def _conditions(self, run: Run) -> dict[str, Any]:
        wanted = self.wanted(run) | {"precision": self._plan.settings.precision}
        names = (*POINTS, "precision", "eval_splits", "resources")
        return json.loads(json.dumps({name: wanted[name] for name in names}))

    def _code_now(self, run: Run, start: Record) -> dict[str, Any]:
        """Reads each file and package once, so that all trials are compared with one version."""
        now: dict[str, Any] = {}
        owners = {"code": run.algorithm.name, "workload_code": run.workload.name, "packages": ""}
        known = {
            name: self._code.setdefault(f"{name} {owner}", {}) for name, owner in owners.items()
        }
        if any(start.get(name, {}).keys() - items.keys() for name, items in known.items()):
            now = provenance.code_on_disk(start, run.algorithm.folder, run.workload.definition)
        for name, items in known.items():
            items.update(now.get(name, {}) | items)
        return known

    def _aside(self, run: Run) -> Path:
        return self._plan.root / SET_ASIDE / run.folder.relative_to(self._plan.root)


def _unused(path: Path) -> Path:
    numbered = (path.with_name(f"{path.name}_{number}") for number in itertools.count(1))
    return next(candidate for candidate in numbered if not candidate.exists())


def _move(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    source.replace(destination)
